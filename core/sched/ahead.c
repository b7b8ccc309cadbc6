#include "sched/ahead.h"

#include "sched/loans.h"
#include "sched/pages.h"
#include "sched/plan.h"

/* Steps in a row, after which the queue is looked at again, and drafters get to see the tokens. */
enum { MAX_RUN = 64, MAX_RUN_WITH_DRAFTERS = 7 };

static bool is_last_pick(const struct sequence *sequence)
{
    return sequence_n_output(sequence) + 1 >= sequence->request->params.max_tokens;
}

static bool needs_page(const struct sched *sched, const struct sequence *sequence)
{
    return kv_pages_needed(&sched->pool, sequence_n_known(sequence) + 1) >
           sequence->n_pages + sequence->n_booked;
}

static bool can_follow(struct sched *sched)
{
    const struct plan *plan = sched->plan;
    uint32_t max_run =
        sched->settings.strategies->drafters.len > 0 ? MAX_RUN_WITH_DRAFTERS : MAX_RUN;
    uint32_t n_pages = 0;

    if (sched->is_stirred || !plan->is_all_streams || plan->load.n_draft_rows > 0 ||
        plan->n_before >= max_run)
        return false;

    loans_begin(sched);
    for (uint32_t i = 0; i < plan->batch.n_sequences; i++) {
        const struct sequence *sequence = plan->entries[i].sequence;

        if (sequence->steering || !(plan->batch.picks[i]->work & TENON_PICK_DRAW))
            return false;
        if (sched->tails.window && !is_last_pick(sequence) &&
            loans_promise_rows(sched, sequence, sequence_n_known(sequence), 1) == 0)
            return false;
        n_pages += needs_page(sched, sequence);
    }
    return n_pages <= pages_spare(sched);
}

void ahead_fill(struct sched *sched)
{
    const struct plan *plan = sched->plan;
    struct plan *ahead = sched->ahead;

    if (!can_follow(sched))
        return;

    for (uint32_t i = 0; i < plan->batch.n_sequences; i++) {
        struct sequence *sequence = plan->entries[i].sequence;

        if (is_last_pick(sequence))
            continue;

        pages_book(sched, sequence, needs_page(sched, sequence));
        pages_cover(sched, sequence, sequence_n_known(sequence) + 1);

        struct plan_entry *entry = plan_open_entry(ahead, sequence);
        entry->abi.position++;
        ahead->tokens[ahead->batch.n_rows] = TENON_PICKED_TOKEN + i;
        plan_add_rows(ahead, entry, 1, 1);
        ahead->load.n_streams += plan_keep_entry(ahead, entry);
    }

    ahead->is_all_streams = true;
    ahead->n_before = plan->n_before + 1;
    loans_take(sched, ahead, plan);
    offload_plan(sched, ahead);
}
