/* sched.h: which tokens each step computes. It does no I/O and reads no clock.
 *
 * A sequence is tokens known and tokens computed. Each step spends one budget of rows on closing
 * those gaps, which covers prefill, chunking, decode and recomputing after a preemption alike.
 */
#ifndef SCHED_SCHED_H
#define SCHED_SCHED_H

#include "sched/message.h"
#include "text/vocabulary.h"

#include <tenon/backend.h>

struct sched;

struct sched_settings {
    const struct tenon_limits *limits; /* with one cache group, that has room for a whole context */
    uint32_t page_tokens;
    uint32_t n_vocab;
    const struct vocabulary *vocabulary; /* must outlive the scheduler */
    struct output_sink sink;             /* must not call back into it */
};

struct sched_counts {
    uint32_t n_waiting;
    uint32_t n_running;
    uint32_t n_free_pages;
    uint64_t n_preemptions;
};

int sched_new(const struct sched_settings *settings, struct sched **out, struct tenon_error *err);
void sched_free(struct sched *sched);

/* Neither may be called between a plan and its commit. sched_take() takes what the submit holds.
 * One that it cannot run ends at once, with an error output. Cancelling an unknown attempt does
 * nothing. */
void sched_take(struct sched *sched, struct submit *submit);
void sched_cancel(struct sched *sched, uint64_t attempt);

/* The next batch, or NULL if there is nothing to do. Follow it with one of the two below. */
const struct tenon_batch *sched_plan(struct sched *sched);

/* logits is [wanted rows, n_vocab]. */
void sched_commit(struct sched *sched, const float *logits);

/* The batch could not be computed: its sequences end with that error. */
void sched_abort(struct sched *sched, const struct tenon_error *err);

struct sched_counts sched_counts(const struct sched *sched);

#endif
