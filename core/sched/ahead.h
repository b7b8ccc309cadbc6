/* ahead.h: planning a decode step before the one before it has ended, from the device's own picks.
 *
 * A device runs batches and page copies in order. So the row of a request that ends meanwhile
 * writes only where nothing counts yet, and its pick is dropped at the commit.
 */
#ifndef SCHED_AHEAD_H
#define SCHED_AHEAD_H

#include "sched/state.h"

/* Fills sched->ahead, if a plan that is made with all known would be no different. */
void ahead_fill(struct sched *sched);

#endif
