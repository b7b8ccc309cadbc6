/* handoff.h: a prompt that one scheduler computes and another goes on from.
 *
 * Only the prompt's full pages before its last token move, so the destination computes at most a
 * page of it. A source's hold has references of its own, and outlives its request. A destination's
 * pages are simply its sequence's, which has them before it has a run slot.
 */
#ifndef SCHED_HANDOFF_H
#define SCHED_HANDOFF_H

#include "sched/state.h"

struct handoff {
    struct handoff *next_in_bucket;
    struct digest id;
    enum handoff_state state;
    uint64_t attempt;
    struct request *request; /* NULL once held */
    struct heap_node by_expiry;

    uint32_t n_pages; /* that can move */
    struct digest salt;
    uint32_t *tokens; /* for a source */
    uint32_t n_seats; /* of a hold */
    uint32_t list_len;
    struct group_page list[]; /* what a source holds, or a destination lacks */
};

struct handoff *handoff_find(const struct sched *sched, struct digest id);

/* For a request that is not yet in the scheduler. False when memory runs out. */
bool handoff_add(struct sched *sched, struct request *request, const struct submit *submit);

/* The request is being freed, and takes with it any handoff that is not yet a hold. */
void handoff_leave(struct sched *sched, struct request *request);

/* After a step: begins the hold, if this is a source whose prompt is now computed. */
void handoff_hold_if_computed(struct sched *sched, struct sequence *sequence);

/* In place of that for a model with tails, which is called while the tail can still be had. */
void handoff_hold_if_reached(struct sched *sched, struct sequence *sequence);

/* For a pending destination that has just been given its booking. */
void handoff_reserve(struct sched *sched, struct sequence *sequence);

/* Ends the holds and reservations whose time is up at now_ns. */
void handoff_expire(struct sched *sched, uint64_t now_ns);

static inline bool request_is_in(const struct request *request, enum handoff_state state)
{
    return request->handoff && request->handoff->state == state;
}

#endif
