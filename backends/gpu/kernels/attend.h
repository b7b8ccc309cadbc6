/* attend.h: paged attention, in three kernels: store, attend and merge.
 *
 * A group of lanes takes 16 queries that share a KV head, and passes over its pages once, from
 * memory straight into the tensor cores. Each segment of positions is summed by itself, and
 * segments are folded together in order. So it changes no bit whether one group folds them all, as
 * in a long prompt, or each has its own group and the merge folds them, as in decoding.
 */
#ifndef GPU_KERNELS_ATTEND_H
#define GPU_KERNELS_ATTEND_H

#include "rope.h"

enum { ATTEND_GROUPS = 4, ATTEND_THREADS = ATTEND_GROUPS * LANES, CACHE_LINE_HALVES = 64 };

#define HALF_LIMIT 65504.0F
#define LOG2_E 1.44269504F
#define NO_SCORE (-3e38F) /* finite, so that it can be taken from itself */

DEVICE uint16_t *head_in_page(const attend_args &args, const batch_row &row, uint32_t index,
                              uint32_t kv_head)
{
    uint32_t page = row.pages[(size_t)args.op.cache_group * row.n_pages + index];

    return (uint16_t *)room_in(args.pages, page) +
           (size_t)kv_head * head_halves(args.op.key_width, args.op.value_width);
}

/* A NaN stays one. */
DEVICE uint16_t clamped_half(float x)
{
    return narrow(x > HALF_LIMIT ? HALF_LIMIT : x < -HALF_LIMIT ? -HALF_LIMIT : x);
}

/* The tensor cores multiply the value of a key that a query may not see by zero, so a value must
 * never be NaN. Its key is spoiled instead, which reaches just the queries that do see it. */
DEVICE void store_head(const attend_args &args, uint32_t row, uint32_t kv_head)
{
    const tenon_attend &op = args.op;
    const batch_row &place = args.rows.batch->rows[row];
    const float *key = row_of(args.k, row) + kv_head * op.key_width;
    const float *value = row_of(args.v, row) + kv_head * op.value_width;
    uint32_t token = place.position % PAGE_TOKENS;
    uint16_t *keys = head_in_page(args, place, place.position / PAGE_TOKENS, kv_head);
    uint16_t *values = keys + padded(op.key_width, UNIT_COLUMNS) * PAGE_TOKENS;
    uint32_t n_nans = 0;

    for (uint32_t i = lane_index(); i < padded(op.value_width, TILE_ROWS); i += LANES) {
        float x = i < op.value_width ? value[i] : 0;

        n_nans += isnan(x);
        values[i * PAGE_TOKENS + token] = isnan(x) ? 0 : clamped_half(x);
    }
    n_nans = reduce_lanes(n_nans, Sum());

    for (uint32_t i = lane_index(); i < padded(op.key_width, UNIT_COLUMNS); i += LANES) {
        float x = n_nans > 0 ? NAN : i < op.key_width ? rotated(args.k_rope, row, key, i) : 0;

        keys[(i / UNIT_COLUMNS * PAGE_TOKENS + key_place(token)) * UNIT_COLUMNS + lane_index()] =
            clamped_half(x);
    }
}

DEVICE uint16_t *query_of(const attend_args &args, uint32_t row, uint32_t head)
{
    return args.queries +
           ((size_t)row * args.op.n_heads + head) * padded(args.op.key_width, UNIT_COLUMNS);
}

DEVICE void store_query(const attend_args &args, uint32_t row, uint32_t head)
{
    uint32_t width = args.op.key_width;
    uint32_t source = index_in_batch(args.rows, row);
    const float *query = row_of(args.q, row) + head * width;

    for (uint32_t i = lane_index(); i < padded(width, UNIT_COLUMNS); i += LANES)
        query_of(args, row, head)[i] =
            i < width ? clamped_half(rotated(args.q_rope, source, query, i)) : 0;
}

/* Rotates, and rounds to F16. A group for each row (x) and head (y): the KV heads come first. */
KERNEL(ATTEND_THREADS) store_heads(ARGUMENT(attend_args) args)
{
    uint32_t row = blockIdx.x;

    for (uint32_t head = blockIdx.y * ATTEND_GROUPS + group_index();
         head < args.op.n_kv_heads + args.op.n_heads; head += gridDim.y * ATTEND_GROUPS) {
        if (head < args.op.n_kv_heads && row < args.rows.batch->n_rows[TENON_ROWS_ALL])
            store_head(args, row, head);
        if (head >= args.op.n_kv_heads && row < count_rows(args.rows))
            store_query(args, row, head - args.op.n_kv_heads);
    }
}

/* The denominator of a softmax: the sum of 2^(score - max). */
struct Mass {
    float max = NO_SCORE;
    float sum = 0;
    float old_factor = 0; /* for the two outputs of the latest fold */
    float new_factor = 0;

    DEVICE void fold(float other_max, float other_sum)
    {
        float top = fmaxf(max, other_max);

        old_factor = fast_exp2(max - top);
        new_factor = fast_exp2(other_max - top);
        sum = mix(sum, other_sum);
        max = top;
    }

    DEVICE float mix(float total, float other) const
    {
        return total * old_factor + other * new_factor;
    }
};

/* A lane works on two of its group's queries. */
struct Query {
    const uint4 *vectors;
    float *share;   /* NULL for a query that only pads the tile */
    uint32_t first; /* the positions that it sees */
    uint32_t end;
};

DEVICE uint32_t first_seen(const tenon_attend &op, uint32_t position)
{
    return op.window != 0 && position >= op.window ? position - op.window + 1 : 0;
}

DEVICE Query find_query(const attend_args &args, const attend_task &task, uint32_t kv_head,
                        uint32_t index)
{
    const tenon_attend &op = args.op;
    uint32_t group = op.n_heads / op.n_kv_heads;
    uint32_t query = task.first_query + least(index, task.n_queries - 1);
    uint32_t row = task.first_row + query / group;
    uint32_t head = kv_head * group + query % group;
    uint32_t position = task.position + query / group;
    size_t share = args.rows.batch->schedules[args.schedule].first_shares[row] + task.share;
    float *floats = args.shares + (share * op.n_heads + head) * share_floats(op.value_width);

    return {(const uint4 *)query_of(args, row, head) + lane_index() % 4,
            index < task.n_queries ? floats : nullptr, first_seen(op, position),
            op.bidirectional ? task.end : position + 1};
}

/* One segment, for WIDTH columns of the values from first_column on. */
template <int WIDTH> struct Segment {
    enum { UNITS = WIDTH / UNIT_COLUMNS, TILES = WIDTH / TILE_ROWS };

    float out[TILES][4] = {};
    float max[2] = {NO_SCORE, NO_SCORE};
    float sum[2] = {}; /* of this lane's tokens */

    /* scores[j][2q + i] is for query q and the lane's token 2j + i. */
    DEVICE static void score(float (&scores)[4][4], const Query (&queries)[2], const uint4 *keys,
                             uint32_t n_units)
    {
        for (uint32_t first = 0; first < n_units; first += UNITS) {
            uint4 loaded[UNITS][4];

            UNROLL
            for (uint32_t k = 0; k < UNITS * 4; k++)
                loaded[k / 4][k % 4] =
                    keys[(least(first + k / 4, n_units - 1) * 4 + k % 4) * LANES];

            UNROLL
            for (uint32_t k = 0; k < UNITS; k++) {
                if (first + k >= n_units)
                    continue;

                uint4 upper = queries[0].vectors[(first + k) * 4];
                uint4 lower = queries[1].vectors[(first + k) * 4];

                mma<1>(&scores, &upper, &lower, [&](uint32_t j) { return loaded[k][j]; });
            }
        }
    }

    /* Turns one query's scores into weights, and scales what came before to the new maximum. */
    DEVICE uint4 weigh(const tenon_attend &op, const float (&scores)[4][4], const Query &query,
                       uint32_t q, uint32_t first_token)
    {
        float weights[8];
        float top = max[q];

        UNROLL
        for (uint32_t i = 0; i < 8; i++) {
            float score = op.scale * scores[i / 2][2 * q + i % 2];
            bool is_seen = first_token + i >= query.first && first_token + i < query.end;

            if (op.soft_cap != 0)
                score = op.soft_cap * tanhf(score / op.soft_cap);
            weights[i] = is_seen ? score * LOG2_E : -INFINITY;
            top = fmaxf(top, weights[i]);
        }
        top = reduce_lanes<4>(top, Most());

        float factor = fast_exp2(max[q] - top);

        max[q] = top;
        sum[q] *= factor;

        UNROLL
        for (uint32_t i = 0; i < 8; i++) {
            weights[i] = fast_exp2(weights[i] - top);
            sum[q] += weights[i];
        }

        UNROLL
        for (uint32_t k = 0; k < 2 * TILES; k++)
            out[k / 2][2 * q + k % 2] *= factor;

        return make_uint4(pair_of(weights[0], weights[1]), pair_of(weights[2], weights[3]),
                          pair_of(weights[4], weights[5]), pair_of(weights[6], weights[7]));
    }

    /* Past the sequence's end a page may hold anything, so only n_written tokens are kept. */
    DEVICE void gather(const uint4 &upper, const uint4 &lower, const uint4 *values,
                       uint32_t n_tiles, uint32_t n_written)
    {
        uint32_t keep[4];
        uint4 loaded[TILES];

        UNROLL
        for (uint32_t i = 0; i < 4; i++)
            keep[i] = n_written > 2 * i + 1 ? ~0U : n_written > 2 * i ? 0xffff : 0;

        UNROLL
        for (uint32_t tile = 0; tile < TILES; tile++)
            loaded[tile] = values[least(tile, n_tiles - 1) * LANES];

        auto written = [&](uint32_t tile) {
            const uint4 &v = loaded[tile];

            return make_uint4(v.x & keep[0], v.y & keep[1], v.z & keep[2], v.w & keep[3]);
        };

        mma<1>(&out, &upper, &lower, written, n_tiles);
    }

    DEVICE void fold_into(Mass &mass, uint32_t q, float *share, uint32_t n_tiles, bool is_first)
    {
        mass.fold(max[q], reduce_lanes<4>(sum[q], Sum()));

        UNROLL
        for (uint32_t tile = 0; tile < TILES; tile++) {
            if (!share || tile >= n_tiles)
                continue;

            float2 *at = (float2 *)(share + tile * TILE_ROWS) + lane_index() % 4;
            float2 total = is_first ? make_float2(0, 0) : *at;

            *at = make_float2(mass.mix(total.x, out[tile][2 * q]),
                              mass.mix(total.y, out[tile][2 * q + 1]));
        }
    }
};

template <int WIDTH>
DEVICE void run_task(const attend_args &args, const attend_task &task, uint32_t kv_head,
                     uint32_t first_column)
{
    const tenon_attend &op = args.op;
    const batch_row &sequence = row_in_batch(args.rows, task.first_row);
    const Query queries[2] = {find_query(args, task, kv_head, lane_index() / 4),
                              find_query(args, task, kv_head, lane_index() / 4 + 8)};
    uint32_t first = shuffle(queries[0].first, 0) / PAGE_TOKENS * PAGE_TOKENS;
    uint32_t end = shuffle(queries[1].end, LANES - 1);
    uint32_t n_units = count_of(op.key_width, UNIT_COLUMNS);
    uint32_t n_tiles = count_of(op.value_width - first_column, TILE_ROWS);
    Mass masses[2];

    for (uint32_t index = task.first_segment; index < task.end_segment; index++) {
        uint32_t stop = least(end, (index + 1) * SEGMENT_TOKENS);
        Segment<WIDTH> segment;

        for (uint32_t at = most(first, index * SEGMENT_TOKENS); at < stop; at += PAGE_TOKENS) {
            const uint16_t *head = head_in_page(args, sequence, at / PAGE_TOKENS, kv_head);
            const uint16_t *next = head_in_page(
                args, sequence, least(at + PAGE_TOKENS, stop - 1) / PAGE_TOKENS, kv_head);
            const uint4 *keys = (const uint4 *)head + lane_index();
            uint32_t token = at + lane_index() % 4 * 8;
            float scores[4][4] = {};

            for (uint32_t i = lane_index() * CACHE_LINE_HALVES;
                 i < head_halves(op.key_width, op.value_width); i += LANES * CACHE_LINE_HALVES)
                prefetch(next + i);

            segment.score(scores, queries, keys, n_units);

            uint4 upper = segment.weigh(op, scores, queries[0], 0, token);
            uint4 lower = segment.weigh(op, scores, queries[1], 1, token);

            segment.gather(upper, lower, keys + (n_units * UNIT_COLUMNS + first_column) * 4,
                           n_tiles, task.end - least(task.end, token));
        }

        UNROLL
        for (uint32_t q = 0; q < 2; q++)
            segment.fold_into(masses[q], q, queries[q].share ? queries[q].share + first_column : 0,
                              n_tiles, index == task.first_segment);
    }

    UNROLL
    for (uint32_t q = 0; q < 2; q++) {
        if (queries[q].share && first_column == 0 && lane_index() % 4 == 0)
            *(float2 *)(queries[q].share + padded(op.value_width, TILE_ROWS)) =
                make_float2(masses[q].max, masses[q].sum);
    }
}

/* The groups of a block take neighbouring tasks of one KV head, and so share pages in the cache. */
template <int WIDTH> ROOMY_KERNEL(ATTEND_THREADS, 3) attend_pages(ARGUMENT(attend_args) args)
{
    const attend_schedule &schedule = args.rows.batch->schedules[args.schedule];
    uint32_t n_runs = count_of(schedule.n_tasks, ATTEND_GROUPS);

    for (uint32_t i = blockIdx.x; i < n_runs * args.op.n_kv_heads; i += gridDim.x) {
        uint32_t task = i / args.op.n_kv_heads * ATTEND_GROUPS + group_index();

        if (task < schedule.n_tasks)
            run_task<WIDTH>(args, schedule.tasks[task], i % args.op.n_kv_heads, blockIdx.y * WIDTH);
    }
}

/* A thread for each row (x) and column. The result is a mean of F16s, so it fits one unscaled. */
KERNEL(ATTEND_THREADS) merge_shares(ARGUMENT(attend_args) args)
{
    const tenon_attend &op = args.op;
    uint32_t row = blockIdx.x;
    uint32_t width = op.n_heads * op.value_width;
    uint32_t stride = padded(width, SPAN_COLUMNS);

    if (row >= count_rows(args.rows))
        return;

    const uint32_t *first_shares = args.rows.batch->schedules[args.schedule].first_shares + row;

    for (uint32_t i = blockIdx.y * ATTEND_THREADS + threadIdx.x; i < stride;
         i += gridDim.y * ATTEND_THREADS) {
        float total = 0;
        Mass mass;

        for (size_t share = first_shares[0]; i < width && share < first_shares[1]; share++) {
            const float *floats = args.shares + (share * op.n_heads + i / op.value_width) *
                                                    share_floats(op.value_width);
            const float *other = floats + padded(op.value_width, TILE_ROWS);

            mass.fold(other[0], other[1]);
            total = mass.mix(total, floats[i % op.value_width]);
        }

        /* Adding 0 hides the sign of a zero, the one thing that could tell how it was split. */
        if (i < width)
            row_of(args.out, row)[i] = total = total / mass.sum + 0.0F;
        if (args.encoded.halves)
            args.encoded.halves[(size_t)row * stride + i] = clamped_half(total);
        if (args.encoded.halves && i == 0)
            args.encoded.scales[row] = 1;
    }
}

void launch_attend(gpu_stream *stream, const attend_args *args, const uint32_t max_rows[2],
                   uint32_t n_processors)
{
    const tenon_attend &op = args->op;
    uint32_t n_asking = max_rows[args->rows.kind];

    /* Few rows are spread over many blocks; with many, each block loops. */
    uint32_t spread = count_of(16 * n_processors, max_rows[TENON_ROWS_ALL]);
    dim3 heads(max_rows[TENON_ROWS_ALL],
               least(spread, count_of(op.n_kv_heads + op.n_heads, ATTEND_GROUPS)));
    dim3 columns(n_asking, least(spread, count_of(op.n_heads * op.value_width, ATTEND_THREADS)));
    dim3 tasks(4 * n_processors, count_of(op.value_width, MAX_PASS_WIDTH));

    LAUNCH(store_heads, heads, ATTEND_THREADS, stream, *args);
    if (n_asking == 0)
        return;

    if (op.value_width <= MAX_PASS_WIDTH / 2)
        LAUNCH(attend_pages<MAX_PASS_WIDTH / 2>, tasks, ATTEND_THREADS, stream, *args);
    else
        LAUNCH(attend_pages<MAX_PASS_WIDTH>, tasks, ATTEND_THREADS, stream, *args);
    LAUNCH(merge_shares, columns, ATTEND_THREADS, stream, *args);
}

#endif
