/* survey.h: what a router or a planner wants to know of a scheduler. None of it changes anything.
 */
#ifndef SCHED_SURVEY_H
#define SCHED_SURVEY_H

#include "sched/sched.h"

/* Sums over sequences. A prefill's length is its prompt's, and a decode's its context's. */
struct survey_sums {
    uint32_t n_sequences;
    uint64_t n_tokens;    /* to compute */
    uint64_t n_kv_tokens; /* before those */
    double lengths;
    double squared_lengths;
};

struct survey {
    struct survey_sums prefill; /* in the batch that is in flight */
    struct survey_sums decode;
    struct survey_sums queued_prefill; /* all that it leaves to do */
    struct survey_sums queued_decode;
};

struct survey survey_work(const struct sched *sched);

/* How many of a submit's tokens it would find in the prefix cache. */
uint32_t survey_cached_tokens(const struct sched *sched, const struct submit *submit);

#endif
