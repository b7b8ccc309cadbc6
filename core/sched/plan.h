/* plan.h: one step's batch, from the sequences that are running. */
#ifndef SCHED_PLAN_H
#define SCHED_PLAN_H

#include "sched/state.h"

/* False when memory runs out. Clear it either way. */
bool plan_init(struct plan *plan, const struct sched *sched);
void plan_clear(struct plan *plan);

void plan_fill(struct sched *sched);
void plan_reset(struct sched *sched, struct plan *plan);

/* The place for a sequence's entry, which counts once plan_keep_entry() has found rows in it. */
struct plan_entry *plan_open_entry(struct plan *plan, struct sequence *sequence);
void plan_add_rows(struct plan *plan, struct plan_entry *entry, uint32_t n_rows, uint32_t n_wanted);
bool plan_keep_entry(struct plan *plan, struct plan_entry *entry);

#endif
