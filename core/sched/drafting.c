#include "sched/drafting.h"

#include "base/log.h"
#include "sched/loans.h"
#include "sched/pages.h"
#include "sched/plan.h"

#include <sys/param.h>

#define GOOD_WORTH 0.9F /* of a draft that no later drafter is asked to better */

int drafting_begin(struct sched *sched, struct request *request, struct tenon_error *err)
{
    const struct strategy_set *drafters = &sched->settings.strategies->drafters;

    for (uint32_t i = 0; !request->search && i < drafters->len; i++) {
        const struct strategy *plugin = &drafters->items[i];
        const char *values[MAX_STRATEGY_FIELDS];
        struct tenon_request abi = steering_describe(request, plugin, values);
        struct tenon_state *state = NULL;

        int status = STRATEGY_CALL(plugin, err, drafter.begin(plugin->self, &abi, &state, err));
        if (status == TENON_EINVAL)
            return status;

        /* Short of a bad field, the request does just as well without it. */
        request->drafters[i].state = status == TENON_OK ? state : NULL;
    }
    return TENON_OK;
}

void drafting_end(struct sched *sched, struct request *request)
{
    const struct strategy_set *drafters = &sched->settings.strategies->drafters;
    const struct sequence *sequence = &request->sequences[0];

    for (uint32_t i = 0; i < drafters->len; i++) {
        const struct strategy *plugin = &drafters->items[i];

        if (request->drafters[i].state)
            STRATEGY_DO(plugin,
                        plugin->drafter.end(request->drafters[i].state, sequence->tokens.ids,
                                            sequence_n_known(sequence)));
    }
}

void drafting_cut(struct request *request, uint32_t n_tokens)
{
    for (uint32_t i = 0; i < MAX_DRAFTERS; i++)
        request->drafters[i].n_unchanged = MIN(request->drafters[i].n_unchanged, n_tokens);
}

/* The row of its last token of all would be of no use. */
static uint32_t room_for_drafts(const struct sched *sched, const struct sequence *sequence)
{
    uint32_t n_left = sequence->request->params.max_tokens - sequence_n_output(sequence);

    if (sequence->request->search || n_left == 0)
        return 0;
    return MIN(n_left - 1, MIN(sched->settings.policy.draft_tokens, MAX_DRAFT_TOKENS));
}

/* Cuts it where no pick could equal it, and keeps it if it is worth more than the entry's. */
static void offer(const struct sched *sched, struct plan_entry *entry, struct draft *draft)
{
    const struct request *request = entry->sequence->request;
    struct steering *steering = entry->sequence->steering;
    uint32_t len = 0;

    for (; len < draft->len && draft->tokens[len] < sched->settings.n_vocab &&
           !tokens_contain(&request->ending, draft->tokens[len]);
         len++)
        draft->scores[len] = draft->scores[len] > 0 ? MIN(draft->scores[len], 1) : 0;

    draft->len =
        steering ? constraint_try(sched, request, &steering->constraint, draft->tokens, len) : len;

    if (entry->draft.len == 0 ||
        control_worth(&sched->control, draft) > control_worth(&sched->control, &entry->draft))
        entry->draft = *draft;
}

static void clear_draft(struct draft *draft, uint32_t source)
{
    *draft = (struct draft){.source = source};
    for (uint32_t i = 0; i < MAX_DRAFT_TOKENS; i++)
        draft->scores[i] = 1;
}

static void ask_grammar(const struct sched *sched, struct plan_entry *entry)
{
    const struct sequence *sequence = entry->sequence;
    uint32_t room = room_for_drafts(sched, sequence);
    struct draft draft;

    if (!sequence->steering || room == 0)
        return;

    clear_draft(&draft, MAX_DRAFTERS);
    draft.len =
        constraint_forced(sequence->request, &sequence->steering->constraint, draft.tokens, room);
    offer(sched, entry, &draft);
}

static uint32_t write_questions(struct sched *sched, uint32_t source)
{
    struct plan *plan = sched->plan;
    uint32_t n = 0;

    for (uint32_t i = 0; i < plan->batch.n_sequences; i++) {
        const struct sequence *sequence = plan->entries[i].sequence;
        struct drafter_state *drafter = &sequence->request->drafters[source];
        struct question *question = &sched->questions[n];
        uint32_t room = room_for_drafts(sched, sequence);

        if (!drafter->state || room == 0 ||
            control_worth(&sched->control, &plan->entries[i].draft) >= GOOD_WORTH)
            continue;

        clear_draft(&question->draft, source);
        question->entry = &plan->entries[i];
        question->abi = (struct tenon_draft){
            .size = TENON_DRAFT_SIZE,
            .n_tokens = sequence_n_known(sequence),
            .state = drafter->state,
            .tokens = sequence->tokens.ids,
            .n_unchanged = drafter->n_unchanged,
            .max_proposed = room,
            .proposed = question->draft.tokens,
            .scores = question->draft.scores,
        };
        drafter->n_unchanged = sequence_n_known(sequence);
        sched->asked[n++] = &question->abi;
    }
    return n;
}

static void ask_drafter(struct sched *sched, uint32_t source)
{
    const struct strategy *plugin = &sched->settings.strategies->drafters.items[source];
    struct spending *spending = &sched->plan->spending[source];
    struct tenon_error err = ERROR_INIT;
    uint32_t n = write_questions(sched, source);

    if (n == 0)
        return;

    uint64_t start_ns = sched_stopwatch_ns(sched);
    int status = STRATEGY_CALL(plugin, &err, drafter.propose(plugin->self, sched->asked, n, &err));

    spending->was_asked = true;
    spending->drafting_ns = sched_stopwatch_ns(sched) - start_ns;
    sched->stats.drafts[source].drafting_ns += spending->drafting_ns;

    if (status != TENON_OK && !sched->drafter_failed[source])
        log_warning("the %s drafter failed, and its drafts are left out while it does: %s",
                    plugin->name, err.message);
    sched->drafter_failed[source] |= status != TENON_OK;

    for (struct question *question = sched->questions;
         status == TENON_OK && question < sched->questions + n; question++) {
        question->draft.len =
            MIN(question->abi.n_proposed, room_for_drafts(sched, question->entry->sequence));
        offer(sched, question->entry, &question->draft);
    }
}

/* A draft takes only pages that are spare: nobody is preempted for a guess. */
static uint32_t book_rows(struct sched *sched, struct sequence *sequence, uint32_t n_rows)
{
    uint32_t n_known = sequence_n_known(sequence);

    while (kv_pages_needed(&sched->pool, n_known + n_rows) >
           sequence->n_pages + sequence->n_booked) {
        if (pages_spare(sched) == 0)
            return (sequence->n_pages + sequence->n_booked) * sched->pool.page_tokens - n_known;
        pages_book(sched, sequence, 1);
    }
    return n_rows;
}

static void give_rows(struct sched *sched, bool with_prefill)
{
    struct plan *plan = sched->plan;
    uint32_t n_streams = plan->batch.n_sequences;
    uint32_t max_rows = (sched->limits.max_wanted_rows - n_streams) / (with_prefill ? 2 : 1);
    uint32_t n_drafts = 0;

    for (uint32_t i = 0; i < n_streams; i++) {
        struct draft *draft = &plan->entries[i].draft;

        draft->n_rows = draft->len;
        if (draft->len > 0)
            sched->drafts[n_drafts++] = draft;
    }

    if (sched->settings.policy.draft_control)
        control_choose(&sched->control, sched->drafts, n_drafts, n_streams, with_prefill, max_rows);

    for (struct plan_entry *entry = plan->entries; entry < plan->entries + n_streams; entry++) {
        uint32_t n = book_rows(sched, entry->sequence, MIN(entry->draft.n_rows, max_rows));

        if (sched_has_tails(sched))
            n = loans_promise_drafts(sched, entry->sequence, n, with_prefill);

        entry->draft.n_rows = n;
        max_rows -= n;
        plan_add_rows(plan, entry, n, n);
        plan->spending[entry->draft.source].n_rows += n;
        plan->load.n_draft_rows += n;
        plan->load.prefill_work += pace_work(&sched->pace, entry->abi.position + 1, n);
    }
}

void drafting_plan(struct sched *sched, bool with_prefill)
{
    struct plan *plan = sched->plan;
    uint32_t n_streams = plan->batch.n_sequences;
    const struct strategies *strategies = sched->settings.strategies;
    bool controlled = sched->settings.policy.draft_control;

    if (n_streams == 0 || n_streams == sched->limits.max_wanted_rows ||
        strategies->drafters.len + strategies->grammars.len == 0)
        return;
    if (with_prefill ? pace_budget(&sched->pace, n_streams) == 0
                     : controlled && control_wants_plain_step(&sched->control, n_streams))
        return;

    for (uint32_t i = 0; i < n_streams; i++)
        ask_grammar(sched, &plan->entries[i]);

    for (uint32_t source = 0; source < sched->settings.strategies->drafters.len; source++) {
        if (!controlled || !control_is_suspended(&sched->control, source))
            ask_drafter(sched, source);
    }
    give_rows(sched, with_prefill);
}

void drafting_observe(struct sched *sched, const struct plan_entry *entry, const float *const *taps,
                      uint32_t first_row)
{
    const struct strategy_set *drafters = &sched->settings.strategies->drafters;
    const struct sequence *sequence = entry->sequence;
    uint32_t position = entry->abi.position;

    for (uint32_t i = 0; sequence->n_computed > position && i < drafters->len; i++) {
        const struct strategy *plugin = &drafters->items[i];
        struct tenon_state *state = sequence->request->drafters[i].state;
        const float *own[MAX_TAPS];
        struct tenon_hidden hidden = {
            .size = TENON_HIDDEN_SIZE,
            .position = position,
            .n_rows = sequence->n_computed - position,
            .width = sched->settings.hidden_width,
            .tokens = sequence->tokens.ids + position,
            .taps = own,
        };

        for (uint32_t tap = 0; tap < plugin->n_taps; tap++)
            own[tap] = taps[plugin->first_tap + tap] + (size_t)first_row * hidden.width;
        if (state && plugin->n_taps > 0)
            STRATEGY_DO(plugin, plugin->drafter.observe(state, &hidden));
    }
}

void drafting_settle(struct sched *sched, const struct plan_entry *entry)
{
    const struct draft *draft = &entry->draft;
    struct draft_stats *stats = &sched->stats.drafts[draft->source];

    control_learn_draft(&sched->control, draft);
    sched->plan->spending[draft->source].n_kept += MIN(draft->n_right, draft->n_rows);

    for (uint32_t depth = 0; depth < draft->n_rows; depth++) {
        stats->n_verified[depth]++;
        stats->n_accepted[depth] += depth < draft->n_right;
    }
}
