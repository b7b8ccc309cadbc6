#include "sched/groups.h"

#include <sys/param.h>

enum {
    MARKED_SLOTS = 3, /* for the snapshots that one prefill writes in one step */
    MAX_SNAPSHOTS = 4096,
};

struct cache_groups groups_of(const struct tenon_program *program)
{
    struct cache_groups groups = {0};

    for (uint32_t i = 0; i < program->n_cache_groups; i++) {
        const struct tenon_cache_group *group = program->cache_groups[i];

        if (group->kind == TENON_CACHE_WINDOWED)
            groups.window = group->window;
        groups.is_recurrent |= group->kind == TENON_CACHE_RECURRENT;
    }
    return groups;
}

static bool is_windowed(struct cache_groups groups, uint32_t group)
{
    return group == 1 && groups.window > 0;
}

uint32_t groups_span(struct cache_groups groups, uint32_t group, uint32_t page_tokens,
                     uint32_t max_context)
{
    if (!is_windowed(groups, group))
        return 1;

    /* A row sees itself, and so one token fewer than the window before it. */
    uint32_t n_before = MAX(MIN(groups.window, max_context), 2) - 1;
    return howmany(n_before, page_tokens);
}

static uint32_t span_of(const struct tail_wish *wish, uint32_t group)
{
    return groups_span(wish->groups, group, wish->page_tokens, wish->limits->max_context);
}

/* What a step borrows beyond the seats. Drafts also use the slots of seats that are empty. */
static uint32_t step_pages(const struct tail_wish *wish, uint32_t group, uint32_t n_sequences)
{
    uint32_t n_in_empty_seats = 2 * (n_sequences - 1);

    if (is_windowed(wish->groups, group))
        return howmany(wish->limits->max_rows, wish->page_tokens) + n_sequences;
    return MAX(wish->draft_tokens, MARKED_SLOTS + n_in_empty_seats) - n_in_empty_seats;
}

static struct tail_pools size_for(const struct tail_wish *wish, uint32_t n_sequences,
                                  uint32_t n_snapshots)
{
    struct tail_pools pools = {.n_sequences = n_sequences, .n_snapshots = n_snapshots};

    for (uint32_t group = 1; group < groups_count(wish->groups); group++) {
        uint64_t span = span_of(wish, group);
        uint64_t n_pages =
            n_sequences * (span + 1) + n_snapshots * span + step_pages(wish, group, n_sequences);

        pools.n_pages[group] = (uint32_t)MIN(n_pages, INT32_MAX);
        pools.n_bytes += pools.n_pages[group] * wish->page_bytes[group];
    }
    return pools;
}

struct tail_pools groups_size_pools(const struct tail_wish *wish, uint64_t room_bytes)
{
    uint64_t one_snapshot_bytes = 0;

    for (uint32_t group = 1; group < groups_count(wish->groups); group++)
        one_snapshot_bytes += span_of(wish, group) * wish->page_bytes[group];

    uint64_t n_snapshots = wish->snapshot_bytes / MAX(one_snapshot_bytes, 1);
    struct tail_pools pools =
        size_for(wish, wish->limits->max_sequences, (uint32_t)MIN(n_snapshots, MAX_SNAPSHOTS));

    /* Of the two, whichever there are more of gives way. */
    while (pools.n_bytes > room_bytes && pools.n_sequences + pools.n_snapshots > 1) {
        if (pools.n_sequences > MAX(pools.n_snapshots, 1))
            pools = size_for(wish, pools.n_sequences - 1, pools.n_snapshots);
        else
            pools = size_for(wish, pools.n_sequences, pools.n_snapshots - 1);
    }
    return pools;
}
