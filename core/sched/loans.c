#include "sched/loans.h"

#include <sys/param.h>

void loans_begin(struct sched *sched)
{
    for (uint32_t i = 0; i < sched->tails.n_pools; i++)
        sched->tails.pools[i].n_lent = 0;
}

uint32_t loans_promise_rows(struct sched *sched, const struct sequence *sequence, uint32_t start,
                            uint32_t n_rows)
{
    const struct tails *tails = &sched->tails;
    struct tail_pool *window = tails->window;

    if (!window)
        return n_rows;

    uint32_t n_seated = tails->n_seats - tails->n_free_seats;
    uint32_t n_left = window->kv.n_pages - n_seated * (window->span + 1) - window->n_lent;
    uint32_t n_had =
        MAX(kv_pages_needed(&window->kv, start), sequence->tail.first + window->span + 1);
    uint32_t n_needed = MAX(kv_pages_needed(&window->kv, start + n_rows), n_had);
    uint32_t n_more = MIN(n_needed - n_had, n_left);

    window->n_lent += n_more;
    return MIN(n_rows, (n_had + n_more) * window->kv.page_tokens - start);
}

uint32_t loans_promise_drafts(struct sched *sched, const struct sequence *sequence, uint32_t n_rows,
                              bool with_prefill)
{
    struct tail_pool *state = sched->tails.state;

    /* No snapshot is evicted for a guess, and prefill has slots left for its own. */
    if (state)
        n_rows = MIN(n_rows, state->kv.n_free / (with_prefill ? 2 : 1) - state->n_lent);

    n_rows = loans_promise_rows(sched, sequence, sequence_n_known(sequence), n_rows);
    if (state)
        state->n_lent += n_rows;
    return n_rows;
}

/* The rows that are no drafts end here. */
static uint32_t known_end(const struct plan_entry *entry)
{
    return entry->abi.position + entry->abi.n_rows - entry->draft.n_rows;
}

static bool lend_snapshot(struct sched *sched, struct plan_entry *entry, uint32_t boundary,
                          bool may_evict)
{
    struct tail_pool *state = sched->tails.state;
    struct tail *tail = &entry->sequence->tail;
    uint32_t *loan = &entry->loans[boundary * state->kv.page_tokens - 1 - entry->abi.position];

    if (*loan != KV_NONE)
        return false;

    /* This step ends its anchor's use, unless it starts from there. */
    if (state->kv.n_free == 0 && tail->position % state->kv.page_tokens != 0)
        tail_drop_anchor(sched, tail);
    if (state->kv.n_free == 0 && !(may_evict && state->kv.n_cached > 0))
        return false;

    *loan = snapshots_take(state);
    return true;
}

/* When slots are short, this is the order in which snapshots get them. */
enum purpose { FOR_MARKS, FOR_ANCHORS, FOR_MINOR_MARKS, N_PURPOSES };

static void lend_snapshots(struct sched *sched, struct plan *plan, enum purpose purpose)
{
    const struct tail_pool *state = sched->tails.state;
    uint32_t page_tokens = state->kv.page_tokens;
    uint32_t n_minor = 0;

    for (uint32_t i = 0; i < plan->batch.n_sequences; i++) {
        struct plan_entry *entry = &plan->entries[i];
        const uint8_t *marks = entry->sequence->tail.marks;
        uint32_t last = known_end(entry) / page_tokens;

        for (uint32_t boundary = last; boundary > entry->abi.position / page_tokens; boundary--) {
            if (purpose == FOR_MARKS && marks[boundary] >= RANK_KEPT)
                lend_snapshot(sched, entry, boundary, true);
            else if (purpose == FOR_ANCHORS && boundary == last)
                lend_snapshot(sched, entry, boundary, false);
            else if (purpose == FOR_MINOR_MARKS && marks[boundary] == RANK_MINOR &&
                     state->kv.n_cached + n_minor < state->max_cached)
                n_minor += lend_snapshot(sched, entry, boundary, false);
        }
    }
}

/* Entries of a plan that runs ahead are in the order of those before them, less any that end. */
static uint32_t slot_written_before(const struct plan *before, const struct sequence *sequence,
                                    uint32_t *next)
{
    while (before->entries[*next].sequence != sequence)
        ++*next;
    return before->entries[*next].abi.write_slots[0];
}

static void name_slots(const struct sched *sched, struct plan *plan, const struct plan *before)
{
    uint32_t *write_slots = plan->write_slots;
    uint32_t next = 0;

    /* The ABI counts slots from 1, which also turns KV_NONE into none. */
    for (uint32_t i = 0; i < plan->batch.n_sequences; i++) {
        struct plan_entry *entry = &plan->entries[i];
        const struct tail *tail = &entry->sequence->tail;
        uint32_t last_known = known_end(entry) - 1 - entry->abi.position;

        for (uint32_t row = 0; row < entry->abi.n_rows; row++)
            write_slots[row] = entry->loans[row] + 1;
        if (write_slots[last_known] == 0)
            write_slots[last_known] = tail->own + 1;

        entry->abi.read_slot = before ? slot_written_before(before, entry->sequence, &next)
                                      : tail_state(sched, tail) + 1;
        entry->abi.write_slots = write_slots;
        write_slots += entry->abi.n_rows;
    }
}

static void take_slots(struct sched *sched, struct plan *plan, const struct plan *before)
{
    uint32_t *loans = plan->loans;

    for (uint32_t i = 0; i < plan->batch.n_sequences; i++) {
        struct plan_entry *entry = &plan->entries[i];
        uint32_t n_known = entry->abi.n_rows - entry->draft.n_rows;

        entry->loans = loans;
        for (uint32_t row = 0; row < entry->abi.n_rows; row++)
            *loans++ = row < n_known ? KV_NONE : snapshots_take(sched->tails.state);
    }

    for (enum purpose purpose = FOR_MARKS; purpose < N_PURPOSES; purpose++)
        lend_snapshots(sched, plan, purpose);
    name_slots(sched, plan, before);
}

void loans_take(struct sched *sched, struct plan *plan, const struct plan *before)
{
    const struct tail_pool *window = sched->tails.window;

    for (uint32_t i = 0; window && i < plan->batch.n_sequences; i++) {
        struct plan_entry *entry = &plan->entries[i];

        tail_cover(sched, &entry->sequence->tail, entry->abi.position + entry->abi.n_rows);
        entry->pages[window->group] = entry->sequence->tail.pages;
    }

    if (sched->tails.state)
        take_slots(sched, plan, before);
}

void loans_return(struct sched *sched, struct plan *plan)
{
    for (uint32_t row = 0; sched->tails.state && row < plan->batch.n_rows; row++) {
        if (plan->loans[row] != KV_NONE)
            snapshots_unref(sched->tails.state, plan->loans[row]);
    }
}
