/* served_parts.h: a model's insides, and what its supervisor does to it. Loop thread only. */
#ifndef FRONT_SERVED_PARTS_H
#define FRONT_SERVED_PARTS_H

#include "front/keeper.h"

enum wish {
    WISH_NONE,
    WISH_IF_ROOM, /* the configuration's: no other model is unloaded for it */
    WISH_NOW,     /* a request's, or an operator's */
};

/* How a load has fared for memory. */
enum shortage {
    SHORTAGE_NONE,
    SHORTAGE_NEEDS_ROOM, /* it did not fit beside the others */
    SHORTAGE_GIVEN_ROOM, /* and one of them has been told to leave */
    SHORTAGE_HOPELESS,   /* it did not fit alone */
};

enum change { CHANGE_KEPT, CHANGE_ADDED, CHANGE_REPLACED };

struct served {
    LIST_ENTRY(served) link; /* the supervisor's */
    struct served_host *host;
    struct config *config;
    const struct model_config *model;
    bool is_new;     /* a reload has made it, and has yet to commit */
    bool is_removed; /* from the configuration; it lasts while it is in use */

    struct roster *roster;       /* for new requests */
    LIST_HEAD(, roster) rosters; /* that one, and those of earlier weights */
    struct keeper *keeper;       /* or NULL */
    struct keeper *candidate;    /* of the reload under way, or NULL */
    LIST_HEAD(, keeper) leaving;
    struct content *content;        /* of the last load, or NULL */
    struct kv_publisher *publisher; /* or NULL */

    /* Where two engines do not fit: what to start once the old one has left, and what to go back to
     * if that fails. */
    struct edition *next;
    struct edition *fallback;
    struct tenon_error setback; /* why it did go back */
    enum change change;         /* what the last reload did to it */

    enum wish wish; /* while it is queued or loading */
    uint64_t wish_number;
    bool is_queue_told;
    enum shortage shortage;
    uint64_t n_ended_before; /* the host's n_ended_keepers when its keeper began */
    unsigned n_claims;

    struct tenon_error error; /* set while it has failed */
    uint64_t failed_ns;
    bool has_served;
    uint64_t used_ns;

    struct capacity {
        uint64_t pool_tokens;
        uint32_t context;
        uint32_t n_requests;
    } capacity; /* as it was last reported */
    uint64_t last_attempt;
    struct totals totals;
};

/* served.c */

/* It begins unloaded, and takes a reference to the configuration. */
int served_new(struct served_host *host, struct config *config, const struct model_config *model,
               struct served **out, struct tenon_error *err);

/* Once it is at rest: with no engine, and nobody's view or claim. */
bool served_is_at_rest(const struct served *served);
void served_free(struct served *served);

/* Takes the steps that are due. */
void served_advance(struct served *served);

/* A wish queues it, and its supervisor starts it when there is room. */
void served_wish(struct served *served, enum wish wish);
void served_tell_queued(struct served *served);
void served_start(struct served *served);

/* Makes a new roster the one for new requests. */
int served_add_roster(struct served *served, struct tenon_error *err);

/* Moves a keeper, if it is not NULL, to those that are leaving. */
void served_retire(struct served *served, struct keeper **keeper);

/* served_view.c */

/* The roster for the weights that a text belongs to, or NULL. A NULL text is the present one. */
struct roster *served_find_roster(struct served *served, const struct served_text *text);

/* served_reload.c */

/* After a commit, until its new engine is ready or has failed. */
bool served_is_being_replaced(const struct served *served);

/* Builds what the new settings need, and changes nothing. Call it until it no longer gives
 * TENON_EBUSY. `loads` starts an engine even though it has none. */
int served_prepare(struct served *served, struct config *config, const struct model_config *model,
                   bool loads, struct tenon_error *err);
void served_abort(struct served *served);

/* In the same round as a served_prepare() that succeeded. */
void served_commit(struct served *served, struct config *config, const struct model_config *model);

#endif
