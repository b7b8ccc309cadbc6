/* experts.h: a mixture of experts. The device sorts the jobs by expert and cuts them into bands, so
 * the host never learns a route, and the launches fit in a graph. The products are linear.h's own.
 *
 * Integer atomics decide where a job lies, which may differ from run to run. That changes no bit,
 * as no row of a product depends on another.
 */
#ifndef GPU_KERNELS_EXPERTS_H
#define GPU_KERNELS_EXPERTS_H

#include "linear.h"
#include "rows.h"

enum { SORT_THREADS = 256, MIX_THREADS = 128 };

struct sort_args {
    experts_args experts;
    uint32_t band_rows;
    uint32_t max_bands;
};

struct Census {
    uint32_t of[MAX_SORTED_EXPERTS]; /* an expert's number of jobs, and later its first row */
    uint32_t n_rows;
    uint32_t n_bands;
};

DEVICE uint32_t count_jobs(const experts_args &args)
{
    return count_rows(args.rows) * args.n_chosen;
}

DEVICE uint32_t expert_of(const experts_args &args, uint32_t job)
{
    return (uint32_t)row_of(args.route, job / args.n_chosen)[job % args.n_chosen];
}

/* Claims rows and bands for an expert's jobs. Returns the first of those rows. */
DEVICE uint32_t claim_bands(const sort_args &sort, uint32_t expert, uint32_t n_jobs)
{
    Census &census = shared<Census>();
    uint32_t n_bands = count_of(n_jobs, sort.band_rows);
    uint32_t first = atomicAdd(&census.n_rows, n_jobs);
    band *bands = sort.experts.bands + atomicAdd(&census.n_bands, n_bands);

    for (uint32_t i = 0; i < n_bands; i++)
        bands[i] = {first + i * sort.band_rows, first + n_jobs, expert};
    return first;
}

/* One block. The bands that are left over have no rows. */
KERNEL(SORT_THREADS) sort_jobs(ARGUMENT(sort_args) sort)
{
    const experts_args &args = sort.experts;
    Census &census = shared<Census>();
    uint32_t n_jobs = count_jobs(args);

    for (uint32_t expert = threadIdx.x; expert < args.n_experts; expert += blockDim.x)
        census.of[expert] = 0;
    if (threadIdx.x == 0)
        census.n_rows = census.n_bands = 0;
    __syncthreads();

    for (uint32_t job = threadIdx.x; job < n_jobs; job += blockDim.x)
        args.places[job] = atomicAdd(&census.of[expert_of(args, job)], 1U);
    __syncthreads();

    for (uint32_t expert = threadIdx.x; expert < args.n_experts; expert += blockDim.x) {
        if (census.of[expert] > 0)
            census.of[expert] = claim_bands(sort, expert, census.of[expert]);
    }
    __syncthreads();

    for (uint32_t job = threadIdx.x; job < n_jobs; job += blockDim.x)
        args.places[job] += census.of[expert_of(args, job)];
    for (uint32_t i = census.n_bands + threadIdx.x; i < sort.max_bands; i += blockDim.x)
        args.bands[i] = {0, 0, 0};
}

/* A block for each job. */
KERNEL(MAX_THREADS) gather_jobs(ARGUMENT(experts_args) args)
{
    uint32_t job = blockIdx.x;

    if (job < count_jobs(args))
        encode(args.sorted, args.places[job], row_of(args.x, job / args.n_chosen),
               args.gate.n_columns);
}

/* A block for each sorted row. */
KERNEL(MAX_THREADS) gate_jobs(ARGUMENT(experts_args) args)
{
    uint32_t row = blockIdx.x;

    if (row >= count_jobs(args))
        return;

    float *gated = row_of(args.gated, row);
    const float *raised = row_of(args.raised, row);

    fill_row(gated, args.gate.n_channels,
             [&](uint32_t i) { return activate(args.activation, gated[i]) * raised[i]; });
    encode(args.inner, row, gated, args.gate.n_channels);
}

/* A thread for each row (x) and column, which adds the results in the route's order. */
KERNEL(MIX_THREADS) mix_jobs(ARGUMENT(experts_args) args)
{
    uint32_t row = blockIdx.x;

    if (row >= count_rows(args.rows))
        return;

    const float *weights = row_of(args.route, row) + args.n_chosen;
    const uint32_t *places = args.places + row * args.n_chosen;

    for (uint32_t column = blockIdx.y * MIX_THREADS + threadIdx.x; column < args.down.n_channels;
         column += gridDim.y * MIX_THREADS) {
        float sum = 0;

        for (uint32_t i = 0; i < args.n_chosen; i++)
            sum = fmaf(weights[i], row_of(args.results, places[i])[column], sum);
        row_of(args.out, row)[column] = sum;
    }
}

/* Products of x with each weight, in one launch for as long as their types agree. */
static void multiply_jobs(gpu_stream *stream, const sort_args &sort, encoded x,
                          const matrix *weights, const floats *outs, uint32_t n_weights)
{
    linear_args args = {};

    args.x = x;
    args.bands = sort.experts.bands;

    for (uint32_t i = 0; i < n_weights; i++) {
        args.parts[args.n_parts].weight = weights[i];
        args.parts[args.n_parts++].out = outs[i];

        if (i + 1 == n_weights || weights[i + 1].type != weights[i].type) {
            launch_bands(stream, args, sort.band_rows, sort.max_bands);
            args.n_parts = 0;
        }
    }
}

void launch_experts(gpu_stream *stream, const experts_args *args, uint32_t max_rows)
{
    constexpr uint32_t MAX_MIX_BLOCKS = 64;

    /* Routes are uneven, so a band is sized for twice an expert's mean share. */
    uint32_t n_jobs = max_rows * args->n_chosen;
    uint32_t band_rows = band_rows_for(least(max_rows, count_of(2 * n_jobs, args->n_experts)));
    sort_args sort = {*args, band_rows, experts_max_bands(n_jobs, args->n_experts, band_rows)};
    const matrix weights[] = {args->gate, args->up};
    const floats outs[] = {args->gated, args->raised};
    dim3 columns(max_rows, least(count_of(args->down.n_channels, MIX_THREADS), MAX_MIX_BLOCKS));

    LAUNCH(sort_jobs, dim3(1), SORT_THREADS, stream, sort);
    LAUNCH(gather_jobs, dim3(n_jobs), threads_for(args->gate.n_columns), stream, *args);
    multiply_jobs(stream, sort, args->sorted, weights, outs, 2);
    LAUNCH(gate_jobs, dim3(n_jobs), threads_for(args->gate.n_channels), stream, *args);
    multiply_jobs(stream, sort, args->inner, &args->down, &args->results, 1);
    LAUNCH(mix_jobs, columns, MIX_THREADS, stream, *args);
}

#endif
