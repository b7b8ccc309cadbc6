/* advance.h: what a wanted row does to its sequence. Every token is picked here, and plain decode
 * is the verifying of no drafts. */
#ifndef SCHED_ADVANCE_H
#define SCHED_ADVANCE_H

#include "sched/state.h"

/* A wanted row: its logits, or else what the device made of them. */
struct wanted_row {
    const float *logits;
    const struct tenon_pick *pick;
    const struct tenon_picked *picked;
};

enum progress {
    PROGRESS_ENDED, /* the request has, and so is gone */
    PROGRESS_DONE,  /* its further rows are of no use */
    PROGRESS_MORE,
};

/* Uses the row at next_wanted, and notes in the draft whether that was right. */
enum progress advance(struct sched *sched, struct sequence *sequence, struct draft *draft,
                      const struct wanted_row *row);

/* How that token would end the sequence, if it came next. `stops` is fed its text. */
enum finish advance_finish(const struct sched *sched, const struct sequence *sequence,
                           struct stop_matcher *stops, uint32_t id);

/* The error for a row that gave no pick once the sequence's edits were made to `raw`. It is
 * TENON_EINVAL if the request's own bans are the cause. */
int advance_no_pick(struct sched *sched, const struct sequence *sequence, uint32_t position,
                    const float *raw, struct tenon_error *err);

#endif
