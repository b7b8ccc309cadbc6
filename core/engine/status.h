/* status.h: what an engine keeps in memory that it shares with the front.
 *
 * The front reads it at any time and sends no message for it, so a scrape costs a step nothing, and
 * it is still there after a crash. A plugin's stray write can reach it: trust no text to end.
 */
#ifndef ENGINE_STATUS_H
#define ENGINE_STATUS_H

#include "loader/call.h"
#include "sched/stats.h"

struct engine_status {
    struct call_record called;

    /* Rises at least once a second while the loop turns and the engine has requests, and as weights
     * are read. Otherwise the engine hangs. */
    uint64_t n_beats;

    uint32_t filling_slot; /* while it loads an adapter: the slot, counted from 1 */

    uint32_t page_tokens;
    struct cache_groups groups;
    uint32_t n_pages[MAX_CACHE_GROUPS];
    uint32_t n_snapshots; /* the most that are kept */
    uint64_t weight_bytes;
    uint64_t scratch_bytes;
    uint64_t pool_bytes; /* of all groups */
    uint64_t tail_bytes; /* of those after the first, and what they would take given the memory */
    uint64_t wanted_tail_bytes;
    char drafter_names[MAX_DRAFTERS + 1][64]; /* those of stats.drafts; empty if there is none */

    struct sched_counts counts;
    struct sched_stats stats;
};

#endif
