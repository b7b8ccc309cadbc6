/* spread.h: the mean and the quantiles of any number of durations, in a fixed amount of memory. */
#ifndef REPLAY_SPREAD_H
#define REPLAY_SPREAD_H

#include <stdint.h>

/* Each doubling is cut into 2^SPREAD_BITS buckets, so a quantile is within 0.05%. */
enum { SPREAD_BITS = 10, SPREAD_BUCKETS = (64 - SPREAD_BITS + 1) << SPREAD_BITS };

/* A zeroed one is empty. */
struct spread {
    uint64_t count;
    double sum_ns;
    uint64_t buckets[SPREAD_BUCKETS];
};

void spread_add(struct spread *spread, uint64_t ns);

/* Each is 0 for an empty one. A quantile is the least value with that share at or below it. */
double spread_mean_ms(const struct spread *spread);
double spread_quantile_ms(const struct spread *spread, uint32_t percent);

#endif
