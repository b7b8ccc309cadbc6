/* advance.h: what a wanted row of logits does to its sequence. Every token is picked here. */
#ifndef SCHED_ADVANCE_H
#define SCHED_ADVANCE_H

#include "sched/state.h"

/* Uses the row at next_wanted. Returns false if the request has ended, and so is gone. */
bool advance(struct sched *sched, struct sequence *sequence, const float *logits);

/* What may not be picked at that position of the output. */
const struct tokens *advance_banned(const struct request *request, uint32_t position);

/* How a token at that position ends its choice, if it does. `stops` is fed its text. */
enum finish advance_finish(const struct sched *sched, const struct request *request,
                           struct stop_matcher *stops, uint32_t position, uint32_t id);

/* Ends the request for a row that cannot be used. Returns false. */
bool advance_fail_row(struct sched *sched, struct request *request);

#endif
