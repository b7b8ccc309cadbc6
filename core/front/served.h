/* served.h: a configured model as the front sees it, from its name to a running engine.
 *
 * Loop thread only. What a view shows never changes, and worker threads may read it.
 */
#ifndef FRONT_SERVED_H
#define FRONT_SERVED_H

#include "config/config.h"
#include "model/model.h"
#include "sched/params.h"
#include "text/chat.h"

#define NEVER_NS UINT64_MAX

struct adapters;
struct event_base;
struct events;
struct served;
struct vocabulary;

enum served_state {
    SERVED_UNLOADED,
    SERVED_QUEUED, /* to load, once there is room */
    SERVED_LOADING,
    SERVED_READY,
    SERVED_RECOVERING, /* in these two it takes requests, which wait for its next engine */
    SERVED_REPLACING,
    SERVED_UNLOADING,
    SERVED_FAILED,
};

/* What it takes to turn a request into tokens. */
struct served_text {
    const struct model_info *info;
    const struct tokenizer *tokenizer;
    const struct chat_template *chat_template; /* or NULL, and then chat_error says why */
    const char *chat_error;
    uint32_t context;            /* the most tokens of prompt and output together */
    uint32_t request_timeout_ms; /* 0 is none */

    struct text_list strategy_fields;    /* those of a request that the engine's plugins take */
    const struct vocabulary *vocabulary; /* with the think markers */
};

/* For metrics. Each is optional, and must not call back into a model. */
struct served_observer {
    void (*on_first_token)(void *context, const struct served *served, uint64_t waited_ns);
    void (*on_next_token)(void *context, const struct served *served, uint64_t gap_ns);

    /* Once for each generation. FINISH_NONE if it was cancelled. */
    void (*on_end)(void *context, const struct served *served, enum finish finish,
                   uint64_t took_ns);
    void *context;
};

/* A model as it stood at one time. All that it points to lasts until it is cleared. */
struct served_view {
    struct served *served;
    const struct model_config *config;
    const struct served_text *text; /* NULL unless it takes requests */
    struct adapters *adapters;

    /* The rest is its own. */
    struct config *whole_config;
    struct roster *roster;
    struct offer *offer;
    bool is_leased;
};

/* A view alone does not keep the model loaded. A zeroed one can be cleared. */
void served_view_take(struct served *served, struct served_view *view);
void served_view_clear(struct served_view *view);

/* Keeps those weights loaded until the view is cleared, unless an unload is forced. False if they
 * take no new requests now. */
bool served_view_lease(struct served_view *view);

/* For a request that waits for the model to load: asks for that, and keeps the model from being
 * unloaded for room or idleness until served_unclaim(), which takes NULL. */
int served_claim(struct served *served, struct tenon_error *err);
void served_unclaim(struct served *served);

/* TENON_OK when it is time for a new view, and TENON_EBUSY, with `err` untouched, until then. */
int served_check_claim(const struct served *served, struct tenon_error *err);

/* Neither waits. Unloading also cancels a load, and `reason` is a code for its events. Requests
 * that are left at the deadline end with an error. */
void served_load(struct served *served);
void served_unload(struct served *served, const char *reason, uint64_t deadline_ns);

const char *served_name(const struct served *served);
const struct model_config *served_config(const struct served *served);
enum served_state served_state(const struct served *served);
const char *served_state_name(enum served_state state);

/* NULL unless it takes requests. This and the next last until the current callback returns. */
const struct served_text *served_text(const struct served *served);
struct adapters *served_adapters(const struct served *served);

/* Gives its engine a copy of the socket of a peer that has called its engine. */
int served_pass_caller(const struct served *served, int fd, struct tenon_error *err);

/* Why it failed. */
const struct tenon_error *served_error(const struct served *served);

/* How many generations it takes at once, running and waiting, and how many more it would take now.
 */
size_t served_capacity(const struct served *served);
size_t served_room(const struct served *served);

#endif
