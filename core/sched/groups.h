/* groups.h: a model's cache groups, and how large their pools should be.
 *
 * Group 0 is the full one. A windowed group may follow, and then a recurrent one, whose pages are
 * state slots. What a sequence needs of those two to go on is its tail, and has a fixed size. Room
 * for one tail is a seat, and a tail that is cached at a page boundary is a snapshot.
 */
#ifndef SCHED_GROUPS_H
#define SCHED_GROUPS_H

#include <stdbool.h>
#include <tenon/backend.h>

enum { MAX_CACHE_GROUPS = 3 };

/* Zeroed, it is a model with the full group alone. */
struct cache_groups {
    uint32_t window; /* in tokens, or 0 */
    bool is_recurrent;
};

/* One page of a sequence. A list of them goes by index, and then by group. */
struct group_page {
    uint32_t group;
    uint32_t index; /* among the sequence's full pages; a state is the one after that page */
    uint32_t page;
};

struct cache_groups groups_of(const struct tenon_program *program);

static inline uint32_t groups_count(struct cache_groups groups)
{
    return 1 + (groups.window > 0) + groups.is_recurrent;
}

/* Of a group after the first: the pages in a snapshot. A seat has one more. */
uint32_t groups_span(struct cache_groups groups, uint32_t group, uint32_t page_tokens,
                     uint32_t max_context);

struct tail_wish {
    struct cache_groups groups;
    const struct tenon_limits *limits; /* but for n_pages */
    const uint64_t *page_bytes;        /* by group */
    uint32_t page_tokens;
    uint32_t draft_tokens;   /* as in the policy */
    uint64_t snapshot_bytes; /* the budget */
};

struct tail_pools {
    uint32_t n_pages[MAX_CACHE_GROUPS]; /* by group; the full one's is left 0 */
    uint32_t n_sequences;               /* that can run at once */
    uint32_t n_snapshots;
    uint64_t n_bytes;
};

/* The pools for that wish, with fewer snapshots and sequences if they must be to fit in room_bytes.
 * If nothing fits, it gives the least that will run, whose n_bytes is more than the room. */
struct tail_pools groups_size_pools(const struct tail_wish *wish, uint64_t room_bytes);

#endif
