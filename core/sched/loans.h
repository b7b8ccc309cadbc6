/* loans.h: what one step borrows of the tail pools, beyond its sequences' seats.
 *
 * A chunk borrows the window pages that it crosses. A slot is lent for each row whose state may be
 * needed later: a draft's, and the last before a page boundary at which a snapshot is wanted. Rows
 * that find nothing to borrow are cut, and snapshots are left out.
 */
#ifndef SCHED_LOANS_H
#define SCHED_LOANS_H

#include "sched/state.h"

/* Before a plan is made. */
void loans_begin(struct sched *sched);

/* Each promises what up to n_rows more rows need, and returns for how many it could. */
uint32_t loans_promise_rows(struct sched *sched, const struct sequence *sequence, uint32_t start,
                            uint32_t n_rows);
uint32_t loans_promise_drafts(struct sched *sched, const struct sequence *sequence, uint32_t n_rows,
                              bool with_prefill);

/* Gives a plan whose rows are settled its window pages and slots. `before` is in flight, or NULL.
 */
void loans_take(struct sched *sched, struct plan *plan, const struct plan *before);

/* The plan ends: frees the slots that no sequence has claimed. */
void loans_return(struct sched *sched, struct plan *plan);

#endif
