/* remote.h: a later stage as the first sees it: calling it, giving it orders, and calling again. */
#ifndef ENGINE_STAGES_REMOTE_H
#define ENGINE_STAGES_REMOTE_H

#include "base/worker.h"
#include "engine/stages/stage.h"

enum remote_state {
    REMOTE_NEW,
    REMOTE_LINKED,
    REMOTE_LATE, /* only while a reply is awaited */
    REMOTE_LOST,
    REMOTE_UNAVAILABLE, /* for longer than stage_timeout_ms */
};

/* The owner fills in the fields before `state`. It must not move. */
struct remote {
    struct job job; /* first, so that a job is its remote */
    const struct stage_host *host;
    const struct tenon_limits *used; /* by the chain */
    const char *url;
    struct stage_call call;
    void (*on_change)(void *context, struct remote *remote); /* of its state */
    void *context;

    enum remote_state state;
    struct stage_offer offer; /* as it first came */
    struct tokens *adapters;  /* for each slot, the order that filled it, to be given again */

    struct link link;
    bool has_link;
    struct event *hangup;
    struct event *redial;
    struct event *overdue;
    struct worker *worker;
    struct stage_offer new_offer;
    bool was_refused; /* since it was lost, and that has been told */
};

/* Blocks until the stage has joined, or has refused, or deadline_ns. Clear it either way. */
int remote_join(struct remote *remote, uint64_t deadline_ns, struct tenon_error *err);
void remote_clear(struct remote *remote);

/* Both block. If the link breaks, or has, the reply fails with TENON_EUNAVAILABLE and the stage is
 * called again from the loop. */
void remote_order(struct remote *remote, const struct tokens *order, const void *bytes, size_t len);
int remote_await(struct remote *remote, void *out, size_t len, struct tenon_error *err);

/* Takes the order. The stage counts as lost until it has the adapter. */
void remote_load_adapter(struct remote *remote, uint32_t slot, struct tokens *order);

#endif
