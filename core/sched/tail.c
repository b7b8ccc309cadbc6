#include "sched/tail.h"

#include "sched/handoff.h"
#include "sched/marks.h"
#include "sched/pages.h"
#include "sched/request.h"

#include <stdlib.h>
#include <sys/param.h>

bool tail_init(struct tail *tail, const struct tails *tails, uint32_t most_pages)
{
    *tail = (struct tail){.anchor = KV_NONE, .own = KV_NONE};
    if (tails->n_pools == 0)
        return true;

    tail->marks = calloc((size_t)most_pages + 1, sizeof *tail->marks);
    tail->pages = tails->window ? calloc(most_pages, sizeof *tail->pages) : NULL;
    return tail->marks && (tail->pages || !tails->window);
}

void tail_clear(struct tail *tail)
{
    free(tail->marks);
    free(tail->pages);
}

uint32_t tail_state(const struct sched *sched, const struct tail *tail)
{
    if (tail->position == 0)
        return KV_NONE;
    return tail->position % sched->pool.page_tokens == 0 && tail->anchor != KV_NONE ? tail->anchor
                                                                                    : tail->own;
}

uint32_t tail_seats_wanted(const struct sched *sched, const struct sequence *sequence)
{
    const struct request *request = sequence->request;
    bool will_hold = request_is_in(request, SOURCE_PENDING) && request->handoff->n_pages > 0;

    return sequence->reserved ? 0 : MIN(1U + will_hold, sched->tails.n_seats);
}

void tail_sit(struct sched *sched, struct sequence *sequence)
{
    struct tails *tails = &sched->tails;
    struct tail *tail = &sequence->tail;

    tail->n_seats = tail_seats_wanted(sched, sequence);
    ASSERT(tail->n_seats > 0 && tail->n_seats <= tails->n_free_seats);
    tails->n_free_seats -= tail->n_seats;

    marks_admit(sched, sequence);
    if (tails->state)
        tail->own = snapshots_take(tails->state);
}

void tail_drop_anchor(struct sched *sched, struct tail *tail)
{
    if (tail->anchor != KV_NONE)
        snapshots_unref(sched->tails.state, tail->anchor);
    tail->anchor = KV_NONE;
}

static void cut_window(struct sched *sched, struct tail *tail, uint32_t end)
{
    while (tail->end > MAX(end, tail->first))
        snapshots_unref(sched->tails.window, tail->pages[--tail->end]);
}

/* Lets go of the pages that are behind the window at that boundary. */
static void slide_window(struct sched *sched, struct tail *tail, uint32_t boundary)
{
    struct tail_pool *window = sched->tails.window;
    uint32_t first = window ? snapshots_first(window, boundary) : 0;

    for (; tail->first < MIN(first, tail->end); tail->first++)
        snapshots_unref(window, tail->pages[tail->first]);
    tail->first = first;
    tail->end = MAX(tail->end, first);
}

static void empty(struct sched *sched, struct tail *tail)
{
    cut_window(sched, tail, 0);
    tail_drop_anchor(sched, tail);
    tail->first = tail->end = tail->position = 0;
    tail->condition = TAIL_WHOLE;
}

void tail_release(struct sched *sched, struct sequence *sequence)
{
    struct tail *tail = &sequence->tail;

    marks_cut_ring(sched, sequence, 0);
    empty(sched, tail);
    if (tail->own != KV_NONE)
        snapshots_unref(sched->tails.state, tail->own);
    tail->own = KV_NONE;

    sched->tails.n_free_seats += tail->n_seats;
    tail->n_seats = 0;
}

/* Holds whatever is cached of the snapshot at that boundary, so that letting go of other pages
 * cannot evict it. */
static void pin(struct sched *sched, struct sequence *sequence, uint32_t least, uint32_t boundary)
{
    for (uint32_t i = 0; i < sched->tails.n_pools; i++) {
        struct tail_pool *pool = &sched->tails.pools[i];

        for (uint32_t index = MAX(snapshots_first(pool, boundary), least); index < boundary;
             index++) {
            uint32_t page = snapshots_find(sched, pool, sequence, index);

            if (page != KV_NONE)
                kv_ref(&pool->kv, page);
        }
    }
}

/* Gives it the rest of the pages before that boundary: those that were pinned, and else new ones.
 */
static void complete(struct sched *sched, struct sequence *sequence, uint32_t boundary,
                     bool is_pinned)
{
    struct tails *tails = &sched->tails;
    struct tail *tail = &sequence->tail;
    uint32_t page;

    slide_window(sched, tail, boundary);
    for (; tails->window && tail->end < boundary; tail->end++) {
        page = is_pinned ? snapshots_find(sched, tails->window, sequence, tail->end) : KV_NONE;
        tail->pages[tail->end] = page != KV_NONE ? page : snapshots_take(tails->window);
    }

    tail_drop_anchor(sched, tail);
    if (tails->state && boundary > 0 && tail->position % sched->pool.page_tokens == 0) {
        page = is_pinned ? snapshots_find(sched, tails->state, sequence, boundary - 1) : KV_NONE;
        tail->anchor = page != KV_NONE ? page : snapshots_take(tails->state);
    }
}

/* The snapshot must be whole. */
static void adopt(struct sched *sched, struct sequence *sequence, uint32_t boundary)
{
    pin(sched, sequence, 0, boundary);
    empty(sched, &sequence->tail);
    sequence->tail.position = boundary * sched->pool.page_tokens;
    complete(sched, sequence, boundary, true);
}

uint32_t tail_catch_up(struct sched *sched, struct sequence *sequence)
{
    uint32_t boundary = snapshots_search(sched, sequence, sequence->n_published,
                                         pages_count_found(sched, sequence), false);

    if (boundary > sequence->n_published)
        adopt(sched, sequence, boundary);
    return boundary;
}

void tail_cover(struct sched *sched, struct tail *tail, uint32_t n_tokens)
{
    struct tail_pool *window = sched->tails.window;

    while (window && tail->end < kv_pages_needed(&window->kv, n_tokens))
        tail->pages[tail->end++] = snapshots_take(window);
}

static void publish(struct sched *sched, struct sequence *sequence, struct tail_pool *pool,
                    uint32_t index, uint32_t *page)
{
    if (*page != KV_NONE && !pool->kv.pages[*page].published) {
        struct kv_name name = pages_name(sched, sequence, index);

        *page = kv_publish(&pool->kv, *page, &name);
    }
}

/* The slot that was lent for the state at that position, which is now the caller's, or KV_NONE. */
static uint32_t claim_loan(struct plan_entry *entry, uint32_t position)
{
    uint32_t *loan = &entry->loans[position - 1 - entry->abi.position];
    uint32_t slot = *loan;

    *loan = KV_NONE;
    return slot;
}

static void pass_boundary(struct sched *sched, struct plan_entry *entry, uint32_t boundary)
{
    struct tails *tails = &sched->tails;
    struct sequence *sequence = entry->sequence;
    struct tail *tail = &sequence->tail;

    tail->position = boundary * sched->pool.page_tokens;
    if (tails->window)
        publish(sched, sequence, tails->window, boundary - 1, &tail->pages[boundary - 1]);
    slide_window(sched, tail, boundary);

    if (tails->state) {
        tail_drop_anchor(sched, tail);
        tail->anchor = claim_loan(entry, tail->position);
        publish(sched, sequence, tails->state, boundary - 1, &tail->anchor);
    }
    marks_pass(sched, sequence);
}

void tail_advance(struct sched *sched, struct plan_entry *entry)
{
    struct sequence *sequence = entry->sequence;
    struct tail *tail = &sequence->tail;
    uint32_t boundary = tail->position / sched->pool.page_tokens;
    uint32_t slot;

    handoff_hold_if_reached(sched, sequence);
    while (boundary < sequence->n_published) {
        pass_boundary(sched, entry, ++boundary);
        handoff_hold_if_reached(sched, sequence);
    }

    tail->position = sequence->n_computed;
    if (sched->tails.state && (slot = claim_loan(entry, tail->position)) != KV_NONE) {
        snapshots_unref(sched->tails.state, tail->own);
        tail->own = slot;
    }
}

void tail_trim(struct sched *sched, struct tail *tail)
{
    cut_window(sched, tail, tail->position / sched->pool.page_tokens + 1);
}

void tail_lose(struct sched *sched, struct tail *tail)
{
    tail->condition = TAIL_LOST;
    sched->tails.has_lost = true;
}

void tail_cut(struct sched *sched, struct sequence *sequence, uint32_t n_tokens)
{
    if (n_tokens >= sequence->tail.position)
        return;

    marks_cut_ring(sched, sequence, n_tokens / sched->pool.page_tokens);
    tail_lose(sched, &sequence->tail);
}

static void fall_back(struct sched *sched, struct sequence *sequence)
{
    uint32_t page_tokens = sched->pool.page_tokens;
    uint32_t boundary =
        snapshots_search(sched, sequence, 0, sequence->n_computed / page_tokens, false);

    if (boundary > 0)
        request_tell(sched, sequence->request, EVENT_SESSION_RESTORED_FROM_CHECKPOINT, "snapshot",
                     boundary * page_tokens);
    else if (sequence->n_computed > 0)
        request_tell(sched, sequence->request, EVENT_SESSION_RESET, "no_snapshot",
                     sequence->n_computed);

    adopt(sched, sequence, boundary);
    pages_cut(sched, sequence, boundary * page_tokens);

    if (sequence_is_fresh(sequence))
        sequence->request->n_cached = MIN(sequence->request->n_cached, sequence->n_computed);
}

void tail_mend_all(struct sched *sched)
{
    struct sequence *sequence;

    TAILQ_FOREACH (sequence, &sched->running, link) {
        if (sequence->tail.condition == TAIL_LOST)
            fall_back(sched, sequence);
    }
    sched->tails.has_lost = false;
}

void tail_begin_fill(struct sched *sched, struct sequence *sequence, uint32_t n_tokens, bool shares)
{
    struct tail *tail = &sequence->tail;
    uint32_t page_tokens = sched->pool.page_tokens;

    ASSERT(tail->position % page_tokens == 0 && tail->position < n_tokens);
    if (shares)
        pin(sched, sequence, tail->position / page_tokens, n_tokens / page_tokens);

    tail->condition = TAIL_FILLING;
    tail->position = n_tokens;
    complete(sched, sequence, n_tokens / page_tokens, shares);
    tail_cover(sched, tail, n_tokens);
}

void tail_end_fill(struct sched *sched, struct sequence *sequence, enum rank rank)
{
    struct tails *tails = &sched->tails;
    struct tail *tail = &sequence->tail;
    uint32_t boundary = tail->position / sched->pool.page_tokens;

    for (uint32_t index = tail->first; tails->window && index < boundary; index++)
        publish(sched, sequence, tails->window, index, &tail->pages[index]);
    if (tails->state)
        publish(sched, sequence, tails->state, boundary - 1, &tail->anchor);

    tail->condition = TAIL_WHOLE;
    marks_keep(sched, sequence, MAX(rank, tail->marks[boundary]));
}

uint32_t tail_list(const struct sched *sched, const struct tail *tail, uint32_t index, uint32_t end,
                   struct group_page *list)
{
    const struct tails *tails = &sched->tails;
    uint32_t len = 0;

    if (tails->window && index >= tail->first)
        list[len++] = (struct group_page){tails->window->group, index, tail->pages[index]};

    if (tails->state && index + 1 == end) {
        ASSERT(tail->position <= end * sched->pool.page_tokens);
        list[len++] = (struct group_page){tails->state->group, index, tail_state(sched, tail)};
    }
    return len;
}
