/* beam.h: beam search, with each beam an ordinary sequence.
 *
 * A beam that has had its row is idle until the others have had theirs. Then the best continuations
 * go on: a beam's first one in place, and any other in a beam that lost, which finds the full pages
 * that they share in the cache and computes the rest.
 */
#ifndef SCHED_BEAM_H
#define SCHED_BEAM_H

#include "sched/advance.h"

/* NULL when memory runs out. */
struct beam_search *beam_search_new(const struct params *params);
void beam_search_free(struct beam_search *search);

/* Uses a beam's row. If the search has then ended, it has emitted the choices, the best first, and
 * sets *progress. */
int beam_search_advance(struct sched *sched, struct sequence *sequence, const float *logits,
                        enum progress *progress, struct tenon_error *err);

#endif
