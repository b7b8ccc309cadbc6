/* linear.h: matrix products. Weights go from memory to registers as they are, become F16 there, and
 * are the left side of mma(); so a batch is padded only to 8 rows.
 *
 * The columns are cut into N_SLICES by the matrix's width alone. Each slice is summed from zero,
 * unit by unit, and the slices are added in order. Few rows need more threads than there are tiles,
 * so each slice gets a group of its own. For many rows one group takes them in turn. The bits are
 * the same.
 *
 * A block takes one band of rows, and some channels. Bands are cut evenly from the batch, unless
 * the launch has a list of them, in which each has the weights of its own expert.
 */
#ifndef GPU_KERNELS_LINEAR_H
#define GPU_KERNELS_LINEAR_H

#include "share.h"

enum {
    LINEAR_THREADS = N_SLICES * LANES,
    SPAN_VECTORS = SPAN_COLUMNS / 8,
    SLICED_ROWS = 32, /* in a band of linear_slices(), if there are more than a few */

    /* A block of linear_tiles() is 4 x 2 groups, each with 2 tiles of channels and some of rows. */
    WIDE_TILES = 2,
    WIDE_GROUPS = 4,
    N_STAGES = 3,
};

ANYWHERE uint32_t count_blocks(const linear_part &part, uint32_t block_tiles)
{
    return count_of(part.weight.n_channels, block_tiles * TILE_CHANNELS);
}

/* The rows in a band, when about that many have the same weights. */
static inline uint32_t band_rows_for(uint32_t n_rows)
{
    if (n_rows <= FEW_ROWS)
        return FEW_ROWS;
    if (n_rows <= SOME_ROWS)
        return SLICED_ROWS;
    return HAS_TENSOR_CORES ? 128 : 64; /* shuffles need more registers */
}

/* x counts bands, so that blocks which run together share weights. */
DEVICE band find_band(const linear_args &args, uint32_t band_rows)
{
    if (args.bands)
        return args.bands[blockIdx.x];
    return {blockIdx.x * band_rows, count_rows(args.rows), 0};
}

/* y and z count the parts' blocks of channels. */
DEVICE uint32_t find_block()
{
    return blockIdx.z * gridDim.y + blockIdx.y;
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
template <class S>
DEVICE const uint8_t *tile_or_last(const matrix &weight, const band &band, uint32_t tile)
{
    uint32_t n_tiles = count_of(weight.n_channels, TILE_CHANNELS);

    return tile_of(weight, S::format(), band.expert * n_tiles + least(tile, n_tiles - 1));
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
DEVICE void finish(const linear_args &args, const linear_part &part, const band &band,
                   float (&sums)[N], Locate locate)
{
    const Place end = {band.end_row, part.weight.n_channels};

    if (part.weight.scales)
        each_sum(sums, end, locate, [&](float &sum, uint32_t, uint32_t channel) {
            sum *= part.weight.scales[band.expert * end.channel + channel];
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
                      const matrix &weight, uint32_t first_tile, const band &band)
{
    uint32_t n_spans = count_spans(weight);
    uint32_t first = group_index() * count_of(n_spans, N_SLICES);
    uint32_t end = least(first + count_of(n_spans, N_SLICES), n_spans);
    const uint4 *x[ROW_TILES];
    S shares[DEPTH][TILES];

    UNROLL
    for (uint32_t j = 0; j < ROW_TILES; j++) {
        size_t row = least(band.first_row + j * TILE_ROWS + lane_index() / 4, band.end_row - 1);

        x[j] = (const uint4 *)args.x.halves + row * n_spans * SPAN_VECTORS + lane_index() % 4;
    }

    for (; first < end; first += DEPTH) {
        UNROLL
        for (uint32_t k = 0; k < DEPTH * TILES; k++)
            shares[k / TILES][k % TILES].load(tile_or_last<S>(weight, band, first_tile + k % TILES),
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
DEVICE void add_slices(const linear_args &args, const linear_part &part, const band &band,
                       uint32_t first_channel)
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

    finish(args, part, band, totals, [&](uint32_t k) {
        return Place{band.first_row + row(k), first_channel + channel};
    });
}

/* For few rows. */
template <class S, int TILES, int ROW_TILES>
KERNEL(LINEAR_THREADS)
linear_slices(ARGUMENT(linear_args) args)
{
    constexpr uint32_t CHANNELS = TILES * TILE_CHANNELS;
    constexpr uint32_t ROWS = ROW_TILES * TILE_ROWS;
    constexpr int DEPTH = TILES > 1 ? 1 : S::N_VECTORS <= 2 ? 4 : 8 / S::N_VECTORS;

    const band band = find_band(args, ROWS);
    uint32_t block = find_block();

    if (band.first_row >= band.end_row || block >= args.n_blocks)
        return;

    const linear_part &part = find_part(args, block, TILES);
    auto &slices = shared<SliceSums<TILES, ROW_TILES>>();
    float sums[TILES][ROW_TILES][4] = {};

    sum_slice<S, TILES, ROW_TILES, DEPTH>(sums, args, part.weight, block * TILES, band);

    UNROLL
    for (uint32_t k = 0; k < TILES * ROW_TILES * 4; k++) {
        Place place = place_in_tiles<ROW_TILES>(k);

        slices.of[group_index()][place.row][place.channel] =
            sums[k / 4 / ROW_TILES][k / 4 % ROW_TILES][k % 4];
    }
    __syncthreads();

    if (threadIdx.x < ROWS * CHANNELS)
        add_slices<TILES, ROW_TILES>(args, part, band, block * CHANNELS);
}

/* Spans of a block's activations, on their way in. A group reads 512 bytes in a row. */
template <int ROWS> struct Stages {
    uint4 of[N_STAGES][2][ROWS * 4];
};

template <int ROWS>
DEVICE void begin_stage(const linear_args &args, const band &band, uint32_t span, uint32_t n_spans)
{
    UNROLL
    for (uint32_t i = 0; span < n_spans && i < ROWS * 4; i += LINEAR_THREADS) {
        uint32_t k = i + threadIdx.x;
        size_t row = least(band.first_row + k / 4, band.end_row - 1);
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

/* For many rows. */
template <class S, int ROW_TILES> KERNEL(LINEAR_THREADS) linear_tiles(ARGUMENT(linear_args) args)
{
    constexpr int ROWS = 2 * ROW_TILES * TILE_ROWS;

    const band band = find_band(args, ROWS);
    uint32_t block = find_block();

    if (band.first_row >= band.end_row || block >= args.n_blocks)
        return;

    const linear_part &part = find_part(args, block, WIDE_GROUPS * WIDE_TILES);
    uint32_t n_spans = count_spans(part.weight);
    uint32_t tile = (block * WIDE_GROUPS + group_index() % WIDE_GROUPS) * WIDE_TILES;
    uint32_t row = group_index() / WIDE_GROUPS * ROW_TILES * TILE_ROWS;
    bool has_work =
        tile * TILE_CHANNELS < part.weight.n_channels && band.first_row + row < band.end_row;
    const uint8_t *tiles[] = {tile_or_last<S>(part.weight, band, tile),
                              tile_or_last<S>(part.weight, band, tile + 1)};
    float totals[WIDE_TILES * ROW_TILES * 4] = {};
    float sums[WIDE_TILES][ROW_TILES][4] = {};
    S next[WIDE_TILES];

    for (uint32_t span = 0; span < N_STAGES - 1; span++)
        begin_stage<ROWS>(args, band, span, n_spans);
    next[0].load(tiles[0], 0, lane_index());
    next[1].load(tiles[1], 0, lane_index());

    for (uint32_t span = 0, left = count_of(n_spans, N_SLICES); span < n_spans; span++) {
        const auto &stage = shared<Stages<ROWS>>().of[span % N_STAGES];
        S shares[WIDE_TILES] = {next[0], next[1]};

        copy_wait<N_STAGES - 2>();
        __syncthreads();
        begin_stage<ROWS>(args, band, span + N_STAGES - 1, n_spans);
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
        finish(args, part, band, totals, [&](uint32_t k) {
            Place place = place_in_tiles<ROW_TILES>(k);

            return Place{band.first_row + row + place.row, tile * TILE_CHANNELS + place.channel};
        });
}

template <class S>
void launch_share(gpu_stream *stream, const linear_args &args, uint32_t band_rows, dim3 grid)
{
    if (band_rows == FEW_ROWS)
        LAUNCH((linear_slices<S, 1, 1>), grid, LINEAR_THREADS, stream, args);
    else if (band_rows == SLICED_ROWS)
        LAUNCH((linear_slices<S, 2, 4>), grid, LINEAR_THREADS, stream, args);
    else if WHEN_KNOWN (HAS_TENSOR_CORES)
        LAUNCH((linear_tiles<S, 8>), grid, LINEAR_THREADS, stream, args);
    else
        LAUNCH((linear_tiles<S, 4>), grid, LINEAR_THREADS, stream, args);
}

static void launch_bands(gpu_stream *stream, linear_args args, uint32_t band_rows, uint32_t n_bands)
{
    uint32_t block_tiles = band_rows == FEW_ROWS      ? 1
                           : band_rows == SLICED_ROWS ? 2
                                                      : WIDE_GROUPS * WIDE_TILES;

    args.n_blocks = 0;
    for (uint32_t i = 0; i < args.n_parts; i++)
        args.n_blocks += count_blocks(args.parts[i], block_tiles);

    dim3 grid(n_bands, least<uint32_t>(args.n_blocks, MAX_GRID_SIDE),
              count_of(args.n_blocks, MAX_GRID_SIDE));

    WITH_SHARE(args.parts[0].weight.type, launch_share<S>(stream, args, band_rows, grid));
}

void launch_linear(gpu_stream *stream, const linear_args *args, uint32_t max_rows)
{
    uint32_t band_rows = band_rows_for(max_rows);

    launch_bands(stream, *args, band_rows, count_of(max_rows, band_rows));
}

#endif
