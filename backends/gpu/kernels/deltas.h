/* deltas.h: what adapters add to a product. Each row has blocks of its own, so any mix is exact. */
#ifndef GPU_KERNELS_DELTAS_H
#define GPU_KERNELS_DELTAS_H

#include "lanes.h"

#include <tenon/lora.h>

enum { DELTA_THREADS = 256, DELTA_CHANNELS = 2048 };

struct delta_args {
    linear_args linear;
    const adapter *adapters;
};

struct Reduced {
    float of[TENON_MAX_RANK];
};

/* A group for each rank. */
DEVICE void project_down(const delta &delta, const uint16_t *x, float scale, uint32_t n_columns)
{
    for (uint32_t rank = group_index(); rank < delta.rank; rank += group_count()) {
        const float *down = delta.down + (size_t)rank * n_columns;
        float sum = 0;

        for (uint32_t column = lane_index(); column < n_columns; column += LANES)
            sum = fmaf(widen(x[column]), down[column], sum);

        sum = reduce_lanes(sum, Sum());
        if (lane_index() == 0)
            shared<Reduced>().of[rank] = sum * scale;
    }
}

/* A block for each row (x), range of channels (y) and part (z). */
KERNEL(DELTA_THREADS) find_deltas(ARGUMENT(delta_args) args)
{
    const linear_part &part = args.linear.parts[blockIdx.z];
    uint32_t row = blockIdx.x;
    uint32_t first = blockIdx.y * DELTA_CHANNELS;
    uint32_t end = least<uint32_t>(first + DELTA_CHANNELS, part.weight.n_channels);

    if (row >= count_rows(args.linear.rows) || !part.deltas.data)
        return;

    uint32_t slot = row_in_batch(args.linear.rows, row).adapter_slot;
    if (slot == 0)
        return;

    const adapter &adapter = args.adapters[slot - 1];
    uint32_t n_columns = part.weight.n_columns;
    const uint16_t *x = args.linear.x.halves + (size_t)row * padded(n_columns, SPAN_COLUMNS);
    float *out = row_of(part.deltas, row);

    for (uint32_t channel = first + threadIdx.x; channel < end; channel += DELTA_THREADS)
        out[channel] = 0;

    for (uint32_t i = adapter.first_deltas[part.site - 1]; i < adapter.first_deltas[part.site];
         i++) {
        const delta &delta = adapter.deltas[i];
        uint32_t from = most(first, delta.first_column);
        uint32_t to = least(end, delta.first_column + delta.width);

        if (from >= to)
            continue;

        __syncthreads();
        project_down(delta, x, args.linear.x.scales[row], n_columns);
        __syncthreads();

        for (uint32_t channel = from + threadIdx.x; channel < to; channel += DELTA_THREADS) {
            const float *up = delta.up + (channel - delta.first_column);
            float sum = 0;

            for (uint32_t rank = 0; rank < delta.rank; rank++)
                sum = fmaf(shared<Reduced>().of[rank], up[(size_t)rank * delta.width], sum);
            out[channel] = delta.scale * sum;
        }
    }
}

void launch_deltas(gpu_stream *stream, const linear_args *args, const adapter *adapters,
                   uint32_t max_rows)
{
    delta_args both = {*args, adapters};
    dim3 grid(max_rows, 1, args->n_parts);

    for (uint32_t i = 0; i < args->n_parts; i++)
        grid.y = most(grid.y, count_of(args->parts[i].weight.n_channels, DELTA_CHANNELS));
    LAUNCH(find_deltas, grid, DELTA_THREADS, stream, both);
}

#endif
