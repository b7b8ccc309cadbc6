/* recurrent.h: the ops that carry a state from row to row.
 *
 * A row may write the slot that its sequence reads, and blocks run in any order. So each element of
 * that slot is touched by just one thread, which has finished reading it before it writes.
 */
#ifndef GPU_KERNELS_RECURRENT_H
#define GPU_KERNELS_RECURRENT_H

#include "rows.h"

enum {
    CONV_THREADS = 256,

    /* A column of the delta rule's state is spread over 8 lanes, with 4 keys of each run in each.
     */
    COLUMN_LANES = STATE_RUN_KEYS / 4,
    MAX_RUNS = MAX_STATE_KEYS / STATE_RUN_KEYS,
    RULE_THREADS = 128,
    RULE_COLUMNS = RULE_THREADS / COLUMN_LANES,
    RULE_ROWS = 16, /* that are brought into shared memory together */
};

/* A slot counts from 1. */
DEVICE float *state_in(const room &states, uint32_t slot)
{
    return (float *)room_in(states, slot - 1);
}

/* One column of one sequence. Its history is the n_taps - 1 rows of the state, and then its own. */
struct Convolution {
    const conv_args &args;
    const batch_sequence sequence;
    uint32_t column;

    DEVICE float &kept(uint32_t slot, uint32_t i) const
    {
        return state_in(args.states, slot)[i * padded(args.width, STATE_RUN_COLUMNS) + column];
    }

    DEVICE float history(uint32_t i) const
    {
        uint32_t n_kept = args.n_taps - 1;

        if (i < n_kept)
            return sequence.read_slot ? kept(sequence.read_slot, i) : 0;
        return column < args.width ? row_of(args.x, sequence.first_row + i - n_kept)[column] : 0;
    }

    /* The state after n_rows. Each element comes from a later one, so this works in place. */
    DEVICE void save(uint32_t slot, uint32_t n_rows) const
    {
        for (uint32_t i = 0; i + 1 < args.n_taps; i++)
            kept(slot, i) = history(n_rows + i);
    }

    DEVICE void run_row(uint32_t i) const
    {
        uint32_t slot = args.rows.batch->rows[sequence.first_row + i].write_slot;
        float sum = 0;

        if (column < args.width) {
            for (uint32_t tap = 0; tap < args.n_taps; tap++)
                sum = fmaf(args.weight[column * args.n_taps + tap], history(i + tap), sum);
            row_of(args.out, sequence.first_row + i)[column] = activate(args.activation, sum);
        }
        if (slot != 0 && slot != sequence.read_slot)
            save(slot, i + 1);
    }
};

/* A thread for each row (x) and column, but a sequence's first takes all the rows that need its
 * state. */
KERNEL(CONV_THREADS) convolve(ARGUMENT(conv_args) args)
{
    const batch &batch = *args.rows.batch;

    if (blockIdx.x >= count_rows(args.rows))
        return;

    const batch_sequence sequence = batch.sequences[batch.rows[blockIdx.x].sequence];
    uint32_t n_early = least(most(args.n_taps - 1, 1U), sequence.n_rows);
    uint32_t first = blockIdx.x - sequence.first_row;
    uint32_t end = first == 0 ? n_early : first < n_early ? first : first + 1;

    for (uint32_t column = blockIdx.y * CONV_THREADS + threadIdx.x;
         column < padded(args.width, STATE_RUN_COLUMNS); column += gridDim.y * CONV_THREADS) {
        const Convolution convolution = {args, sequence, column};

        for (uint32_t i = first; i < end; i++)
            convolution.run_row(i);
        if (first == 0 && sequence.n_rows_kept > 0)
            convolution.save(sequence.read_slot, sequence.n_rows_kept);
    }
}

void launch_conv(gpu_stream *stream, const conv_args *args, uint32_t max_rows)
{
    dim3 grid(max_rows, least<uint32_t>(count_of(args->width, CONV_THREADS), MAX_GRID_SIDE));

    LAUNCH(convolve, grid, CONV_THREADS, stream, *args);
}

/* What one head needs of some rows. Keys and queries are padded with zeros. */
struct RuleRows {
    float4 keys[RULE_ROWS][MAX_STATE_KEYS / 4];
    float4 queries[RULE_ROWS][MAX_STATE_KEYS / 4];
    float values[RULE_ROWS][RULE_COLUMNS];
    float decays[RULE_ROWS];
    float strengths[RULE_ROWS];
    uint32_t write_slots[RULE_ROWS];
};

DEVICE float softplus(float x)
{
    return fmaxf(x, 0) + log1pf(expf(-fabsf(x)));
}

/* So that the steps, each of which waits for the last, wait for no memory. */
DEVICE void bring_rows(const delta_rule_args &args, uint32_t head, uint32_t first_column,
                       uint32_t first_row, uint32_t n_rows)
{
    RuleRows &to = shared<RuleRows>();
    uint32_t key_head = args.head_order == TENON_HEADS_TILED
                            ? head % args.n_key_heads
                            : head / (args.n_value_heads / args.n_key_heads);

    for (uint32_t key = threadIdx.x; key < padded(args.key_width, STATE_RUN_KEYS);
         key += RULE_THREADS) {
        uint32_t at = key_head * args.key_width + key;

        for (uint32_t i = 0; i < n_rows; i++) {
            float k = key < args.key_width ? row_of(args.k, first_row + i)[at] : 0;
            float q = key < args.key_width ? row_of(args.q, first_row + i)[at] : 0;

            ((float *)to.keys[i])[key] = k;
            ((float *)to.queries[i])[key] = q;
        }
    }

    for (uint32_t i = threadIdx.x; i < n_rows * RULE_COLUMNS; i += RULE_THREADS) {
        uint32_t column = least(first_column + i % RULE_COLUMNS, args.value_width - 1);

        to.values[i / RULE_COLUMNS][i % RULE_COLUMNS] =
            row_of(args.v, first_row + i / RULE_COLUMNS)[head * args.value_width + column];
    }

    if (threadIdx.x < n_rows) {
        uint32_t row = first_row + threadIdx.x;
        float step = softplus(row_of(args.a, row)[head] + args.biases[head]);

        to.decays[threadIdx.x] = expf(args.rates[head] * step);
        to.strengths[threadIdx.x] = activate(TENON_ACT_SIGMOID, row_of(args.b, row)[head]);
        to.write_slots[threadIdx.x] = args.rows.batch->rows[row].write_slot;
    }
}

DEVICE float4 fma_fours(const float4 &a, const float4 &b, const float4 &c)
{
    return make_float4(fmaf(a.x, b.x, c.x), fmaf(a.y, b.y, c.y), fmaf(a.z, b.z, c.z),
                       fmaf(a.w, b.w, c.w));
}

/* A lane's part of one column of a state. */
struct StateColumn {
    float4 runs[MAX_RUNS];
    uint32_t n_runs;

    /* Calls visit(run, its index among a column's vectors of 4 keys). */
    template <class Visit> DEVICE void each_run(Visit visit)
    {
        UNROLL
        for (uint32_t i = 0; i < MAX_RUNS; i++) {
            if (i < n_runs)
                visit(runs[i], i * COLUMN_LANES + threadIdx.x % COLUMN_LANES);
        }
    }

    DEVICE static float total(const float4 &sums)
    {
        return reduce_lanes<COLUMN_LANES>((sums.x + sums.y) + (sums.z + sums.w), Sum());
    }

    /* Takes in row i, and returns its query's product with the column. */
    DEVICE float step(const RuleRows &rows, uint32_t i)
    {
        float decay = rows.decays[i];
        float4 sums = make_float4(0, 0, 0, 0);

        each_run([&](float4 &run, uint32_t at) {
            run = make_float4(run.x * decay, run.y * decay, run.z * decay, run.w * decay);
            sums = fma_fours(rows.keys[i][at], run, sums);
        });

        float value = rows.values[i][threadIdx.x / COLUMN_LANES];
        float change = rows.strengths[i] * (value - total(sums));

        sums = make_float4(0, 0, 0, 0);
        each_run([&](float4 &run, uint32_t at) {
            run = fma_fours(rows.keys[i][at], make_float4(change, change, change, change), run);
            sums = fma_fours(rows.queries[i][at], run, sums);
        });
        return total(sums);
    }
};

/* The columns of a state do not depend on each other. Lanes past the last one compute in vain. */
DEVICE void run_columns(const delta_rule_args &args, const batch_sequence &sequence, uint32_t head,
                        uint32_t first_column)
{
    const RuleRows &rows = shared<RuleRows>();
    uint32_t column = first_column + threadIdx.x / COLUMN_LANES;
    uint32_t place = head * args.value_width + column;
    bool is_real = column < args.value_width;
    StateColumn state = {{}, count_of(args.key_width, STATE_RUN_KEYS)};
    auto kept = [&](uint32_t slot) {
        return (float4 *)state_in(args.states, slot) + (size_t)place * state.n_runs * COLUMN_LANES;
    };

    if (is_real && sequence.read_slot != 0)
        state.each_run([&](float4 &run, uint32_t at) { run = kept(sequence.read_slot)[at]; });

    for (uint32_t done = 0; done < sequence.n_rows; done += RULE_ROWS) {
        uint32_t first_row = sequence.first_row + done;
        uint32_t n_rows = least<uint32_t>(sequence.n_rows - done, RULE_ROWS);

        __syncthreads();
        bring_rows(args, head, first_column, first_row, n_rows);
        __syncthreads();

        for (uint32_t i = 0; i < n_rows; i++) {
            float result = args.scale * state.step(rows, i);
            uint32_t slot = rows.write_slots[i];

            if (is_real && threadIdx.x % COLUMN_LANES == 0)
                row_of(args.out, first_row + i)[place] = result;
            if (is_real && slot != 0)
                state.each_run([&](float4 &run, uint32_t at) { kept(slot)[at] = run; });
        }
    }
}

/* A block for each sequence (x), head (y) and range of columns (z). The state stays in registers
 * from the sequence's first row to its last, and one row is the same step as many. */
KERNEL(RULE_THREADS) run_delta_rule(ARGUMENT(delta_rule_args) args)
{
    if (blockIdx.x >= args.rows.batch->n_sequences)
        return;

    const batch_sequence sequence = args.rows.batch->sequences[blockIdx.x];

    for (uint32_t head = blockIdx.y; head < args.n_value_heads; head += gridDim.y)
        run_columns(args, sequence, head, blockIdx.z * RULE_COLUMNS);
}

void launch_delta_rule(gpu_stream *stream, const delta_rule_args *args, uint32_t max_sequences)
{
    dim3 grid(max_sequences, least<uint32_t>(args->n_value_heads, MAX_GRID_SIDE),
              count_of(args->value_width, RULE_COLUMNS));

    LAUNCH(run_delta_rule, grid, RULE_THREADS, stream, *args);
}

#endif
