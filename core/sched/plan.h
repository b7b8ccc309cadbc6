/* plan.h: one step's batch, filled a sequence at a time under the step's budgets. */
#ifndef SCHED_PLAN_H
#define SCHED_PLAN_H

#include "sched/sequence.h"

#include <tenon/backend.h>

struct plan_entry {
    struct tenon_sequence abi;
    const uint32_t *pages; /* the one cache group's table, which abi.pages points to */
    struct sequence *sequence;
};

struct plan {
    struct tenon_batch batch;
    struct plan_entry *entries; /* [batch.n_sequences] */
    uint32_t n_wanted;

    uint32_t max_rows;
    uint32_t max_wanted;
    uint32_t *tokens;
    const struct tenon_sequence **sequences;
};

/* False when memory runs out. Clear it either way. */
bool plan_init(struct plan *plan, const struct tenon_limits *limits);
void plan_clear(struct plan *plan);

void plan_reset(struct plan *plan);

/* Adds as many of the sequence's uncomputed tokens as the budgets have room for, which may be none.
 */
void plan_add(struct plan *plan, struct sequence *sequence);

#endif
