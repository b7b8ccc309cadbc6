/* Attention against the reference. */
#include "reference.h"

#define FLOAT_TOLERANCE 4e-6

static uint32_t small_chunk(void)
{
    return trial.options->is_thorough ? 1 : 7;
}

static void check(const struct sketch *s, const struct workload *w, uint32_t chunk_rows,
                  double tolerance)
{
    reference_check(s, w, chunk_rows, trial_product_tolerance(tolerance));
}

static struct sketch *attention(struct tenon_attend op, enum tenon_rows q_rows)
{
    struct sketch *s = sketch_new(1);
    uint32_t k_width = op.n_kv_heads * op.key_width;
    uint32_t v_width = op.n_kv_heads * op.value_width;
    operand q = sketch_input(s, op.n_heads * op.key_width, q_rows);
    operand kv = sketch_input(s, k_width + v_width, TENON_ROWS_ALL);

    sketch_output(s, sketch_attend(s, q, sketch_columns(kv, 0, k_width),
                                   sketch_columns(kv, k_width, v_width), op));
    return s;
}

static void attention_takes_any_head_width_and_group_size(void)
{
    /* heads, KV heads, key width, value width */
    static const uint32_t shapes[][4] = {
        {1, 1, 1, 1},     {2, 2, 16, 16}, {4, 2, 48, 48},   {9, 3, 64, 64},
        {5, 1, 80, 80},   {7, 1, 96, 20}, {4, 1, 7, 33},    {2, 1, 128, 128},
        {1, 1, 256, 256}, {50, 1, 8, 8},  {2, 2, 200, 136},
    };
    struct workload w = {.lengths = {141, 1, 18}, .n_wanted = {21, 1, 0}};

    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        struct tenon_attend op = {
            0, 0, shapes[i][0], shapes[i][1], shapes[i][2], shapes[i][3], .scale = 0.4F};

        check(attention(op, i % 3 || (i > 0 && !trial.options->is_thorough) ? TENON_ROWS_WANTED
                                                                            : TENON_ROWS_ALL),
              &w, small_chunk(), FLOAT_TOLERANCE);
    }
}

static void attention_keeps_to_its_window_and_reads_no_page_behind_it(void)
{
    static const uint32_t windows[] = {1, 2, 5, 16, 17, 128, 150};
    struct workload w = {.lengths = {300, 20}};

    for (size_t i = 0; i < COUNT_OF(windows); i++) {
        struct tenon_attend op = {0, 1, 1 + i % 2, 1, 8, 8, .scale = 1, .window = windows[i]};

        check(attention(op, TENON_ROWS_ALL), &w, small_chunk() + 6 * (i % 3), FLOAT_TOLERANCE);
    }
}

static void attention_caps_scores_and_looks_ahead_when_asked(void)
{
    struct workload w = {.lengths = {140, 3}, .input_scale = 3};
    struct tenon_attend op = {0, 0, 4, 2, 12, 12, .scale = 0.7F, .soft_cap = 5};

    check(attention(op, TENON_ROWS_ALL), &w, small_chunk(), 1e-5);

    op.bidirectional = 1;
    check(attention(op, TENON_ROWS_ALL), &w, 0, 1e-5);

    op.window = 9;
    check(attention(op, TENON_ROWS_ALL), &w, 0, 1e-5);
}

/* One KV head and few queries make a backend share out the positions. */
static void attention_over_many_blocks_is_the_same_split_or_whole(void)
{
    struct workload w = {.lengths = {1500, 700}, .n_wanted = {20, 9}, .input_scale = 2};

    for (uint32_t window = 0; window <= 600; window += 600) {
        struct tenon_attend op = {0, window > 0, 3, 1, 16, 16, .scale = 1, .window = window};

        check(attention(op, TENON_ROWS_WANTED), &w, small_chunk() + (window ? 6 : 0), 1e-5);
    }
}

static void attention_reaches_the_end_of_a_long_context(void)
{
    struct workload w = {.lengths = {trial.options->is_thorough ? 131072 : 4500}, .n_wanted = {2}};
    struct tenon_attend op = {0, 0, 2, 1, 4, 4, .scale = 4};
    struct sketch *s = attention(op, TENON_ROWS_WANTED);

    reference_expect(s, &w, rig_run(s, &w, (struct manner){.chunk_rows = 4096}),
                     trial_product_tolerance(FLOAT_TOLERANCE));
}

/* In one batch a backend has too many queries to share out the positions, and in chunks it does. */
static void attention_is_the_same_for_a_prompt_and_for_few_rows(void)
{
    struct workload w = {.lengths = {560}, .n_wanted = {70}, .input_scale = 2};

    for (uint32_t window = 0; window <= 270; window += 270) {
        struct tenon_attend op = {0, window > 0, 1, 1, 32, 8, .scale = 1, .window = window};

        check(attention(op, TENON_ROWS_WANTED), &w, 13, 1e-5);
    }
}

static void keys_and_values_are_rounded_and_clamped_to_f16(void)
{
    static const float scales[] = {1e-7F, 1e-4F, 1, 1e5F, 1e12F};

    /* With a window of 1, the output is the stored value itself. */
    for (size_t i = 0; i < COUNT_OF(scales); i++) {
        struct workload w = {.lengths = {trial.options->is_thorough ? 200 : 55},
                             .input_scale = scales[i]};
        struct tenon_attend op = {0, 1, 1, 1, 8, 250, .scale = 1, .window = 1};

        reference_check(attention(op, TENON_ROWS_ALL), &w, 50, 0);
    }
}

const struct trial_check trial_attention_checks[] = {
    {"attention takes any head width and group size",
     .run = attention_takes_any_head_width_and_group_size},
    {"attention keeps to its window and reads no page behind it",
     .run = attention_keeps_to_its_window_and_reads_no_page_behind_it},
    {"attention caps scores and looks ahead when asked",
     .run = attention_caps_scores_and_looks_ahead_when_asked},
    {"attention over many blocks is the same split or whole",
     .run = attention_over_many_blocks_is_the_same_split_or_whole},
    {"attention reaches the end of a long context",
     .run = attention_reaches_the_end_of_a_long_context},
    {"attention is the same for a prompt and for few rows",
     .run = attention_is_the_same_for_a_prompt_and_for_few_rows},
    {"keys and values are rounded and clamped to f16",
     .run = keys_and_values_are_rounded_and_clamped_to_f16},
    {0},
};
