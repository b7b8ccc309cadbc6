/* store.h: where pages go when they leave the pool. The scheduler decides, and the engine does the
 * I/O.
 *
 * No call may call back into the scheduler. `sequence` is a number that no other sequence has.
 */
#ifndef SCHED_STORE_H
#define SCHED_STORE_H

#include "sched/groups.h"
#include "sched/kv.h"

struct page_store {
    void *context;

    /* What it would take to swap these pages out and in again, or UINT64_MAX if there is no room.
     */
    uint64_t (*swap_cost_ns)(void *context, const struct group_page *pages, uint32_t n_pages);

    /* Copies the pages before it returns. */
    bool (*swap_out)(void *context, uint64_t sequence, const struct group_page *pages,
                     uint32_t n_pages);

    /* The disk tier. keep() copies the page before it returns, if it wants it. Pages of
     * different groups may have the same name. */
    void (*keep)(void *context, uint32_t group, const struct kv_name *name, uint32_t page);
    bool (*has)(void *context, uint32_t group, const struct kv_name *name);

    /* Each starts to fill these pages in order, from what was swapped out at `first` and after, or
     * from the disk tier. If it returns true, sched_restored() follows, unless forget() comes
     * first. `first` counts in the list that swap_out() had. `keys` and `tokens` are the sequence's
     * own, from its start: a page has keys[index], and the tokens from index * page_tokens on. */
    bool (*swap_in)(void *context, uint64_t sequence, uint32_t first,
                    const struct group_page *pages, uint32_t n_pages);
    bool (*load)(void *context, uint64_t sequence, const struct digest *keys,
                 const uint32_t *tokens, const struct group_page *pages, uint32_t n_pages);

    /* Drops what the sequence swapped out, and writes no more into its pages. */
    void (*forget)(void *context, uint64_t sequence);
};

#endif
