#include "sched/restore.h"

#include "sched/pages.h"
#include "sched/request.h"

#include <sys/param.h>

uint32_t restore_save(struct sched *sched, const struct sequence *sequence)
{
    const struct page_store *store = sched->settings.store;
    uint32_t n_pages = kv_pages_needed(&sched->pool, sequence->n_computed);
    uint32_t n_shared = 0;

    /* What others hold too is likely to be there when it comes back, and to cost nothing. */
    while (n_shared < sequence->n_published &&
           sched->pool.pages[sequence->pages[n_shared]].n_holders > 1)
        n_shared++;

    uint32_t first_lost = n_shared * sched->pool.page_tokens;
    uint64_t recompute_ns =
        pace_recompute_ns(&sched->pace, first_lost, sequence->n_computed - first_lost);

    pages_list(sequence, 0, n_pages, sched->moving);
    if (n_pages > 0 && store->swap_cost_ns(store->context, sched->moving, n_pages) < recompute_ns &&
        store->swap_out(store->context, sequence->id, sched->moving, n_pages))
        return sequence->n_computed;
    return 0;
}

static bool begin_swap_in(struct sched *sched, struct sequence *sequence)
{
    const struct page_store *store = sched->settings.store;
    uint32_t first = sequence->n_published;

    pages_cover(sched, sequence, sequence->n_swapped);
    if (!store->swap_in(store->context, sequence->id, first, sched->moving,
                        pages_list(sequence, first, sequence->n_pages, sched->moving)))
        return false;

    sequence->restoring_until = sequence->n_swapped;
    return true;
}

/* Requests that come together with one prefix read it once. */
static bool is_being_loaded(struct sched *sched, struct sequence *sequence)
{
    uint32_t index = sequence->n_published;
    const struct sequence *other;

    if (index >= pages_reusable(sched, sequence))
        return false;

    struct digest key = pages_name(sched, sequence, index).key;
    TAILQ_FOREACH (other, &sched->running, link) {
        if (other->n_swapped == 0 && index < other->restoring_until / sched->pool.page_tokens &&
            digest_equal(other->keys[index], key))
            return true;
    }
    return false;
}

void restore_load(struct sched *sched, struct sequence *sequence)
{
    const struct page_store *store = sched->settings.store;
    uint32_t page_tokens = sched->pool.page_tokens;
    uint32_t first = sequence->n_published;
    uint32_t end = first;

    sequence->awaits_load = is_being_loaded(sched, sequence);
    if (sequence->awaits_load)
        return;

    for (; end < pages_reusable(sched, sequence); end++) {
        struct kv_name name = pages_name(sched, sequence, end);

        if (!store->has(store->context, 0, &name))
            break;
    }
    if (end == first)
        return;

    pages_cover(sched, sequence, end * page_tokens);
    if (store->load(store->context, sequence->id, sequence->keys, sequence->tokens.ids,
                    sched->moving, pages_list(sequence, first, end, sched->moving)))
        sequence->restoring_until = end * page_tokens;
}

void restore_begin(struct sched *sched, struct sequence *sequence)
{
    if (sequence->n_swapped > sequence->n_computed) {
        if (begin_swap_in(sched, sequence))
            return;
        request_tell(sched, sequence->request, EVENT_SESSION_RESET, "swap_failed", 0);
    }

    restore_forget(sched, sequence);
    restore_load(sched, sequence);
}

void restore_finish(struct sched *sched, struct sequence *sequence, uint32_t n_pages)
{
    uint64_t n_filled = sequence->n_computed + (uint64_t)n_pages * sched->pool.page_tokens;
    bool from_swap = sequence->n_swapped > 0;

    if (n_pages > 0) {
        pages_skip_to(sched, sequence, (uint32_t)MIN(n_filled, sequence->restoring_until));
        request_tell(sched, sequence->request, EVENT_SESSION_RESTORED_FROM_CHECKPOINT,
                     from_swap ? "swap" : "disk", sequence->n_computed);
    }
    if (from_swap && n_filled < sequence->restoring_until)
        request_tell(sched, sequence->request, EVENT_SESSION_RESET, "swap_failed", 0);
    restore_forget(sched, sequence);
}

void restore_forget(struct sched *sched, struct sequence *sequence)
{
    const struct page_store *store = sched->settings.store;

    if (sequence->n_swapped > 0 || sequence->restoring_until > 0)
        store->forget(store->context, sequence->id);
    sequence->n_swapped = 0;
    sequence->restoring_until = 0;
    sequence->awaits_load = false;
}
