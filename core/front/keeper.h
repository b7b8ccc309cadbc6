/* keeper.h: keeps an engine running for one edition, through crashes, until it is told to leave.
 *
 * Loop thread only.
 */
#ifndef FRONT_KEEPER_H
#define FRONT_KEEPER_H

#include "front/blame.h"
#include "front/roster.h"

enum keeper_state {
    KEEPER_LOADING,
    KEEPER_UNNEEDED, /* as STINT_UNNEEDED */
    KEEPER_READY,
    KEEPER_RECOVERING,
    KEEPER_STOPPING,
    KEEPER_ENDED,
};

/* Over the engines of a model that have ended. */
struct totals {
    struct sched_stats stats;
    uint64_t n_crashes;
};

struct keeper {
    LIST_ENTRY(keeper) link; /* the owner's */
    enum keeper_state state;
    struct edition *edition;
    struct roster *roster; /* or NULL. If it gives up, the roster is left open for the owner. */
    struct stint *stint;   /* NULL between two */
    struct blame blame;

    bool was_ready;
    bool is_leaving;
    bool is_outdated;         /* it leaves for other weights, says the owner */
    bool lacked_memory;       /* these two if it has ended */
    struct tenon_error error; /* set if it gave up */

    /* The rest is its own. */
    struct served_host *host;
    struct totals *totals;
    bool needs_whole_context;
    uint64_t restart_ns;
    uint64_t reopen_ns; /* not 0 while the roster lacks an offer that there was no memory for */
    uint64_t drain_deadline_ns;
    struct operation recovery;
    struct operation unloading;
    struct operation draining;
};

void totals_add(struct sched_stats *sum, const struct sched_stats *more);

/* Starts to load. NULL when memory runs out. */
struct keeper *keeper_new(struct served_host *host, const struct stint_plan *plan,
                          struct totals *totals);

/* Once it has ended. */
void keeper_free(struct keeper *keeper);

/* Takes the steps that are due. */
void keeper_advance(struct keeper *keeper);

/* Whether it is ready or recovering. It takes NULL. */
bool keeper_is_serving(const struct keeper *keeper);

/* Its engines get that roster's generations from now on. */
void keeper_take_roster(struct keeper *keeper, struct roster *roster);

/* Goes on with an edition of the same fingerprint, and the same engine. */
void keeper_renew(struct keeper *keeper, struct edition *edition);

/* Lets its requests and holds end, cuts off those that are left at the deadline, closes the roster
 * and stops. A later call can bring the deadline forward. */
void keeper_unload(struct keeper *keeper, const char *reason, uint64_t deadline_ns);

/* Stops now, and leaves the roster open for another keeper. */
void keeper_stop(struct keeper *keeper);

#endif
