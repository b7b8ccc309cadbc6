#include "sched/offload.h"

#include "sched/state.h"

#include <stdlib.h>
#include <string.h>

bool offload_init(struct offload *offload, const struct sched *sched)
{
    size_t n_rows = sched->limits.max_wanted_rows;
    size_t n_vocab = sched->settings.n_vocab;
    size_t table_len = kv_pages_needed(&sched->pool, sched->limits.max_context);
    size_t n_tables = (size_t)sched->limits.max_sequences * (sched->tails.window ? 2 : 1);

    *offload = (struct offload){
        .picks = calloc(n_rows, sizeof *offload->picks),
        .list = calloc(n_rows, sizeof *offload->list),
        .masks = calloc(n_rows * TENON_MASK_WORDS(n_vocab), sizeof *offload->masks),
        .biased = calloc(n_vocab, sizeof *offload->biased),
        .biases = calloc(n_vocab, sizeof *offload->biases),
        .tables = calloc(n_tables * table_len, sizeof *offload->tables),
    };

    for (size_t i = 0; offload->picks && offload->list && i < n_rows; i++)
        offload->list[i] = &offload->picks[i];
    return offload->picks && offload->list && offload->masks && offload->biased &&
           offload->biases && offload->tables;
}

void offload_clear(struct offload *offload)
{
    free(offload->picks);
    free(offload->list);
    free(offload->masks);
    free(offload->biased);
    free(offload->biases);
    free(offload->tables);
}

/* Each row's edits must be known now, and so cannot depend on the rows before it. */
static bool needs_rows(const struct sched *sched, const struct plan_entry *entry)
{
    const struct sequence *sequence = entry->sequence;
    uint32_t needs = sequence->steering ? sequence->steering->needs : 0;

    return sequence->request->search || sched->settings.sink.dump || (needs & TENON_NEEDS_LOGITS) ||
           ((needs & TENON_NEEDS_LOGPROB) && entry->draft.n_rows > 0);
}

/* Leaves the pick asking for the row if a plugin fails or no token is left, which the commit will
 * find again and report, or if the batch has too many biases. */
static void ask_draw(struct sched *sched, struct offload *offload, const struct sequence *sequence,
                     uint32_t position, struct tenon_pick *pick)
{
    const struct request *request = sequence->request;
    struct edit *edit = &sched->edit;
    size_t n_words = TENON_MASK_WORDS(edit->n_vocab);

    if (steering_edit(sched, request, sequence->steering, position, NULL, &sched->error) !=
            TENON_OK ||
        edit->n_biases > edit->n_vocab - offload->n_biases || edit_bans_all(edit))
        return;

    *pick = pick_describe(&request->params.sampling, position);
    if (sequence_needs_scores(sequence)) {
        pick->work |= TENON_PICK_SCORE;
        pick->n_top = request->params.n_top_logprobs;
    }

    if (edit->has_mask)
        pick->allowed = memcpy(offload->masks + (size_t)(pick - offload->picks) * n_words,
                               edit->allowed, n_words * sizeof *edit->allowed);

    pick->n_biases = edit->n_biases;
    pick->biased = memcpy(offload->biased + offload->n_biases, edit->biased,
                          edit->n_biases * sizeof *edit->biased);
    pick->biases = memcpy(offload->biases + offload->n_biases, edit->biases,
                          edit->n_biases * sizeof *edit->biases);
    offload->n_biases += edit->n_biases;
}

/* The steering tries each draft on, to give the edits for the row after it. */
static void ask_draws(struct sched *sched, struct offload *offload, const struct plan_entry *entry,
                      uint32_t position, struct tenon_pick *picks)
{
    struct steering *steering = entry->sequence->steering;
    struct ruling ruling;
    uint32_t n_tried = 0;

    ask_draw(sched, offload, entry->sequence, position, &picks[0]);

    while (n_tried < entry->draft.n_rows &&
           (!steering ||
            steering_accept(sched, entry->sequence->request, steering, entry->draft.tokens[n_tried],
                            0, &ruling, &sched->error) == TENON_OK)) {
        n_tried++;
        ask_draw(sched, offload, entry->sequence, position + n_tried, &picks[n_tried]);
    }

    if (steering)
        steering_wind_back(steering, n_tried);
}

static void ask_entry(struct sched *sched, struct offload *offload, const struct plan_entry *entry,
                      struct tenon_pick *picks)
{
    const struct sequence *sequence = entry->sequence;
    const struct request *request = sequence->request;
    uint32_t n_wanted = entry->abi.n_wanted;
    uint32_t next =
        entry->abi.position + entry->abi.n_rows - n_wanted + 1; /* the token it is for */
    uint32_t i = 0;

    for (uint32_t row = 0; row < n_wanted; row++)
        picks[row] = (struct tenon_pick){.size = TENON_PICK_SIZE, .work = TENON_PICK_ROW};

    for (; i < n_wanted && next < request->n_prompt; i++, next++) {
        picks[i].work = TENON_PICK_SCORE;
        picks[i].token = sequence->tokens.ids[next];
        picks[i].n_top = request->params.n_top_logprobs;
    }

    if (i < n_wanted && !needs_rows(sched, entry))
        ask_draws(sched, offload, entry, next - request->n_prompt, picks + i);
}

/* Returns the end of the copy. */
static uint32_t *copy_table(const uint32_t **table, size_t len, uint32_t *copy)
{
    *table = memcpy(copy, *table, len * sizeof *copy);
    return copy + len;
}

void offload_plan(struct sched *sched, struct plan *plan)
{
    struct offload *offload = &plan->offload;
    struct tenon_pick *picks = offload->picks;
    uint32_t *table = offload->tables;

    if (!picks)
        return;

    offload->n_biases = 0;
    plan->batch.picks = offload->list;

    for (uint32_t i = 0; i < plan->batch.n_sequences; i++) {
        struct plan_entry *entry = &plan->entries[i];

        table = copy_table(&entry->pages[0], entry->sequence->n_pages, table);
        if (sched->tails.window)
            table = copy_table(&entry->pages[1], entry->sequence->tail.end, table);

        ask_entry(sched, offload, entry, picks);
        picks += entry->abi.n_wanted;
    }
}
