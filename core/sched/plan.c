#include "sched/plan.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

bool plan_init(struct plan *plan, const struct tenon_limits *limits)
{
    *plan = (struct plan){.max_rows = limits->max_rows, .max_wanted = limits->max_wanted_rows};

    plan->entries = calloc(limits->max_sequences, sizeof *plan->entries);
    plan->sequences = calloc(limits->max_sequences, sizeof *plan->sequences);
    plan->tokens = calloc(limits->max_rows, sizeof *plan->tokens);
    plan->batch = (struct tenon_batch){
        .size = TENON_BATCH_SIZE,
        .tokens = plan->tokens,
        .sequences = plan->sequences,
    };
    return plan->entries && plan->sequences && plan->tokens;
}

void plan_clear(struct plan *plan)
{
    free(plan->entries);
    free(plan->sequences);
    free(plan->tokens);
    *plan = (struct plan){0};
}

void plan_reset(struct plan *plan)
{
    plan->batch.n_rows = 0;
    plan->batch.n_sequences = 0;
    plan->n_wanted = 0;
}

void plan_add(struct plan *plan, struct sequence *sequence)
{
    struct tenon_batch *batch = &plan->batch;
    uint32_t start = sequence->n_computed;
    uint32_t end = sequence_n_known(sequence);

    /* Every row from next_wanted on is wanted, and each of those costs a vocabulary of floats. */
    ASSERT(start <= sequence->next_wanted);
    end = MIN(end, start + (plan->max_rows - batch->n_rows));
    end = MIN(end, sequence->next_wanted + (plan->max_wanted - plan->n_wanted));
    if (end == start)
        return;

    struct plan_entry *entry = &plan->entries[batch->n_sequences];
    entry->sequence = sequence;
    entry->pages = sequence->table.pages;
    entry->abi = (struct tenon_sequence){
        .size = TENON_SEQUENCE_SIZE,
        .n_rows = end - start,
        .n_wanted = end - MIN(end, sequence->next_wanted),
        .position = start,
        .pages = &entry->pages,
    };

    memcpy(plan->tokens + batch->n_rows, sequence->request.tokens.ids + start,
           entry->abi.n_rows * sizeof *plan->tokens);
    plan->sequences[batch->n_sequences++] = &entry->abi;
    batch->n_rows += entry->abi.n_rows;
    plan->n_wanted += entry->abi.n_wanted;
}
