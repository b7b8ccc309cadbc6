/* sched.h: which tokens each step computes. It does no I/O and reads no clock, so a seed replays a
 * run.
 *
 * A sequence is tokens known and tokens computed. Each step spends one budget of rows on closing
 * those gaps, which covers prefill, chunking, cache hits, decode and recomputing alike.
 */
#ifndef SCHED_SCHED_H
#define SCHED_SCHED_H

#include "sched/message.h"
#include "sched/policy.h"
#include "sched/rules.h"
#include "sched/stats.h"
#include "sched/store.h"
#include "text/vocabulary.h"

#include <tenon/backend.h>

#define SCHED_NEVER UINT64_MAX

struct sched;

/* What it points to must outlive the scheduler. */
struct sched_settings {
    const struct tenon_limits *limits; /* group 0 has room for a whole context, others for a seat */
    struct cache_groups groups;
    uint32_t n_snapshots; /* the most that stay cached; see groups_size_pools() */
    uint32_t page_tokens;
    uint32_t n_vocab;
    double doubling_position; /* where attention costs a row as much as all else does */
    struct digest identity;   /* a secret, and all that a page's bits depend on beside its tokens */
    struct sched_policy policy;
    const struct vocabulary *vocabulary;
    const struct page_store *store;
    const struct strategies *strategies;
    struct rules_source rules; /* needed only if there are grammars */
    uint32_t hidden_width;     /* of the taps, which are the program's outputs after the first */
    bool device_picks;         /* the backend has TENON_PICKS_ID */
    uint64_t (*stopwatch_ns)(void); /* optional: for what drafting and picking cost */
    struct transfer_timing transfer;
    struct sched_sink sink;
};

int sched_new(const struct sched_settings *settings, struct sched **out, struct tenon_error *err);
void sched_free(struct sched *sched);

/* Commands. One may come while a batch is in flight only with device_picks. An unknown attempt is
 * ignored. */

/* Takes what the submit holds. One that it cannot run ends at once, with an error output:
 * TENON_EBUSY if the queue is full. If its attempt is already live, there is only the result.
 *
 * As a source, its pages are held once its prompt is computed. As a destination, it waits its turn
 * for pages but not for a run slot, and then for sched_activate_destination(). */
enum command_result sched_take(struct sched *sched, struct submit *submit);
enum command_result sched_cancel(struct sched *sched, uint64_t attempt);

/* Holds too. */
void sched_cancel_all(struct sched *sched);

/* Each ends a hold. Before there is one, a release lets the request run on, and a cancel does not.
 */
enum command_result sched_release_source(struct sched *sched, struct digest id);
enum command_result sched_cancel_source(struct sched *sched, struct digest id);

/* The first n_filled in its view's list now have their bytes. It computes what it still lacks. */
enum command_result sched_activate_destination(struct sched *sched, struct digest id,
                                               uint32_t n_filled);
enum command_result sched_cancel_destination(struct sched *sched, struct digest id);

/* It has pages only while it is held or reserved. Valid until the next command or step.
 *
 * A destination lists the pages that it lacks. If there are any, and its n_pages is the source's,
 * they are those of the source's list whose index is first_missing or more. A plain model's source
 * may also have more pages than the destination wants. */
struct handoff_view {
    enum handoff_state state;
    uint64_t attempt;
    struct digest salt;
    const uint32_t *tokens; /* [n_pages, page_tokens] */
    uint32_t n_pages;       /* 0 for a source that could not keep the tail that goes with them */
    uint32_t first_missing; /* 0 for a source */
    const struct group_page *list;
    uint32_t list_len;
};

struct handoff_view sched_view_handoff(const struct sched *sched, struct digest id);

/* A paused request gets no rows, and is the first to give up its pages. */
void sched_pause(struct sched *sched, uint64_t attempt, bool paused);

/* Ends the requests that have not begun, and refuses new ones, unless they continue an answer. The
 * rest have until the deadline. */
void sched_drain(struct sched *sched, uint64_t deadline_ns);

/* The store has filled the first n_pages of those that it was asked for, and will fill no more. */
void sched_restored(struct sched *sched, uint64_t sequence_id, uint32_t n_pages);

/* These rules, which requests may be waiting for, are done. */
void sched_compiled(struct sched *sched, const struct rules *rules);

/* Steps. */

/* With no batch in flight: the next one, which sched_commit() or sched_abort() must end. NULL if
 * there is nothing to do before the next command, or before sched_wake_ns(). */
const struct tenon_batch *sched_plan(struct sched *sched, uint64_t now_ns);

/* With one batch in flight: another that can follow it at once, or NULL. They end in order. */
const struct tenon_batch *sched_plan_ahead(struct sched *sched, uint64_t now_ns);

/* That other one could not be submitted. */
void sched_drop_ahead(struct sched *sched);

/* now_ns tells how long the step took. */
void sched_commit(struct sched *sched, const struct tenon_result *result, uint64_t now_ns);

/* The batch could not be computed: its requests end with that error. */
void sched_abort(struct sched *sched, const struct tenon_error *err);

/* No page has its content any more. A batch that is in flight is dropped, and every sequence that
 * is not swapped out is computed again. */
void sched_lose_pages(struct sched *sched);

/* In place of sched_plan(), while no batch could be computed. */
void sched_mind_deadlines(struct sched *sched, uint64_t now_ns);

/* The nearest deadline or expiry, or SCHED_NEVER. */
uint64_t sched_wake_ns(const struct sched *sched);

struct sched_counts sched_counts(const struct sched *sched);
const struct sched_stats *sched_stats(const struct sched *sched);
const struct kv_pool *sched_pool(const struct sched *sched, uint32_t group);

#endif
