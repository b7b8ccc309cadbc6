/* The calls of sched.h that make a step: planning it, and committing what came of it. */
#include "sched/admit.h"
#include "sched/advance.h"
#include "sched/ahead.h"
#include "sched/handoff.h"
#include "sched/pages.h"
#include "sched/plan.h"
#include "sched/request.h"

#include <sys/param.h>

void sched_mind_deadlines(struct sched *sched, uint64_t now_ns)
{
    sched->now_ns = now_ns;
    request_end_overdue(sched);
    handoff_expire(sched, now_ns < sched->drain_deadline_ns ? now_ns : SCHED_NEVER);
}

const struct tenon_batch *sched_plan(struct sched *sched, uint64_t now_ns)
{
    struct plan *plan = sched->plan;

    ASSERT(plan->batch.n_sequences == 0);
    plan->start_ns = now_ns;

    sched_mind_deadlines(sched, now_ns);
    do {
        admit_all(sched);
        plan_fill(sched);
    } while (plan->batch.n_sequences == 0 && sched->tails.has_lost);
    offload_plan(sched, plan);

    sched->is_stirred = false;
    return plan->batch.n_sequences > 0 ? &plan->batch : NULL;
}

const struct tenon_batch *sched_plan_ahead(struct sched *sched, uint64_t now_ns)
{
    ASSERT(sched->plan->batch.n_sequences > 0 && sched->ahead->batch.n_sequences == 0);

    if (sched->settings.policy.run_ahead && sched->settings.device_picks &&
        now_ns < sched_wake_ns(sched))
        ahead_fill(sched);
    return sched->ahead->batch.n_sequences > 0 ? &sched->ahead->batch : NULL;
}

void sched_drop_ahead(struct sched *sched)
{
    struct plan *ahead = sched->ahead;

    /* The backend may have got as far as to write a state in place. */
    for (uint32_t i = 0; sched->tails.state && i < ahead->batch.n_sequences; i++) {
        if (ahead->entries[i].sequence)
            tail_lose(sched, &ahead->entries[i].sequence->tail);
    }
    plan_reset(sched, ahead);
}

static void next_plan(struct sched *sched, uint64_t now_ns)
{
    struct plan *ended = sched->plan;

    plan_reset(sched, ended);
    if (sched->ahead->batch.n_sequences > 0) {
        sched->plan = sched->ahead;
        sched->ahead = ended;
        sched->plan->start_ns = now_ns;
    }
}

static struct wanted_row find_row(const struct sched *sched, const struct tenon_result *result,
                                  size_t index)
{
    const struct tenon_pick *const *picks = sched->plan->batch.picks;

    if (!picks)
        return (struct wanted_row){.logits = result->outputs[0] + index * sched->settings.n_vocab};
    if (picks[index]->work & TENON_PICK_ROW)
        return (struct wanted_row){.logits = result->picked[index]->row};
    return (struct wanted_row){.pick = picks[index], .picked = result->picked[index]};
}

static void commit_entry(struct sched *sched, struct plan_entry *entry,
                         const struct tenon_result *result, uint32_t first_row,
                         uint32_t first_wanted)
{
    struct sequence *sequence = entry->sequence;
    enum progress progress = PROGRESS_MORE;

    sequence->n_computed += entry->abi.n_rows - entry->draft.n_rows;
    pages_publish(sched, sequence);
    if (sched_has_tails(sched))
        tail_advance(sched, entry);
    else
        handoff_hold_if_computed(sched, sequence);

    for (uint32_t i = 0; progress == PROGRESS_MORE && i < entry->abi.n_wanted; i++) {
        struct wanted_row row = find_row(sched, result, first_wanted + i);

        progress = advance(sched, sequence, &entry->draft, &row);
        if (progress == PROGRESS_MORE && entry->draft.n_rows > 0 && sched_has_tails(sched))
            tail_advance(sched, entry);
    }

    if (progress != PROGRESS_ENDED && sched->tails.window)
        tail_trim(sched, &sequence->tail);

    drafting_settle(sched, entry);
    if (progress != PROGRESS_ENDED)
        drafting_observe(sched, entry, result->outputs + 1, first_row);
}

/* Drafters ran within the step's time, but what they cost is weighed on its own. */
static uint64_t computing_ns(const struct plan *plan, uint64_t now_ns)
{
    uint64_t elapsed_ns = now_ns - plan->start_ns;

    for (uint32_t i = 0; i < N_SOURCES; i++)
        elapsed_ns -= MIN(elapsed_ns, plan->spending[i].drafting_ns);
    return elapsed_ns;
}

void sched_commit(struct sched *sched, const struct tenon_result *result, uint64_t now_ns)
{
    struct plan *plan = sched->plan;
    uint64_t elapsed_ns = computing_ns(plan, now_ns);
    uint64_t picking_from_ns = sched_stopwatch_ns(sched);
    uint32_t first_row = 0;
    uint32_t first_wanted = 0;

    sched->now_ns = now_ns;
    for (uint32_t i = 0; i < plan->batch.n_sequences; i++) {
        struct plan_entry *entry = &plan->entries[i];

        if (entry->sequence)
            commit_entry(sched, entry, result, first_row, first_wanted);
        first_row += entry->abi.n_rows;
        first_wanted += entry->abi.n_wanted;
    }

    uint64_t picking_ns = sched_stopwatch_ns(sched) - picking_from_ns;
    pace_learn(&sched->pace, &plan->load, elapsed_ns);
    control_learn_step(&sched->control, plan->load.n_prefill_rows > 0 ? 0 : plan->load.n_streams,
                       elapsed_ns + picking_ns, plan->spending, &sched->stats);

    sched->stats.n_steps++;
    sched->stats.n_steps_ahead += plan->n_before > 0;
    sched->stats.n_rows += plan->batch.n_rows;
    sched->stats.computing_ns += elapsed_ns;
    sched->stats.picking_ns += picking_ns;
    next_plan(sched, now_ns);
}

void sched_abort(struct sched *sched, const struct tenon_error *err)
{
    struct plan *plan = sched->plan;

    for (uint32_t i = 0; i < plan->batch.n_sequences; i++) {
        if (plan->entries[i].sequence)
            request_fail(sched, plan->entries[i].sequence->request, err);
    }
    next_plan(sched, plan->start_ns);
}

void sched_lose_pages(struct sched *sched)
{
    plan_reset(sched, sched->plan);
    plan_reset(sched, sched->ahead);
    snapshots_lose(&sched->tails);
    handoff_expire(sched, SCHED_NEVER);
    admit_start_over(sched);
    kv_discard_cached(&sched->pool);
}
