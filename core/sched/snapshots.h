/* snapshots.h: the pools of the windowed and the recurrent group, and which tails stay cached
 * there.
 *
 * Boundary b is the position b * page_tokens. The snapshot at b is, in each pool, the `span` pages
 * before b. Each is published under the name of the full page with its index, a state under that of
 * the page that it ends, and so is shared and never written.
 */
#ifndef SCHED_SNAPSHOTS_H
#define SCHED_SNAPSHOTS_H

#include "sched/groups.h"
#include "sched/store.h"

struct sched;
struct sequence;

/* What a published page is worth once nobody holds it. */
enum rank {
    RANK_PASSING, /* nothing: it is freed */
    RANK_RING,    /* cached for a rollback, until its sequence is past needing it */
    RANK_MINOR,   /* cached while there is room */
    RANK_KEPT,    /* cached as the most recently used, and then on disk */
    RANK_SHARED,  /* likewise, and it outlasts the others in up to half of the budget */
};

struct tail_pool {
    struct kv_pool kv;
    uint8_t *ranks; /* by page */
    uint32_t group;
    uint32_t span;
    uint32_t max_cached;
    uint32_t max_spared; /* of RANK_SHARED */
    uint32_t n_lent;     /* promised to the plan that is being made */
    const struct page_store *store;
};

/* All zeros for a plain model. */
struct tails {
    uint32_t n_pools;
    struct tail_pool pools[MAX_CACHE_GROUPS - 1];
    struct tail_pool *window; /* each is one of those, or NULL */
    struct tail_pool *state;

    bool keeps; /* any snapshots at all */
    uint32_t n_seats;
    uint32_t n_free_seats;
    bool has_lost; /* a running sequence may be waiting for tail_mend_all() */
};

/* False when memory runs out. Clear them either way. */
bool snapshots_init(struct sched *sched);
void snapshots_clear(struct tails *tails);

/* The index of the first page in the snapshot at that boundary. */
static inline uint32_t snapshots_first(const struct tail_pool *pool, uint32_t boundary)
{
    return boundary > pool->span ? boundary - pool->span : 0;
}

/* The published page for that index of the sequence, or KV_NONE. */
uint32_t snapshots_find(const struct sched *sched, const struct tail_pool *pool,
                        struct sequence *sequence, uint32_t index);

/* The last boundary up to `most` at which the sequence has a whole snapshot, or else `least`. */
uint32_t snapshots_search(const struct sched *sched, struct sequence *sequence, uint32_t least,
                          uint32_t most, bool on_disk_too);

/* In place of kv_take() and kv_unref(). */
uint32_t snapshots_take(struct tail_pool *pool);
void snapshots_unref(struct tail_pool *pool, uint32_t page);

/* Gives a published page that rank, and the place in the cache that goes with it. */
void snapshots_rerank(struct tail_pool *pool, uint32_t page, enum rank rank);

/* No page has its content any more. Those that are held are freed with their holders. */
void snapshots_lose(struct tails *tails);

#endif
