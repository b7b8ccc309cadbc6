/* host.h: what a supervisor lends to its models and to all that works for them.
 *
 * No part calls its owner back. It changes its own state and pokes `changed`, and the supervisor
 * then has every part take the steps that are due. So each step starts from a state at rest.
 */
#ifndef FRONT_HOST_H
#define FRONT_HOST_H

#include "base/clock.h"
#include "events/events.h"
#include "front/served.h"

#include <event2/event.h>

struct served_host {
    struct event_base *base;
    struct events *events;
    struct served_observer observer;
    struct recorder *recorder; /* or NULL until a model needs it */
    struct event *changed;
    uint64_t wake_ns; /* the earliest time that this round of steps has asked for */

    bool is_starting;    /* the models of the first configuration are still loading */
    uint64_t stop_by_ns; /* NEVER_NS until the daemon is told to stop */
    uint64_t last_wish;
    unsigned n_keepers;
    uint64_t n_ended_keepers;
    unsigned n_fetches; /* whose threads have not ended, which may be after their model has */
};

/* Runs the event's callback from the loop, once, however often this is called before that. With
 * EV_TIMEOUT for its cause, setting the event's timer would take that back. */
static inline void host_poke(struct event *event)
{
    event_active(event, EV_READ, 0);
}

static inline void host_poke_in(struct event *timer, uint64_t wait_ms)
{
    struct timeval wait = clock_timeval(wait_ms);

    evtimer_add(timer, &wait);
}

static inline void host_poke_at(struct event *timer, uint64_t due_ns)
{
    uint64_t now_ns = clock_now_ns();

    if (due_ns != NEVER_NS)
        host_poke_in(timer, due_ns > now_ns ? (due_ns - now_ns) / NS_PER_MS + 1 : 0);
}

/* Within a round of steps. If that time has not come, there will be another round when it has. */
static inline bool host_is_due(struct served_host *host, uint64_t due_ns)
{
    if (clock_now_ns() >= due_ns)
        return true;

    if (due_ns < host->wake_ns)
        host->wake_ns = due_ns;
    return false;
}

#endif
