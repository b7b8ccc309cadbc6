/* linear.h: matrix products. Weights go from memory to registers as they are, become F16 there, and
 * are the left side of mma(); so a batch is padded only to 8 rows.
 *
 * The columns are cut into N_SLICES by the matrix's width alone. Each slice is summed from zero,
 * unit by unit, and the slices are added in order. Few rows need more threads than there are tiles,
 * so each slice gets a group of its own. For many rows one group takes them in turn. The bits are
 * the same.
 */
#ifndef GPU_KERNELS_LINEAR_H
#define GPU_KERNELS_LINEAR_H

#include "share.h"

enum {
    LINEAR_THREADS = N_SLICES * LANES,
    SPAN_VECTORS = SPAN_COLUMNS / 8,

    /* A block of linear_tiles() is 4 x 2 groups, each with 2 tiles of channels and some of rows. */
    WIDE_TILES = 2,
    WIDE_GROUPS = 4,
    N_STAGES = 3,
};

ANYWHERE uint32_t count_blocks(const linear_part &part, uint32_t block_tiles)
{
    return count_of(part.weight.n_channels, block_tiles * TILE_CHANNELS);
}

/* Turns an index among all the parts' blocks into one within its part. */
DEVICE const linear_part &find_part(const linear_args &args, uint32_t &block, uint32_t block_tiles)
{
    uint32_t part = 0;

    /* With one index at the end, the arguments can be read where they lie. */
    UNROLL
    for (uint32_t i = 0; i < MAX_PARTS - 1; i++) {
        uint32_t n_blocks = count_blocks(args.parts[i], block_tiles);
        bool is_past = part == i && block >= n_blocks;

        block -= is_past ? n_blocks : 0;
        part += is_past;
    }
    return args.parts[part];
}

/* A tile past the end repeats the last, and its sums are dropped. */
DEVICE const uint8_t *tile_or_last(const matrix &weight, uint32_t tile)
{
    return tile_of(weight, least(tile, count_of(weight.n_channels, TILE_CHANNELS) - 1));
}

struct Place {
    uint32_t row;
    uint32_t channel;
};

/* Calls visit(sum, row, channel) for each of N sums. A place past the end is moved onto the edge,
 * so that no load needs a branch. */
template <int N, class Locate, class Visit>
DEVICE void each_sum(float (&sums)[N], Place end, Locate locate, Visit visit)
{
    UNROLL
    for (uint32_t k = 0; k < N; k++) {
        Place place = locate(k);

        visit(sums[k], least(place.row, end.row - 1), least(place.channel, end.channel - 1));
    }
}

/* Turns a thread's sums into results. All loads come before any store, or each would wait for the
 * store before it. */
template <int N, class Locate>
DEVICE void finish(const linear_args &args, const linear_part &part, uint32_t n_rows,
                   float (&sums)[N], Locate locate)
{
    const Place end = {n_rows, part.weight.n_channels};

    if (part.weight.scales)
        each_sum(sums, end, locate, [&](float &sum, uint32_t, uint32_t channel) {
            sum *= part.weight.scales[channel];
        });
    each_sum(sums, end, locate,
             [&](float &sum, uint32_t row, uint32_t) { sum *= args.x.scales[row]; });

    if (part.bias)
        each_sum(sums, end, locate,
                 [&](float &sum, uint32_t, uint32_t channel) { sum += part.bias[channel]; });

    if (part.deltas.data)
        each_sum(sums, end, locate, [&](float &sum, uint32_t row, uint32_t channel) {
            if (row_in_batch(args.rows, row).adapter_slot != 0)
                sum += row_of(part.deltas, row)[channel];
        });

    if (part.residual.data)
        each_sum(sums, end, locate, [&](float &sum, uint32_t row, uint32_t channel) {
            sum = row_of(part.residual, row)[channel] + part.scale * sum;
        });

    UNROLL
    for (uint32_t k = 0; k < N; k++) {
        Place place = locate(k);

        if (place.row < end.row && place.channel < end.channel)
            row_of(part.out, place.row)[place.channel] = sums[k];
    }
}

/* Of the lane's sum k, in a group's [tile][row tile][4]. */
template <int ROW_TILES> DEVICE Place place_in_tiles(uint32_t k)
{
    return {k / 4 % ROW_TILES * TILE_ROWS + lane_index() % 4 * 2 + k % 2,
            k / 4 / ROW_TILES * TILE_CHANNELS + k % 4 / 2 * 8 + lane_index() / 4};
}

/* Adds one span. x(unit, row tile) gives the lane's activations. */
template <class S, int TILES, int ROW_TILES, class X>
DEVICE void multiply_span(float (&sums)[TILES][ROW_TILES][4], const S (&shares)[TILES], X x)
{
    UNROLL
    for (uint32_t unit = 0; unit < 2; unit++) {
        UNROLL
        for (uint32_t term = 0; term < S::N_TERMS; term++) {
            uint4 upper[TILES];
            uint4 lower[TILES];

            UNROLL
            for (uint32_t i = 0; i < TILES; i++) {
                upper[i] = shares[i].halves(2 * unit, term);
                lower[i] = shares[i].halves(2 * unit + 1, term);
            }

            mma<TILES>(sums, upper, lower, [&](uint32_t j) { return x(unit, j); });
        }
    }
}

/* [slice][row][channel], padded so that a group's stores meet no bank twice. */
template <int TILES, int ROW_TILES> struct SliceSums {
    float of[N_SLICES][ROW_TILES * TILE_ROWS][TILES * TILE_CHANNELS + 4];
};

/* Memory is slow to answer, so DEPTH spans are asked for before the first is used. */
template <class S, int TILES, int ROW_TILES, int DEPTH>
DEVICE void sum_slice(float (&sums)[TILES][ROW_TILES][4], const linear_args &args,
                      const matrix &weight, uint32_t first_tile, uint32_t first_row,
                      uint32_t n_rows)
{
    uint32_t n_spans = count_spans(weight);
    uint32_t first = group_index() * count_of(n_spans, N_SLICES);
    uint32_t end = least(first + count_of(n_spans, N_SLICES), n_spans);
    const uint4 *x[ROW_TILES];
    S shares[DEPTH][TILES];

    UNROLL
    for (uint32_t j = 0; j < ROW_TILES; j++) {
        size_t row = least(first_row + j * TILE_ROWS + lane_index() / 4, n_rows - 1);

        x[j] = (const uint4 *)args.x.halves + row * n_spans * SPAN_VECTORS + lane_index() % 4;
    }

    for (; first < end; first += DEPTH) {
        UNROLL
        for (uint32_t k = 0; k < DEPTH * TILES; k++)
            shares[k / TILES][k % TILES].load(tile_or_last(weight, first_tile + k % TILES),
                                              least(first + k / TILES, end - 1), lane_index());

        UNROLL
        for (uint32_t k = 0; k < DEPTH; k++) {
            if (first + k < end)
                multiply_span(sums, shares[k], [&](uint32_t unit, uint32_t j) {
                    return x[j][(first + k) * SPAN_VECTORS + unit * 4];
                });
        }
    }
}

template <int TILES, int ROW_TILES>
DEVICE void add_slices(const linear_args &args, const linear_part &part, uint32_t n_rows,
                       Place first)
{
    constexpr uint32_t CHANNELS = TILES * TILE_CHANNELS;
    constexpr uint32_t N = (ROW_TILES * TILE_ROWS * CHANNELS + LINEAR_THREADS - 1) / LINEAR_THREADS;

    const auto &slices = shared<SliceSums<TILES, ROW_TILES>>();
    auto row = [](uint32_t k) { return (k * LINEAR_THREADS + threadIdx.x) / CHANNELS; };
    uint32_t channel = threadIdx.x % CHANNELS;
    float totals[N] = {};

    UNROLL
    for (uint32_t k = 0; k < N * N_SLICES; k++)
        totals[k / N_SLICES] += slices.of[k % N_SLICES][row(k / N_SLICES)][channel];

    finish(args, part, n_rows, totals, [&](uint32_t k) {
        return Place{first.row + row(k), first.channel + channel};
    });
}

/* For few rows. Neighbouring blocks share weights, and find them in the cache. */
template <class S, int TILES, int ROW_TILES>
KERNEL(LINEAR_THREADS)
linear_slices(ARGUMENT(linear_args) args)
{
    constexpr uint32_t CHANNELS = TILES * TILE_CHANNELS;
    constexpr uint32_t ROWS = ROW_TILES * TILE_ROWS;
    constexpr int DEPTH = TILES > 1 ? 1 : S::N_VECTORS <= 2 ? 4 : 8 / S::N_VECTORS;

    uint32_t n_rows = count_rows(args.rows);
    uint32_t n_bands = ROWS == FEW_ROWS ? 1 : SOME_ROWS / ROWS;
    uint32_t first_row = blockIdx.x % n_bands * ROWS;
    uint32_t block = blockIdx.x / n_bands;
    const linear_part &part = find_part(args, block, TILES);
    auto &slices = shared<SliceSums<TILES, ROW_TILES>>();
    float sums[TILES][ROW_TILES][4] = {};

    if (first_row >= n_rows)
        return;

    sum_slice<S, TILES, ROW_TILES, DEPTH>(sums, args, part.weight, block * TILES, first_row,
                                          n_rows);

    UNROLL
    for (uint32_t k = 0; k < TILES * ROW_TILES * 4; k++) {
        Place place = place_in_tiles<ROW_TILES>(k);

        slices.of[group_index()][place.row][place.channel] =
            sums[k / 4 / ROW_TILES][k / 4 % ROW_TILES][k % 4];
    }
    __syncthreads();

    if (threadIdx.x < ROWS * CHANNELS)
        add_slices<TILES, ROW_TILES>(args, part, n_rows, {first_row, block * CHANNELS});
}

/* Spans of a block's activations, on their way in. A group reads 512 bytes in a row. */
template <int ROWS> struct Stages {
    uint4 of[N_STAGES][2][ROWS * 4];
};

template <int ROWS>
DEVICE void begin_stage(const linear_args &args, uint32_t first_row, uint32_t n_rows, uint32_t span,
                        uint32_t n_spans)
{
    UNROLL
    for (uint32_t i = 0; span < n_spans && i < ROWS * 4; i += LINEAR_THREADS) {
        uint32_t k = i + threadIdx.x;
        size_t row = least(first_row + k / 4, n_rows - 1);
        const uint4 *x = (const uint4 *)args.x.halves + (row * n_spans + span) * SPAN_VECTORS;

        copy_begin(&shared<Stages<ROWS>>().of[span % N_STAGES][0][k], x + k % 4);
        copy_begin(&shared<Stages<ROWS>>().of[span % N_STAGES][1][k], x + 4 + k % 4);
    }
    copy_end_group();
}

template <int ROW_TILES>
DEVICE void add_slice(float (&totals)[WIDE_TILES * ROW_TILES * 4],
                      float (&sums)[WIDE_TILES][ROW_TILES][4])
{
    UNROLL
    for (uint32_t k = 0; k < WIDE_TILES * ROW_TILES * 4; k++) {
        float &sum = sums[k / 4 / ROW_TILES][k / 4 % ROW_TILES][k % 4];

        totals[k] += sum;
        sum = 0;
    }
}

/* For many rows: x counts bands of rows, so that blocks which run together share weights. */
template <class S, int ROW_TILES> KERNEL(LINEAR_THREADS) linear_tiles(ARGUMENT(linear_args) args)
{
    constexpr int ROWS = 2 * ROW_TILES * TILE_ROWS;

    uint32_t n_rows = count_rows(args.rows);
    uint32_t first_row = blockIdx.x * ROWS;
    uint32_t block = blockIdx.z * gridDim.y + blockIdx.y;
    uint32_t n_blocks = 0;

    for (uint32_t i = 0; i < args.n_parts; i++)
        n_blocks += count_blocks(args.parts[i], WIDE_GROUPS * WIDE_TILES);
    if (first_row >= n_rows || block >= n_blocks)
        return;

    const linear_part &part = find_part(args, block, WIDE_GROUPS * WIDE_TILES);
    uint32_t n_spans = count_spans(part.weight);
    uint32_t tile = (block * WIDE_GROUPS + group_index() % WIDE_GROUPS) * WIDE_TILES;
    uint32_t row = group_index() / WIDE_GROUPS * ROW_TILES * TILE_ROWS;
    bool has_work = tile * TILE_CHANNELS < part.weight.n_channels && first_row + row < n_rows;
    const uint8_t *tiles[] = {tile_or_last(part.weight, tile), tile_or_last(part.weight, tile + 1)};
    float totals[WIDE_TILES * ROW_TILES * 4] = {};
    float sums[WIDE_TILES][ROW_TILES][4] = {};
    S next[WIDE_TILES];

    for (uint32_t span = 0; span < N_STAGES - 1; span++)
        begin_stage<ROWS>(args, first_row, n_rows, span, n_spans);
    next[0].load(tiles[0], 0, lane_index());
    next[1].load(tiles[1], 0, lane_index());

    for (uint32_t span = 0, left = count_of(n_spans, N_SLICES); span < n_spans; span++) {
        const auto &stage = shared<Stages<ROWS>>().of[span % N_STAGES];
        S shares[WIDE_TILES] = {next[0], next[1]};

        copy_wait<N_STAGES - 2>();
        __syncthreads();
        begin_stage<ROWS>(args, first_row, n_rows, span + N_STAGES - 1, n_spans);
        if (!has_work)
            continue;

        /* F32 is too large to hold twice, so its next span is asked for afterwards. */
        auto load_next = [&] {
            next[0].load(tiles[0], least(span + 1, n_spans - 1), lane_index());
            next[1].load(tiles[1], least(span + 1, n_spans - 1), lane_index());
        };

        if (S::N_TERMS == 1)
            load_next();
        multiply_span(sums, shares, [&](uint32_t unit, uint32_t j) {
            return stage[unit][(row + j * TILE_ROWS) * 4 + lane_index()];
        });
        if (S::N_TERMS > 1)
            load_next();

        if (--left == 0 || span + 1 == n_spans) {
            add_slice(totals, sums);
            left = count_of(n_spans, N_SLICES);
        }
    }

    if (has_work)
        finish(args, part, n_rows, totals, [&](uint32_t k) {
            Place place = place_in_tiles<ROW_TILES>(k);

            return Place{first_row + row + place.row, tile * TILE_CHANNELS + place.channel};
        });
}

template <class S, int ROW_TILES>
void launch_tiles(gpu_stream *stream, const linear_args &args, uint32_t max_rows, uint32_t n_blocks)
{
    constexpr uint32_t MAX_GRID_Y = 65535;

    dim3 grid(count_of(max_rows, 2 * ROW_TILES * TILE_ROWS), least(n_blocks, MAX_GRID_Y),
              count_of(n_blocks, MAX_GRID_Y));

    LAUNCH((linear_tiles<S, ROW_TILES>), grid, LINEAR_THREADS, stream, args);
}

template <class S> void launch_share(gpu_stream *stream, const linear_args &args, uint32_t max_rows)
{
    uint32_t tiles = max_rows <= FEW_ROWS    ? 1
                     : max_rows <= SOME_ROWS ? 2
                                             : WIDE_GROUPS * WIDE_TILES;
    uint32_t n_blocks = 0;

    for (uint32_t i = 0; i < args.n_parts; i++)
        n_blocks += count_blocks(args.parts[i], tiles);

    if (max_rows <= FEW_ROWS)
        LAUNCH((linear_slices<S, 1, 1>), dim3(n_blocks), LINEAR_THREADS, stream, args);
    else if (max_rows <= SOME_ROWS)
        LAUNCH((linear_slices<S, 2, 4>), dim3(n_blocks * 2), LINEAR_THREADS, stream, args);
    else if WHEN_KNOWN (HAS_TENSOR_CORES)
        launch_tiles<S, 8>(stream, args, max_rows, n_blocks);
    else /* shuffles need more registers */
        launch_tiles<S, 4>(stream, args, max_rows, n_blocks);
}

void launch_linear(gpu_stream *stream, const linear_args *args, uint32_t max_rows)
{
    WITH_SHARE(args->parts[0].weight.type, launch_share<S>(stream, *args, max_rows));
}

#endif
