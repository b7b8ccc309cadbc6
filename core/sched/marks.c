#include "sched/marks.h"

#include "sched/pages.h"

#include <sys/param.h>

enum {
    N_OPENING_BOUNDARIES = 3, /* after tools, a system prompt and the like, which chats share */
    N_RECENT_BOUNDARIES = 2,  /* the next turn, an edit or a retry starts from one of these */
};

static void mark(const struct sched *sched, struct sequence *sequence, uint32_t boundary,
                 enum rank rank)
{
    if (sched->tails.keeps)
        sequence->tail.marks[boundary] = MAX(sequence->tail.marks[boundary], rank);
}

void marks_from_submit(const struct sched *sched, struct sequence *sequence,
                       const struct submit *submit)
{
    const struct tokens *positions = &submit->boundaries;
    uint32_t page_tokens = sched->pool.page_tokens;

    for (size_t i = 0; i < positions->len; i++) {
        size_t n_later = positions->len - 1 - i;
        enum rank rank = n_later < N_RECENT_BOUNDARIES ? RANK_KEPT : RANK_MINOR;

        if (i < N_OPENING_BOUNDARIES && n_later > 0)
            rank = RANK_SHARED;
        if (positions->ids[i] <= submit->n_prompt)
            mark(sched, sequence, positions->ids[i] / page_tokens, rank);
    }

    /* A source needs that one even if nothing is to be cached. */
    uint32_t last = (submit->n_prompt - 1) / page_tokens;
    if (sched->tails.keeps || submit->role == HANDOFF_SOURCE)
        sequence->tail.marks[last] = MAX(sequence->tail.marks[last], RANK_KEPT);
}

static void raise_rank(struct tail_pool *pool, uint32_t page, enum rank rank)
{
    pool->ranks[page] = MAX(pool->ranks[page], rank);
}

bool marks_keep(struct sched *sched, const struct sequence *sequence, enum rank rank)
{
    struct tails *tails = &sched->tails;
    const struct tail *tail = &sequence->tail;
    uint32_t boundary = tail->position / sched->pool.page_tokens;

    if (rank == RANK_PASSING || !tails->keeps || tail->condition != TAIL_WHOLE ||
        (tails->state && tail->anchor == KV_NONE))
        return false;

    if (tails->state)
        raise_rank(tails->state, tail->anchor, rank);
    for (uint32_t index = tail->first; tails->window && index < boundary; index++)
        raise_rank(tails->window, tail->pages[index], rank);
    return true;
}

/* A chat has gone on from its earlier snapshots, so those make room for its new ones before any
 * other chat's do. What it shares with others counts as used, and its beginning last. */
static void supersede(struct sched *sched, struct sequence *sequence, struct tail_pool *pool)
{
    for (uint32_t index = snapshots_first(pool, sequence->n_published); index-- > 0;) {
        uint32_t page = snapshots_find(sched, pool, sequence, index);

        if (page != KV_NONE && pool->ranks[page] >= RANK_KEPT)
            snapshots_rerank(pool, page,
                             pool->ranks[page] == RANK_SHARED ? RANK_SHARED : RANK_MINOR);
    }
}

static void mark_fork(const struct sched *sched, struct sequence *sequence, uint32_t boundary,
                      bool is_parting)
{
    mark(sched, sequence, boundary, is_parting ? RANK_SHARED : RANK_KEPT);
}

void marks_admit(struct sched *sched, struct sequence *sequence)
{
    if (!sched->tails.keeps || sequence_n_output(sequence) > 0)
        return;

    marks_keep(sched, sequence, RANK_KEPT);
    for (uint32_t i = 0; i < sched->tails.n_pools; i++)
        supersede(sched, sequence, &sched->tails.pools[i]);

    /* Full pages that it could not use: the next prompt that parts there will have a snapshot. */
    uint32_t n_found = pages_count_found(sched, sequence);
    if (n_found > sequence->n_published + 1)
        mark_fork(sched, sequence, n_found, n_found < pages_reusable(sched, sequence));
}

void marks_follow(const struct sched *sched, struct sequence *leader, struct sequence *follower)
{
    uint32_t n_usable =
        MIN(pages_reusable(sched, follower), sequence_n_known(leader) / sched->pool.page_tokens);
    uint32_t reach = leader->n_published + kv_pages_needed(&sched->pool, sched->limits.max_rows);

    for (uint32_t index = leader->n_published; index <= reach; index++) {
        if (index == n_usable || !digest_equal(pages_name(sched, leader, index).key,
                                               pages_name(sched, follower, index).key)) {
            mark_fork(sched, leader, index, index < n_usable && sequence_n_output(leader) == 0);
            return;
        }
    }
}

/* Frees what only the ring keeps at `boundary`, but for the pages of the snapshot at `spared`. */
static void drop_from_ring(struct sched *sched, struct sequence *sequence, uint32_t boundary,
                           uint32_t spared)
{
    for (uint32_t i = 0; i < sched->tails.n_pools; i++) {
        struct tail_pool *pool = &sched->tails.pools[i];

        for (uint32_t index = snapshots_first(pool, boundary); index < boundary; index++) {
            uint32_t page = snapshots_find(sched, pool, sequence, index);
            bool is_spared = index >= snapshots_first(pool, spared) && index < spared;

            if (page != KV_NONE && !is_spared && pool->ranks[page] == RANK_RING)
                snapshots_rerank(pool, page, RANK_PASSING);
        }
    }
}

void marks_cut_ring(struct sched *sched, struct sequence *sequence, uint32_t boundary)
{
    uint32_t *ring = sequence->tail.ring;

    if (ring[1] > boundary) {
        drop_from_ring(sched, sequence, ring[1], ring[0]);
        ring[1] = ring[0];
    }
    if (ring[0] > boundary) {
        drop_from_ring(sched, sequence, ring[0], 0);
        ring[0] = ring[1] = 0;
    }
}

/* The older of the two is at a token that is final, and gives way once the newer one is. So a
 * rollback computes at most about twice the tokens that were open. */
static void turn_ring(struct sched *sched, struct sequence *sequence, uint32_t boundary)
{
    const struct request *request = sequence->request;
    uint32_t *ring = sequence->tail.ring;
    uint32_t settled = (request->n_prompt + request->outbox.n_sent - 1) / sched->pool.page_tokens;

    if (ring[1] > settled || boundary <= ring[1])
        return;

    drop_from_ring(sched, sequence, ring[0], ring[1]);
    ring[0] = ring[1];
    if (marks_keep(sched, sequence, RANK_RING))
        ring[1] = boundary;
}

void marks_pass(struct sched *sched, struct sequence *sequence)
{
    uint32_t boundary = sequence->tail.position / sched->pool.page_tokens;

    marks_keep(sched, sequence, sequence->tail.marks[boundary]);
    if (sequence->steering && (sequence->steering->needs & TENON_NEEDS_VERDICTS) &&
        sequence->tail.position >= sequence->request->n_prompt)
        turn_ring(sched, sequence, boundary);
}

void marks_stop(struct sched *sched, struct sequence *sequence)
{
    marks_keep(sched, sequence, sequence->request->search ? RANK_MINOR : RANK_KEPT);
}
