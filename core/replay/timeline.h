/* timeline.h: a run's sums by slice of time. Slices double in length as it goes on, so that their
 * number stays the same. */
#ifndef REPLAY_TIMELINE_H
#define REPLAY_TIMELINE_H

#include <stddef.h>
#include <stdint.h>

enum { MAX_SLICES = 256 };

enum sum {
    SUM_ARRIVALS,
    SUM_INPUT_TOKENS,
    SUM_REJECTIONS,
    SUM_COMPLETIONS,
    SUM_WITHIN_TARGETS,
    SUM_COMPLETED_INPUT_TOKENS,
    SUM_COMPLETED_OUTPUT_TOKENS,
    SUM_PREFILLED_TOKENS, /* of the prompts that have been computed, cached or not */
    SUM_CACHED_TOKENS,
    SUM_FIRST_TOKENS,
    SUM_TTFT_NS,
    SUM_LATER_TOKENS,
    SUM_ITL_NS,

    /* Worker-nanoseconds, by enum pool_kind. */
    SUM_ACTIVE_PREFILL_NS,
    SUM_ACTIVE_DECODE_NS,
    SUM_BILLED_PREFILL_NS,
    SUM_BILLED_DECODE_NS,
    N_SUMS,
};

struct sums {
    double of[N_SUMS];
};

/* A zeroed one is empty. */
struct timeline {
    unsigned n_doublings;
    struct sums slices[MAX_SLICES];
};

uint64_t timeline_slice_ns(const struct timeline *timeline);

/* The sums of the slice that has that time. Valid until the next call. */
double *timeline_at(struct timeline *timeline, uint64_t now_ns);

/* Adds `weight` for each nanosecond between the two times. */
void timeline_add_span(struct timeline *timeline, enum sum sum, uint64_t from_ns, uint64_t to_ns,
                       double weight);

struct sums timeline_total(const struct timeline *timeline);

/* The one sum over the other, or 0. */
static inline double sums_ratio(const struct sums *sums, enum sum over, enum sum under)
{
    return sums->of[under] > 0 ? sums->of[over] / sums->of[under] : 0;
}

#endif
