#include "replay/spread.h"

#include "base/clock.h"

void spread_add(struct spread *spread, uint64_t ns)
{
    unsigned shift = 63 - SPREAD_BITS - (unsigned)__builtin_clzll(ns | 1U << SPREAD_BITS);

    spread->buckets[((uint64_t)shift << SPREAD_BITS) + (ns >> shift)]++;
    spread->count++;
    spread->sum_ns += (double)ns;
}

double spread_mean_ms(const struct spread *spread)
{
    return spread->count > 0 ? spread->sum_ns / (double)spread->count / (double)NS_PER_MS : 0;
}

double spread_quantile_ms(const struct spread *spread, uint32_t percent)
{
    uint64_t rank = (spread->count * percent + 99) / 100;
    uint64_t bucket = 0;

    for (uint64_t n_within = spread->buckets[0]; n_within < rank;)
        n_within += spread->buckets[++bucket];

    uint64_t shift = bucket >> SPREAD_BITS ? (bucket >> SPREAD_BITS) - 1 : 0;
    uint64_t lowest = (bucket - (shift << SPREAD_BITS)) << shift;
    uint64_t middle = lowest + (UINT64_C(1) << shift) / 2;

    return (double)middle / (double)NS_PER_MS;
}
