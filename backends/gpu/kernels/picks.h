/* picks.h: the arithmetic of tenon/picks.h, with a block for each row. Nothing is sorted, and every
 * sum is of integers, so the order of the atomics does not matter. */
#ifndef GPU_KERNELS_PICKS_H
#define GPU_KERNELS_PICKS_H

#include "lanes.h"

enum { DIGIT_BITS = 11, N_BINS = 1 << DIGIT_BITS };

struct Tally {
    unsigned long long amounts[N_BINS];
    uint32_t counts[N_BINS];
};

/* The item in which a running sum reaches a target, and how much of the target was left for it. */
struct Crossing {
    uint64_t left;
    uint32_t index;
};

struct Leaders {
    uint64_t ranks[TENON_MAX_TOP];
    uint32_t count;
};

DEVICE float exp_of_pick(float x)
{
    if (!(x > -80))
        return 0;

    float k = rintf(x * 1.44269504F);
    float r = x - k * 0x1.63p-1F - k * -2.12194440e-4F;
    float series = r * (1.0F / 720) + 1.0F / 120;

    series = series * r + 1.0F / 24;
    series = series * r + 1.0F / 6;
    series = series * r + 0.5F;
    series = series * r + 1;
    series = series * r + 1;
    return series * __uint_as_float((uint32_t)((int)k + 127) << 23);
}

/* Higher is better, no two are equal, and a NaN is above all. */
DEVICE uint64_t rank_of(float logit, uint32_t id)
{
    uint32_t bits = isnan(logit) ? 0x7fffffff : __float_as_uint(logit + 0.0F);

    return (uint64_t)(bits >> 31 ? ~bits : bits | 0x80000000) << 32 | ~id;
}

/* Calls visit(id, logit) for this thread's share of a row, with several loads in flight. */
template <class Visit> DEVICE void each_logit(const float *logits, uint32_t width, Visit visit)
{
    for (uint32_t first = threadIdx.x; first < width; first += 4 * blockDim.x) {
        float loaded[4];

        UNROLL
        for (uint32_t k = 0; k < 4; k++)
            loaded[k] = logits[least(first + k * blockDim.x, width - 1)];

        UNROLL
        for (uint32_t k = 0; k < 4; k++) {
            if (first + k * blockDim.x < width)
                visit(first + k * blockDim.x, loaded[k]);
        }
    }
}

/* The token that ranks first, or TENON_NO_TOKEN if the row has no pick. */
DEVICE uint32_t find_best(const float *logits, uint32_t width)
{
    uint64_t best = 0;

    each_logit(logits, width, [&](uint32_t id, float x) { best = most(best, rank_of(x, id)); });

    uint32_t id = ~(uint32_t)reduce_block(best, Most());
    return isfinite(logits[id]) ? id : TENON_NO_TOKEN;
}

/* The target is from 1 to the sum of amount(i), for i below n. */
template <class Amount> DEVICE Crossing find_crossing(uint32_t n, uint64_t target, Amount amount)
{
    PerGroup<uint64_t> &totals = shared<PerGroup<uint64_t>>();
    uint32_t first = threadIdx.x * count_of(n, blockDim.x);
    uint32_t end = least(first + count_of(n, blockDim.x), n);
    uint64_t own = 0;

    __syncthreads();
    for (uint32_t i = first; i < end; i++)
        own += amount(i);

    uint64_t running = own;

    for (uint32_t distance = 1; distance < LANES; distance *= 2) {
        uint64_t earlier = shuffle(running, (lane_index() - distance) % LANES);

        running += lane_index() >= distance ? earlier : 0;
    }
    if (lane_index() == LANES - 1)
        totals.of[group_index()] = running;
    __syncthreads();

    running -= own;
    for (uint32_t group = 0; group < group_index(); group++)
        running += totals.of[group];

    for (uint32_t i = first; i < end && running < target; i++) {
        if (running + amount(i) >= target)
            shared<Crossing>() = {target - running, i};
        running += amount(i);
    }
    __syncthreads();
    return shared<Crossing>();
}

/* The lowest rank to keep, so that the best tokens' amounts just reach the target. Each round
 * settles one digit of that rank, until one token is left with those digits. */
template <class Amount>
DEVICE uint64_t rank_reaching(const float *logits, uint32_t width, uint64_t target, Amount amount)
{
    Tally &tally = shared<Tally>();
    uint64_t prefix = 0;
    uint64_t settled = 0;

    for (uint32_t shift = 64 - DIGIT_BITS;; shift -= least<uint32_t>(shift, DIGIT_BITS)) {
        __syncthreads();
        for (uint32_t i = threadIdx.x; i < N_BINS; i += blockDim.x)
            tally.amounts[i] = tally.counts[i] = 0;
        __syncthreads();

        each_logit(logits, width, [&](uint32_t id, float x) {
            uint64_t rank = rank_of(x, id);
            uint32_t bin = ~rank >> shift & (N_BINS - 1);
            unsigned long long own = (rank & settled) == prefix ? amount(id, x) : 0;

            if (own > 0) {
                atomicAdd(&tally.amounts[bin], own);
                atomicAdd(&tally.counts[bin], 1U);
            }
        });

        Crossing found =
            find_crossing(N_BINS, target, [&](uint32_t i) { return tally.amounts[i]; });

        target = found.left;
        prefix |= (uint64_t)(N_BINS - 1 - found.index) << shift;
        settled = ~(uint64_t)0 << shift;
        if (tally.counts[found.index] == 1)
            return prefix;
    }
}

template <class Amount> DEVICE uint64_t sum_row(const float *logits, uint32_t width, Amount amount)
{
    uint64_t sum = 0;

    each_logit(logits, width, [&](uint32_t id, float x) { sum += amount(id, x); });
    return reduce_block(sum, Sum());
}

/* The weights of the tokens that are still kept, and 0 for the others. */
struct Kept {
    float max;
    float scale;
    uint64_t lowest_rank;
    uint32_t lowest_weight;

    DEVICE uint32_t operator()(uint32_t id, float logit) const
    {
        if (rank_of(logit, id) < lowest_rank)
            return 0;

        uint32_t weight = (uint32_t)(exp_of_pick((logit - max) * scale) * 0x1p30F);
        return weight >= lowest_weight ? weight : 0;
    }
};

/* First finds the run of tokens that the number falls in, with a run for each group. */
DEVICE uint32_t walk(const float *logits, uint32_t width, const Kept &kept, uint64_t random)
{
    Tally &tally = shared<Tally>();
    uint32_t run = count_of(width, group_count());
    uint32_t end = least((group_index() + 1) * run, width);
    uint64_t own = 0;

    for (uint32_t id = group_index() * run + lane_index(); id < end; id += LANES)
        own += kept(id, logits[id]);

    uint64_t total = reduce_block(own, Sum());

    own = reduce_lanes(own, Sum());
    if (lane_index() == 0)
        tally.amounts[group_index()] = own;

    Crossing found = find_crossing(group_count(), random % total + 1,
                                   [&](uint32_t i) { return tally.amounts[i]; });
    uint32_t first = found.index * run;

    found = find_crossing(least(run, width - first), found.left,
                          [&](uint32_t i) { return kept(first + i, logits[first + i]); });
    return first + found.index;
}

DEVICE uint32_t draw(const batch_pick &pick, const float *logits, uint32_t width)
{
    uint32_t best = find_best(logits, width);

    if (best == TENON_NO_TOKEN || pick.scale == 0 || pick.top_k == 1)
        return best;

    Kept kept = {logits[best], pick.scale, 0, 0};
    auto one_if_kept = [&](uint32_t id, float x) { return kept(id, x) > 0 ? 1U : 0U; };

    if (pick.top_k > 0 && pick.top_k < sum_row(logits, width, one_if_kept))
        kept.lowest_rank = rank_reaching(logits, width, pick.top_k, one_if_kept);

    if (pick.top_p < 1) {
        double share = ceil((double)pick.top_p * (double)sum_row(logits, width, kept));
        uint64_t lowest = rank_reaching(logits, width, (uint64_t)most(share, 1.0), kept);

        kept.lowest_rank = most(kept.lowest_rank, lowest);
    }

    kept.lowest_weight = pick.min_weight;
    return walk(logits, width, kept, pick.random);
}

/* The row itself, with no copy, if there is nothing to change. */
DEVICE const float *edit(const batch_pick &pick, const float *logits, float *edited, uint32_t width)
{
    auto is_allowed = [&](uint32_t id) {
        return !pick.allowed || (pick.allowed[id / 32] >> id % 32 & 1);
    };

    if (!pick.allowed && pick.n_biases == 0)
        return logits;

    each_logit(logits, width,
               [&](uint32_t id, float x) { edited[id] = is_allowed(id) ? x : -INFINITY; });
    __syncthreads();

    for (uint32_t i = threadIdx.x; i < pick.n_biases; i += blockDim.x) {
        if (is_allowed(pick.biased[i]))
            edited[pick.biased[i]] += pick.biases[i];
    }
    __syncthreads();
    return edited;
}

DEVICE void find_top(const float *logits, uint32_t width, uint32_t n_top, batch_picked &out)
{
    Leaders &leaders = shared<Leaders>();

    if (threadIdx.x == 0)
        leaders.count = 0;

    uint64_t lowest = rank_reaching(logits, width, n_top, [](uint32_t, float) { return 1U; });

    each_logit(logits, width, [&](uint32_t id, float x) {
        if (rank_of(x, id) >= lowest)
            leaders.ranks[atomicAdd(&leaders.count, 1U)] = rank_of(x, id);
    });
    __syncthreads();

    if (threadIdx.x < n_top) {
        uint32_t id = ~(uint32_t)leaders.ranks[threadIdx.x];
        uint32_t place = 0;

        for (uint32_t i = 0; i < n_top; i++)
            place += leaders.ranks[i] > leaders.ranks[threadIdx.x];
        out.top[place] = id;
        out.top_logits[place] = logits[id];
    }
}

/* Returns the token, unless the row cannot be scored. */
DEVICE uint32_t score(const float *logits, uint32_t width, uint32_t token, uint32_t n_top,
                      batch_picked &out)
{
    uint32_t best = find_best(logits, width);

    if (best == TENON_NO_TOKEN)
        return best;

    float max = logits[best];
    uint64_t total = sum_row(logits, width, [&](uint32_t, float x) {
        return (uint64_t)(exp_of_pick(x - max) * 0x1p40F);
    });

    if (threadIdx.x == 0) {
        out.logit = logits[token];
        out.max = max;
        out.total = total;
    }
    if (threadIdx.x >= width && threadIdx.x < n_top) {
        out.top[threadIdx.x] = TENON_NO_TOKEN;
        out.top_logits[threadIdx.x] = -INFINITY;
    }

    if (n_top > 0)
        find_top(logits, width, least(n_top, width), out);
    return token;
}

KERNEL(MAX_THREADS) pick_rows(ARGUMENT(pick_args) args)
{
    const batch_pick &pick = args.batch->picks[blockIdx.x];
    size_t offset = (size_t)blockIdx.x * args.width;
    const float *logits = args.logits + offset;
    batch_picked &out = args.picked[blockIdx.x];
    bool draws = pick.work & TENON_PICK_DRAW;
    uint32_t token = pick.token;

    if (draws)
        token = draw(pick, edit(pick, logits, args.edited + offset, args.width), args.width);
    if (threadIdx.x == 0)
        args.drawn[blockIdx.x] = draws && token != TENON_NO_TOKEN ? token : 0;

    if ((pick.work & TENON_PICK_SCORE) && token != TENON_NO_TOKEN)
        token = score(logits, args.width, token, pick.n_top, out);
    if (threadIdx.x == 0)
        out.token = token;
}

void launch_picks(gpu_stream *stream, const pick_args *args, uint32_t n_rows)
{
    LAUNCH(pick_rows, dim3(n_rows), threads_for(args->width), stream, *args);
}

#endif
