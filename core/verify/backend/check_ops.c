/* Each op but attention against the reference, at awkward sizes. */
#include "reference.h"

#define FLOAT_TOLERANCE 4e-6

static const struct workload few_rows = {.lengths = {1, 6, 11}, .n_wanted = {1, 0, 4}};

static void check(const struct sketch *s, const struct workload *w, double tolerance)
{
    reference_check(s, w, 1, trial_tolerance(tolerance));
}

static void check_product(const struct sketch *s, const struct workload *w, uint32_t chunk_rows,
                          double tolerance)
{
    reference_check(s, w, chunk_rows, trial_product_tolerance(tolerance));
}

static void embed_scales_the_row_of_a_token_or_a_position(const struct sketch_type *type)
{
    struct workload w = {.lengths = {5, 19}, .n_wanted = {2, 3}, .first_position = 14};
    struct sketch *s = sketch_new(type->type);
    const struct tenon_tensor *table = sketch_matrix(s, type->type, 33, 3 * type->block_columns);

    sketch_output(s, sketch_embed(s, (struct tenon_embed){0, TENON_EMBED_BY_TOKEN, table, 2.5F}));
    sketch_output(s, sketch_embed(s, (struct tenon_embed){0, TENON_EMBED_BY_POSITION, table, -1}));
    s->values[1].rows = TENON_ROWS_WANTED;
    check(s, &w, 1e-7);
}

static void norms_of_each_kind_work_on_groups_of_any_width(void)
{
    static const uint32_t widths[] = {1, 5, 8, 33, 100, 256};

    for (uint32_t kind = TENON_NORM_RMS; kind <= TENON_NORM_L2; kind++) {
        for (size_t i = 0; i < COUNT_OF(widths); i++) {
            struct sketch *s = sketch_new(i);
            operand x = sketch_columns(sketch_input(s, 3 * widths[i] + 5, 0), 2, 3 * widths[i]);
            struct tenon_norm norm = {0, kind, NULL, NULL, widths[i], 0.01F, 0.5F};

            sketch_output(s, sketch_norm(s, sketch_columns(x, 1, widths[i]), norm));
            sketch_output(s, sketch_norm(s, x, norm));
            norm.weight = sketch_vector(s, widths[i]);
            sketch_output(s, sketch_norm(s, x, norm));
            norm.bias = sketch_vector(s, widths[i]);
            sketch_output(s, sketch_norm(s, x, norm));
            check(s, &few_rows, FLOAT_TOLERANCE);
        }
    }
}

/* Even a strict check lets activations have 16 bits for Q8_0, and 8 for the narrower types, unless
 * the reference rounds them too. */
static double linear_tolerance(const struct sketch_type *type)
{
    if (type->block_columns == 1)
        return FLOAT_TOLERANCE;
    if (trial.options->rounds_activations)
        return 1e-4;
    return type->type == TENON_TYPE_Q8_0 ? 1e-4 : 2e-2;
}

static void check_shape(const struct sketch_type *type, uint32_t n_channels, uint32_t n_columns,
                        const struct workload *w, uint32_t chunk_rows)
{
    struct sketch *s = sketch_new(n_channels + type->type);
    uint32_t skipped = chunk_rows % 2 * 3;
    operand x = sketch_columns(sketch_input(s, skipped + n_columns, 0), skipped, n_columns);
    const struct tenon_tensor *weight = sketch_matrix(s, type->type, n_channels, n_columns);

    sketch_output(s, sketch_linear(s, x, weight, chunk_rows > 2));
    check_product(s, w, chunk_rows, linear_tolerance(type));
}

static void linear_takes_any_width(const struct sketch_type *type)
{
    /* channels, blocks */
    static const uint32_t shapes[][2] = {{1, 1}, {15, 3}, {17, 2}, {149, 5}, {20, 35}};

    for (uint32_t i = 0; i < COUNT_OF(shapes); i++) {
        uint32_t block = type->block_columns == 1 ? 1 + 6 * i : type->block_columns;
        uint32_t n_blocks = shapes[i][1];

        if (block == 256 && !trial.options->is_thorough)
            n_blocks = n_blocks / 4 + 1;
        check_shape(type, shapes[i][0], n_blocks * block, &few_rows, 2 * i + 1);
    }
}

/* Backends have other kernels for many rows, and they cut long sums in pieces. */
static void linear_takes_many_rows(const struct sketch_type *type)
{
    uint32_t block = type->block_columns;

    check_shape(type, 9, block == 256 ? 768 : 608, &(struct workload){.lengths = {41, 30}}, 64);
    check_shape(type, 133, block == 1 ? 37 : block, &(struct workload){.lengths = {131}}, 126);
    if (trial.options->is_thorough)
        check_shape(type, 301, 4096, &(struct workload){.lengths = {211}}, 101);
}

static void linear_fills_a_wide_head(void)
{
    struct sketch *s = sketch_new(1);
    uint32_t n_tokens = trial.options->is_thorough ? 50257 : 1003;
    operand x = sketch_input(s, 32, TENON_ROWS_WANTED);

    sketch_output(s, sketch_linear(s, x, sketch_matrix(s, TENON_TYPE_Q8_0, n_tokens, 32), true));
    check_product(s, &few_rows, 0, 1e-4);
}

/* The largest codes times the largest activations, all of one sign, test every integer's bound. */
static void linear_does_not_saturate_on_extreme_codes(void)
{
    static const uint8_t fills[] = {0x00, 0xff, 0x80, 0x7f};

    for (size_t i = 3; i < COUNT_OF(sketch_types); i++) {
        const struct sketch_type *type = &sketch_types[i];
        struct sketch *s = sketch_new(i);
        const struct tenon_tensor *weight = sketch_matrix(s, type->type, COUNT_OF(fills), 256);

        for (size_t j = 0; j < COUNT_OF(fills) * weight->row_bytes; j++) {
            if (j % type->block_bytes - type->d_offset >= type->d_bytes)
                s->tensors[0].bytes[j] = fills[j / weight->row_bytes];
        }

        /* Each row is 256 times 1, or 256 times -1. */
        struct tenon_norm sign = {.group_width = 1};
        operand x = sketch_norm(s, sketch_input(s, 1, 0), sign);

        while (x.width < 256)
            x = sketch_concat(s, x, x);
        sketch_output(s, sketch_linear(s, x, weight, false));
        check_product(s, &few_rows, 4, 1e-5);
    }
}

static void linear_survives_activations_that_are_tiny_or_huge(void)
{
    static const float scales[] = {1e-44F, 1e-31F, 1e-28F, 1e30F};

    for (size_t i = 0; i < 2 * COUNT_OF(scales); i++) {
        struct sketch *s = sketch_new(i);
        struct workload w = {.lengths = {5}, .input_scale = scales[i / 2]};
        enum tenon_type type = i % 2 ? TENON_TYPE_Q8_0 : TENON_TYPE_Q4_0;
        operand y = sketch_linear(s, sketch_input(s, 64, 0), sketch_matrix(s, type, 20, 64), false);

        sketch_output(s, sketch_add(s, sketch_act(s, y, NULL, TENON_ACT_SIGMOID), y, 1e-30F));
        check_product(s, &w, 1, 2e-2);
    }
}

static void rope_turns_both_pairings_up_to_the_end_of_a_long_context(void)
{
    static const uint32_t widths[][2] = {{2, 2}, {16, 16}, {10, 6}, {80, 20}, {128, 128}};

    for (size_t i = 0; i < 2 * COUNT_OF(widths); i++) {
        struct sketch *s = sketch_new(i);
        struct workload w = few_rows;
        struct tenon_rope rope = {0, i % 2, NULL, widths[i / 2][0], widths[i / 2][1], 1.25F};
        operand x =
            sketch_columns(sketch_input(s, 3 * rope.head_width + 1, 0), 1, 3 * rope.head_width);

        sketch_output(s, sketch_rope(s, x, rope));
        sketch_output(s, sketch_rope(s, sketch_pick(s, x), rope));
        rope.pairing = !rope.pairing;
        sketch_output(s, sketch_rope(s, x, rope));

        w.first_position = i < 4 ? 0 : 131072 - 11;
        check(s, &w, 4e-7);
    }
}

static void activations_hold_over_the_whole_range_with_each_kind_of_multiplicand(void)
{
    static const float scales[] = {1e-3F, 1, 12, 200, 1e15F};

    for (size_t i = 0; i < COUNT_OF(scales); i++) {
        struct sketch *s = sketch_new(i);
        struct workload w = {.lengths = {9}, .input_scale = scales[i]};
        operand x = sketch_input(s, 203, 0);
        operand m =
            sketch_norm(s, sketch_input(s, 203, 0), (struct tenon_norm){.group_width = 203});
        operand one = sketch_columns(m, 7, 1);

        for (uint32_t activation = 0; activation <= TENON_ACT_RELU; activation++) {
            sketch_output(s, sketch_act(s, x, NULL, activation));
            sketch_output(s, sketch_act(s, x, &m, activation));
            sketch_output(s, sketch_act(s, x, &one, activation));
        }
        check(s, &w, 1e-6);
    }
}

static void add_concat_and_pick_follow_columns_and_wanted_rows(void)
{
    struct sketch *s = sketch_new(1);
    operand a = sketch_input(s, 21, TENON_ROWS_ALL);
    operand b = sketch_input(s, 13, TENON_ROWS_WANTED);
    operand picked = sketch_pick(s, sketch_columns(a, 4, 13));

    sketch_output(s, sketch_add(s, sketch_columns(a, 0, 9), sketch_columns(a, 12, 9), -0.3F));
    sketch_output(s, sketch_concat(s, sketch_columns(b, 1, 3), sketch_add(s, picked, b, 1)));
    sketch_output(s, a);
    check(s, &few_rows, 1e-7);
}

const struct trial_check trial_op_checks[] = {
    {"embed scales the row of a token or a position",
     .run_with = embed_scales_the_row_of_a_token_or_a_position},
    {"norms of each kind work on groups of any width",
     .run = norms_of_each_kind_work_on_groups_of_any_width},
    {"linear takes any width", .run_with = linear_takes_any_width},
    {"linear takes many rows", .run_with = linear_takes_many_rows},
    {"linear fills a wide head", .run = linear_fills_a_wide_head},
    {"linear does not saturate on extreme codes", .run = linear_does_not_saturate_on_extreme_codes},
    {"linear survives activations that are tiny or huge",
     .run = linear_survives_activations_that_are_tiny_or_huge},
    {"rope turns both pairings up to the end of a long context",
     .run = rope_turns_both_pairings_up_to_the_end_of_a_long_context},
    {"activations hold over the whole range with each kind of multiplicand",
     .run = activations_hold_over_the_whole_range_with_each_kind_of_multiplicand},
    {"add concat and pick follow columns and wanted rows",
     .run = add_concat_and_pick_follow_columns_and_wanted_rows},
    {0},
};
