#include "sched/restore.h"

#include "sched/pages.h"
#include "sched/request.h"

#include <sys/param.h>

uint32_t restore_save(struct sched *sched, struct sequence *sequence)
{
    const struct page_store *store = sched->settings.store;
    uint32_t n_pages = kv_pages_needed(&sched->pool, sequence->n_computed);
    uint32_t n_shared = 0;

    if (n_pages == 0 || sequence->tail.condition != TAIL_WHOLE)
        return 0;

    /* What others hold too is likely to be there when it comes back, and to cost nothing. */
    while (n_shared < sequence->n_published &&
           sched->pool.pages[sequence->pages[n_shared]].n_holders > 1)
        n_shared++;
    n_shared = snapshots_search(sched, sequence, 0, n_shared, false);

    uint32_t first_lost = n_shared * sched->pool.page_tokens;
    uint64_t recompute_ns =
        pace_recompute_ns(&sched->pace, first_lost, sequence->n_computed - first_lost);

    sequence->n_moving = pages_list(sched, sequence, n_pages, sched->moving);
    if (store->swap_cost_ns(store->context, sched->moving, sequence->n_moving) < recompute_ns &&
        store->swap_out(store->context, sequence->id, sched->moving, sequence->n_moving))
        return sequence->n_computed;
    return 0;
}

/* What it found in the cache is the start of what it swapped out. */
static bool begin_swap_in(struct sched *sched, struct sequence *sequence)
{
    const struct page_store *store = sched->settings.store;
    uint32_t n_saved = sequence->n_moving;

    sequence->n_moving =
        pages_make_room(sched, sequence, sequence->n_swapped, false, sched->moving);
    if (!store->swap_in(store->context, sequence->id, n_saved - sequence->n_moving, sched->moving,
                        sequence->n_moving))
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

/* The page boundary up to which the disk tier has what the cache in memory lacks. A tail may be on
 * disk though its full pages are not. */
static uint32_t count_loadable(struct sched *sched, struct sequence *sequence)
{
    const struct page_store *store = sched->settings.store;
    uint32_t end =
        sched_has_tails(sched) ? pages_count_found(sched, sequence) : sequence->n_published;

    for (; end < pages_reusable(sched, sequence); end++) {
        struct kv_name name = pages_name(sched, sequence, end);

        if (!store->has(store->context, 0, &name))
            break;
    }
    return snapshots_search(sched, sequence, sequence->n_published, end, true);
}

void restore_load(struct sched *sched, struct sequence *sequence)
{
    const struct page_store *store = sched->settings.store;

    sequence->awaits_load = is_being_loaded(sched, sequence);
    if (sequence->awaits_load)
        return;

    uint32_t n_tokens = count_loadable(sched, sequence) * sched->pool.page_tokens;
    if (n_tokens <= sequence->n_computed)
        return;

    sequence->n_moving = pages_make_room(sched, sequence, n_tokens, true, sched->moving);
    sequence->restoring_until = n_tokens;

    /* A destination that has waited for its run slot may find all of it in memory by now. */
    if (sequence->n_moving == 0)
        restore_finish(sched, sequence, 0);
    else if (!store->load(store->context, sequence->id, sequence->keys, sequence->tokens.ids,
                          sched->moving, sequence->n_moving))
        restore_forget(sched, sequence);
}

void restore_begin(struct sched *sched, struct sequence *sequence)
{
    if (sequence->n_swapped > sequence->n_computed) {
        if (begin_swap_in(sched, sequence))
            return;
        request_tell(sched, sequence->request, EVENT_SESSION_RESET, "swap_failed", 0);
    }

    restore_forget(sched, sequence);
    if (sequence->tail.condition == TAIL_WHOLE)
        restore_load(sched, sequence);
}

void restore_finish(struct sched *sched, struct sequence *sequence, uint32_t n_pages)
{
    bool from_swap = sequence->n_swapped > 0;
    uint32_t n_filled = pages_end_fill(sched, sequence, sequence->restoring_until, n_pages,
                                       sequence->n_moving, from_swap ? RANK_PASSING : RANK_KEPT);

    if (n_filled > sequence->n_computed) {
        pages_skip_to(sched, sequence, n_filled);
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
    if (sequence->tail.condition == TAIL_FILLING)
        tail_lose(sched, &sequence->tail);

    sequence->n_swapped = 0;
    sequence->restoring_until = 0;
    sequence->awaits_load = false;
}
