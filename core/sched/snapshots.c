#include "sched/snapshots.h"

#include "sched/pages.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

static void keep_on_disk(void *context, const struct kv_name *name, uint32_t page)
{
    const struct tail_pool *pool = context;

    if (pool->ranks[page] >= RANK_KEPT && pool->store->keep)
        pool->store->keep(pool->store->context, pool->group, name, page);
}

static bool init_pool(const struct sched *sched, struct tail_pool *pool, uint32_t group)
{
    const struct sched_settings *settings = &sched->settings;
    uint32_t n_pages = sched->limits.n_pages[group];
    uint64_t span =
        groups_span(settings->groups, group, settings->page_tokens, sched->limits.max_context);

    ASSERT(n_pages > span);
    *pool = (struct tail_pool){
        .ranks = calloc(n_pages, sizeof *pool->ranks),
        .group = group,
        .span = (uint32_t)span,
        .max_cached = (uint32_t)MIN(settings->n_snapshots * span, n_pages),
        .max_spared = (uint32_t)MIN(settings->n_snapshots / 2 * span, n_pages / 2),
        .store = settings->store,
    };
    if (!kv_init(&pool->kv, n_pages, settings->page_tokens) || !pool->ranks)
        return false;

    pool->kv.caches = true;
    pool->kv.on_evict = keep_on_disk;
    pool->kv.context = pool;
    return true;
}

/* Seats leave room for a step of prefill and for the shared snapshots, if there is any. */
static uint32_t count_seats(const struct sched *sched, const struct tail_pool *pool)
{
    uint32_t n_for_step =
        pool == sched->tails.window ? kv_pages_needed(&pool->kv, sched->limits.max_rows) : 1;
    uint32_t n_aside = MIN(pool->kv.n_pages, n_for_step + pool->max_spared);

    return MAX((pool->kv.n_pages - n_aside) / (pool->span + 1), 1);
}

bool snapshots_init(struct sched *sched)
{
    const struct sched_settings *settings = &sched->settings;
    struct tails *tails = &sched->tails;

    tails->n_pools = groups_count(settings->groups) - 1;
    tails->window = settings->groups.window > 0 ? &tails->pools[0] : NULL;
    tails->state = settings->groups.is_recurrent ? &tails->pools[tails->n_pools - 1] : NULL;
    tails->keeps = tails->n_pools > 0 && settings->policy.prefix_cache && settings->n_snapshots > 0;

    for (uint32_t i = 0; i < tails->n_pools; i++) {
        if (!init_pool(sched, &tails->pools[i], i + 1))
            return false;

        uint32_t n_seats = count_seats(sched, &tails->pools[i]);
        tails->n_seats = i == 0 ? n_seats : MIN(tails->n_seats, n_seats);
    }
    tails->n_free_seats = tails->n_seats;
    return true;
}

void snapshots_clear(struct tails *tails)
{
    for (uint32_t i = 0; i < tails->n_pools; i++) {
        kv_clear(&tails->pools[i].kv);
        free(tails->pools[i].ranks);
    }
}

uint32_t snapshots_find(const struct sched *sched, const struct tail_pool *pool,
                        struct sequence *sequence, uint32_t index)
{
    struct kv_name name = pages_name(sched, sequence, index);

    return kv_find(&pool->kv, &name);
}

/* The index of a page that the snapshot at that boundary lacks, or the boundary if it is whole. The
 * state goes first, since it is what most boundaries lack. */
static uint32_t find_gap(const struct sched *sched, struct sequence *sequence, uint32_t boundary,
                         bool on_disk_too)
{
    for (uint32_t i = sched->tails.n_pools; i-- > 0;) {
        const struct tail_pool *pool = &sched->tails.pools[i];

        for (uint32_t index = boundary; index-- > snapshots_first(pool, boundary);) {
            struct kv_name name = pages_name(sched, sequence, index);

            if (kv_find(&pool->kv, &name) == KV_NONE &&
                !(on_disk_too && pool->store->has(pool->store->context, pool->group, &name)))
                return index;
        }
    }
    return boundary;
}

uint32_t snapshots_search(const struct sched *sched, struct sequence *sequence, uint32_t least,
                          uint32_t most, bool on_disk_too)
{
    uint32_t gap;

    /* Every boundary between a gap and the snapshot that has it has that gap too. */
    while (most > least && (gap = find_gap(sched, sequence, most, on_disk_too)) < most)
        most = gap;
    return MAX(least, most);
}

static void evict(struct tail_pool *pool)
{
    const struct kv_pool *kv = &pool->kv;
    uint32_t link = kv->oldest;

    for (uint32_t n = 0; link && n < pool->max_spared && pool->ranks[link - 1] == RANK_SHARED; n++)
        link = kv->pages[link - 1].newer;

    if (!link || pool->ranks[link - 1] == RANK_SHARED)
        link = kv->oldest;
    kv_evict(&pool->kv, link - 1);
}

uint32_t snapshots_take(struct tail_pool *pool)
{
    ASSERT(pool->kv.n_free + pool->kv.n_cached > 0);
    if (pool->kv.n_free == 0)
        evict(pool);

    uint32_t page = kv_take(&pool->kv);
    pool->ranks[page] = RANK_PASSING;
    return page;
}

void snapshots_unref(struct tail_pool *pool, uint32_t page)
{
    const struct kv_page *entry = &pool->kv.pages[page];

    kv_unref(&pool->kv, page);
    if (entry->n_holders > 0 || !entry->published)
        return;

    if (pool->ranks[page] == RANK_PASSING)
        kv_discard(&pool->kv, page);
    else if (pool->ranks[page] == RANK_MINOR)
        kv_make_oldest(&pool->kv, page);

    if (pool->kv.n_cached > pool->max_cached)
        evict(pool);
}

void snapshots_rerank(struct tail_pool *pool, uint32_t page, enum rank rank)
{
    kv_ref(&pool->kv, page);
    pool->ranks[page] = rank;
    snapshots_unref(pool, page);
}

void snapshots_lose(struct tails *tails)
{
    for (struct tail_pool *pool = tails->pools; pool < tails->pools + tails->n_pools; pool++) {
        kv_discard_cached(&pool->kv);
        memset(pool->ranks, RANK_PASSING, pool->kv.n_pages * sizeof *pool->ranks);
    }
}
