/* served.h: a configured model as the front sees it, from its name to a running engine.
 *
 * Loop thread only. What served_text() returns never changes, and worker threads may read it.
 */
#ifndef FRONT_SERVED_H
#define FRONT_SERVED_H

#include "config/config.h"
#include "model/model.h"
#include "sched/params.h"
#include "text/chat.h"

struct event_base;
struct events;
struct served;
struct vocabulary;

enum served_state {
    SERVED_LOADING,
    SERVED_READY,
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

struct served_host {
    struct event_base *base;
    struct events *events;
    const struct config *config;
    void (*on_state)(void *context, struct served *served); /* it became ready, or failed */
    void *context;
    const struct served_observer *observer; /* or NULL */
};

/* Starts to fetch and load it. */
int served_new(const struct served_host *host, const struct model_config *config,
               struct served **out, struct tenon_error *err);

/* Generations that have not begun end with an error, and so does any that is left at the deadline.
 */
void served_drain(struct served *served, uint64_t deadline_ns);

/* Stops the engine, and ends each generation that is left with an error. */
void served_free(struct served *served);

const char *served_name(const struct served *served);
const struct model_config *served_config(const struct served *served);
enum served_state served_state(const struct served *served);
const char *served_state_name(enum served_state state);

/* NULL until it has been ready. Valid until served_free(). */
const struct served_text *served_text(const struct served *served);

/* Why it failed. */
const struct tenon_error *served_error(const struct served *served);

/* How many generations it takes at once, running and waiting, and how many more it would take now.
 */
size_t served_capacity(const struct served *served);
size_t served_room(const struct served *served);

#endif
