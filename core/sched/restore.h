/* restore.h: a sequence's pages to the store when it is preempted, and back when it is admitted. */
#ifndef SCHED_RESTORE_H
#define SCHED_RESTORE_H

#include "sched/state.h"

/* Swaps its pages out if that is cheaper than computing them again. Returns the tokens saved. */
uint32_t restore_save(struct sched *sched, struct sequence *sequence);

/* Asks the store for what the cache in memory did not have, if the store has it. */
void restore_begin(struct sched *sched, struct sequence *sequence);
void restore_finish(struct sched *sched, struct sequence *sequence, uint32_t n_pages);

/* Drops what it has in the store, or on its way from there. */
void restore_forget(struct sched *sched, struct sequence *sequence);

/* The part of restore_begin() that reads the disk tier. Call it again for one that awaits a load.
 */
void restore_load(struct sched *sched, struct sequence *sequence);

#endif
