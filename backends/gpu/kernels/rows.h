/* rows.h: ops that give each row a block. Any of them can go on to encode its result for a product,
 * which is how norms and gated activations are fused. */
#ifndef GPU_KERNELS_ROWS_H
#define GPU_KERNELS_ROWS_H

#include "rope.h"
#include "route.h"
#include "share.h"

/* Writes out[i] = value(i). Four values are loaded before any is stored, to overlap the waits. */
template <class Value> DEVICE void fill_row(float *out, uint32_t width, Value value)
{
    for (uint32_t first = threadIdx.x; first < width; first += 4 * blockDim.x) {
        float values[4];

        UNROLL
        for (uint32_t k = 0; k < 4; k++)
            values[k] = first + k * blockDim.x < width ? value(first + k * blockDim.x) : 0;

        UNROLL
        for (uint32_t k = 0; k < 4; k++) {
            if (first + k * blockDim.x < width)
                out[first + k * blockDim.x] = values[k];
        }
    }
}

template <class S> DEVICE void embed_row(const row_args &args, uint32_t index, float *out)
{
    const uint8_t *tile = tile_of(args.table, S::format(), index / TILE_CHANNELS);
    float scale = args.table.scales ? args.table.scales[index] : 1;

    for (uint32_t column = threadIdx.x; column < args.width; column += blockDim.x) {
        uint32_t wanted = column % SPAN_COLUMNS / UNIT_COLUMNS * 2 + index % TILE_CHANNELS / 8;
        S share;

        share.load(tile, column / SPAN_COLUMNS, index % 8 * 4 + column % UNIT_COLUMNS / 8);

        /* Registers can be indexed only by constants. */
        UNROLL
        for (uint32_t piece = 0; piece < SPAN_PIECES; piece++) {
            if (piece == wanted)
                out[column] = args.scale * (scale * share.weight(piece, column % 8));
        }
    }
}

DEVICE void embed(const row_args &args, uint32_t row, float *out)
{
    const batch_row &place = row_in_batch(args.rows, row);
    uint32_t index = args.variant == TENON_EMBED_BY_TOKEN ? place.token : place.position;

    if (index >= TENON_PICKED_TOKEN)
        index = args.drawn[index - TENON_PICKED_TOKEN];
    if (index >= args.table.n_channels)
        index = 0;

    WITH_SHARE(args.table.type, embed_row<S>(args, index, out));
}

/* One run of a norm, by the threads from `first` on in steps of `step`, which `total` adds over. */
template <class Total>
DEVICE void normalize(const row_args &args, const float *x, float *out, uint32_t first,
                      uint32_t step, Total total)
{
    float mean = 0;
    float power = 0;

    if (args.variant == TENON_NORM_LAYER) {
        for (uint32_t i = first; i < args.run; i += step)
            mean += x[i];
        mean = total(mean) / (float)args.run;
    }

    for (uint32_t i = first; i < args.run; i += step)
        power = fmaf(x[i] - mean, x[i] - mean, power);
    power = total(power) / (args.variant == TENON_NORM_L2 ? 1 : (float)args.run);

    float factor = 1 / sqrtf(power + args.epsilon);

    for (uint32_t i = first; i < args.run; i += step) {
        float n = (x[i] - mean) * factor;

        if (args.weight)
            n *= args.scale + args.weight[i];
        out[i] = args.bias ? n + args.bias[i] : n;
    }
}

DEVICE void norm(const row_args &args, const float *x, float *out)
{
    if (args.run == args.width) {
        normalize(args, x, out, threadIdx.x, blockDim.x,
                  [](float part) { return reduce_block(part, Sum()); });
        return;
    }

    for (uint32_t i = group_index() * args.run; i < args.width; i += group_count() * args.run)
        normalize(args, x + i, out + i, lane_index(), LANES,
                  [](float part) { return reduce_lanes(part, Sum()); });
    __syncthreads();
}

DEVICE void angles(const row_args &args, uint32_t row, float *out)
{
    float position = (float)row_in_batch(args.rows, row).position;

    for (uint32_t pair = threadIdx.x; pair < args.width / 2; pair += blockDim.x) {
        float sine;
        float cosine;

        sincosf(position * args.weight[pair], &sine, &cosine);
        out[2 * pair] = args.scale * cosine;
        out[2 * pair + 1] = args.scale * sine;
    }
}

DEVICE float activate(uint32_t activation, float x)
{
    switch (activation) {
    case TENON_ACT_SILU:
        return x / (1 + expf(-x));
    case TENON_ACT_GELU_TANH: /* (1 + tanh(y)) / 2 is the sigmoid of 2y */
        return x / (1 + expf(-1.5957691216F * (x + 0.044715F * x * x * x)));
    case TENON_ACT_SIGMOID:
        return 1 / (1 + expf(-x));
    case TENON_ACT_RELU:
        return x < 0 ? 0 : x;
    default:
        return x;
    }
}

/* Each thread reads back only what it wrote, unless a barrier has come between. */
DEVICE void encode(const encoded &to, uint32_t row, const float *x, uint32_t width)
{
    uint32_t stride = padded(width, SPAN_COLUMNS);
    uint16_t *halves = to.halves + (size_t)row * stride;
    float largest = 0;

    for (uint32_t i = threadIdx.x; i < width; i += blockDim.x)
        largest = fmaxf(largest, fabsf(x[i]));

    float scale = scale_for_halves(reduce_block(largest, Most()));
    float inverse = 1 / scale;

    for (uint32_t i = threadIdx.x; i < stride; i += blockDim.x)
        halves[i] = i < width ? narrow(x[i] * inverse) : 0;
    if (threadIdx.x == 0)
        to.scales[row] = scale;
}

template <uint32_t OP> KERNEL(MAX_THREADS) each_row(ARGUMENT(row_args) args)
{
    uint32_t row = blockIdx.x;

    if (row >= count_rows(args.rows))
        return;

    bool picks = OP == ROW_COPY && args.variant == TENON_ROWS_ALL;
    const float *a = args.a.data ? row_of(args.a, picks ? index_in_batch(args.rows, row) : row) : 0;
    const float *b = args.b.data ? row_of(args.b, row) : nullptr;
    float *out = row_of(args.out, row);

    if (OP == ROW_EMBED)
        embed(args, row, out);
    if (OP == ROW_NORM)
        norm(args, a, out);
    if (OP == ROW_ANGLES)
        angles(args, row, out);
    if (OP == ROW_ROUTE)
        route(args, a, out);
    if (OP == ROW_COPY)
        fill_row(out, args.width, [&](uint32_t i) { return a[i]; });
    if (OP == ROW_ADD)
        fill_row(out, args.width, [&](uint32_t i) { return a[i] + args.scale * b[i]; });

    if (OP == ROW_ACT)
        fill_row(out, args.width, [&](uint32_t i) {
            return activate(args.variant, a[i]) * (b ? b[args.run == 1 ? 0 : i] : 1);
        });

    if (OP == ROW_ROPE)
        fill_row(out, args.width, [&](uint32_t i) {
            uint32_t column = i % args.rope.head_width;

            return rotated(args.rope, index_in_batch(args.rows, row), a + i - column, column);
        });

    if (args.encoded.halves)
        encode(args.encoded, row, out, args.width);
}

void launch_rows(gpu_stream *stream, const row_args *args, uint32_t max_rows)
{
    static decltype(&each_row<ROW_COPY>) const kernels[] = {
        each_row<ROW_COPY>,   each_row<ROW_EMBED>, each_row<ROW_NORM>,
        each_row<ROW_ANGLES>, each_row<ROW_ROPE>,  each_row<ROW_ACT>,
        each_row<ROW_ADD>,    each_row<ROW_ROUTE>, each_row<ROW_ENCODE>,
    };

    static_assert(2 * MAX_ROUTED_EXPERTS <= 4 * LANES, "a route's block must be one group");

    LAUNCH(kernels[args->op], dim3(max_rows), threads_for(args->width), stream, *args);
}

#endif
