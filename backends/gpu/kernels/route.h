/* route.h: a row's choice of experts, by one group of lanes. */
#ifndef GPU_KERNELS_ROUTE_H
#define GPU_KERNELS_ROUTE_H

#include "lanes.h"

/* Higher is better, no two are equal, none is 0, and a NaN is below all. */
DEVICE uint64_t rank_of_expert(float score, uint32_t expert)
{
    uint32_t bits = isnan(score) ? ~0U : __float_as_uint(score + 0.0F);

    return (uint64_t)(bits >> 31 ? ~bits : bits | 0x80000000) << 32 | ~expert;
}

/* The best of the ranks that are below `limit`. */
DEVICE uint64_t next_rank(const float *scores, uint32_t n_experts, uint64_t limit)
{
    uint64_t best = 0;

    for (uint32_t i = lane_index(); i < n_experts; i += LANES) {
        uint64_t rank = rank_of_expert(scores[i], i);

        best = rank < limit ? most(best, rank) : best;
    }
    return reduce_lanes(best, Most());
}

/* The block is one group. It ends in a barrier, as the row may go on to be encoded. */
DEVICE void route(const row_args &args, const float *scores, float *out)
{
    uint32_t n_chosen = args.width / 2;
    uint64_t rank = ~0ULL;
    float top = 0;

    for (uint32_t i = 0; i < n_chosen; i++) {
        rank = next_rank(scores, args.run, rank);
        top = i == 0 ? scores[~(uint32_t)rank] : top;
        if (i % LANES == lane_index())
            out[i] = (float)~(uint32_t)rank;
    }

    uint64_t lowest = args.variant ? rank : 0;
    float total = 0;

    for (uint32_t i = lane_index(); i < args.run; i += LANES)
        total += rank_of_expert(scores[i], i) >= lowest ? expf(scores[i] - top) : 0;
    total = reduce_lanes(total, Sum());

    for (uint32_t i = lane_index(); i < n_chosen; i += LANES)
        out[n_chosen + i] = expf(scores[(uint32_t)out[i]] - top) / total;
    __syncthreads();
}

#endif
