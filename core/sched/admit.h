/* admit.h: which sequences hold pages and run slots, and who gives them up when there are too few.
 */
#ifndef SCHED_ADMIT_H
#define SCHED_ADMIT_H

#include "sched/state.h"

/* Afterwards every running sequence that is not idle has pages, or a booking, for all of its
 * tokens, unless its tail has just been lost. */
void admit_all(struct sched *sched);

/* Puts a sequence in the queue or takes it out, after it has become idle or stopped being so. */
void admit_requeue(struct sched *sched, struct sequence *sequence);

/* Sends every sequence that has pages back to the queue, with nothing computed. */
void admit_start_over(struct sched *sched);

/* Takes away its slot, its pages and whatever it has in the store. */
void admit_release(struct sched *sched, struct sequence *sequence);

#endif
