/* transfers.h: a handoff's pages on their way between two daemons' engines. Loop thread only.
 *
 * The destination calls the source and asks for the pages that it lacks. Each transfer has a thread
 * for its socket, so the loop only copies pages out of the backend or into it. Whatever goes wrong,
 * the destination computes the rest itself, and the source's hold expires.
 */
#ifndef ENGINE_TRANSFER_TRANSFERS_H
#define ENGINE_TRANSFER_TRANSFERS_H

#include "engine/identity.h"
#include "engine/page_io.h"
#include "sched/sched.h"

struct transfers;

/* What it points to must outlive the transfers. */
struct transfers_host {
    struct event_base *base;
    struct sched *sched;
    struct page_io io; /* without its worker. Its context goes to on_change() too. */
    struct page_origin origin;
    const char *secret;
    uint32_t timeout_ms;
    uint32_t max_context;
    int callers_fd; /* on which the front passes the sockets of destinations that have called */

    /* It is time for a step, and for transfers_advance(). */
    void (*on_change)(void *context);
};

int transfers_new(const struct transfers_host *host, struct transfers **out,
                  struct tenon_error *err);
void transfers_free(struct transfers *set);

/* Before the scheduler takes a destination's submit. False if its pages cannot be asked for. */
bool transfers_expect(struct transfers *set, struct submit *submit);

/* After each step: starts those that have their reservations, and ends those that have lost them.
 */
void transfers_advance(struct transfers *set);

#endif
