/* plan.h: one step's batch, from the sequences that are running. */
#ifndef SCHED_PLAN_H
#define SCHED_PLAN_H

#include "sched/state.h"

/* False when memory runs out. Clear it either way. */
bool plan_init(struct plan *plan, const struct tenon_limits *limits);
void plan_clear(struct plan *plan);

void plan_fill(struct sched *sched);
void plan_reset(struct plan *plan);

#endif
