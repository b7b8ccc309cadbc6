/* roster.h: the generations that belong to one set of weights, and which of them its engine has.
 *
 * Engines come and go. Whatever one leaves unfinished is sent to the next. Loop thread only.
 */
#ifndef FRONT_ROSTER_H
#define FRONT_ROSTER_H

#include "front/adapters/adapters.h"
#include "front/kv/publisher.h"
#include "front/stint.h"

#include <sys/queue.h>

struct generation;

struct roster_host {
    struct served_host *shared;
    const struct served *served;
    uint64_t *last_attempt; /* one count for all of a model's rosters, since it names sessions */
};

struct roster {
    LIST_ENTRY(roster) link; /* these four are the owner's */
    unsigned n_views;
    unsigned n_leases;
    bool is_cut_off; /* peers' calls no longer lead to its engine */

    struct roster_host host;
    uint64_t content_id; /* or 0 before its first engine */
    struct adapters *adapters;
    struct kv_publisher *publisher; /* the owner's, while new requests come here; or NULL */
    struct offer *offer;            /* NULL while it is closed */
    struct tenon_error closure;     /* and then why */
    struct stint *stint;            /* or NULL */

    TAILQ_HEAD(, generation) generations; /* by arrival */
    size_t len;
    size_t n_sent;
    /* Of the walk under way, which callbacks may pull generations from. */
    struct generation *cursor;
    struct event *dispatch_due;

    /* After crashes with no progress, the engine gets a trivial request of our own, and then each
     * suspect alone. */
    bool is_isolating;
    bool needs_probe;
    uint64_t probe_attempt;
    bool made_progress; /* these two with this engine */
    bool passed_probe;

    /* Attempts are numbered in order, so they spread evenly by their remainders. */
    struct generation *buckets[256];
};

/* It begins closed. */
int roster_new(const struct roster_host *host, const struct config *config, struct roster **out,
               struct tenon_error *err);
void roster_free(struct roster *roster);

/* It takes generations from now on, and keeps a reference to the offer. */
void roster_open(struct roster *roster, struct offer *offer);

/* Ends every generation and adapter command with that error, and takes no more. */
void roster_close(struct roster *roster, const struct tenon_error *err);

/* A ready engine gets all the generations. */
void roster_attach(struct roster *roster, struct stint *stint);

/* Takes them all back. The engine's sessions end with that kind of event. */
void roster_detach(struct roster *roster, enum event_kind kind, const char *reason);

/* Whether it has generations, or calls that may yet start some. */
bool roster_is_busy(const struct roster *roster);

/* Whether its engine holds pages that a peer may yet call for, or is computing such pages. Within a
 * round of steps, and if so another round follows soon. */
bool roster_awaits_peers(const struct roster *roster);

/* Whether its engine has computed something, or has nothing to compute. */
bool roster_has_proven_engine(const struct roster *roster);

/* Before detaching from an engine that has crashed: holds that against those that were in it, and
 * fails one that has crashed it twice alone. True if one was. */
bool roster_accuse(struct roster *roster, const struct tenon_error *crash);

/* Emits an event for each session that its engine has. */
void roster_tell(struct roster *roster, enum event_kind kind, const char *reason);

#endif
