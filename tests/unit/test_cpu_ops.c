/* Each op against the reference, at awkward sizes. The portable kernels, on another number of
 * threads and in other chunks, must then give the same bits. */
#include "cpu/reference.h"
#include "unit.h"

#define FLOAT_TOLERANCE 4e-6

static const struct workload few_rows = {.lengths = {1, 6, 11}, .n_wanted = {1, 0, 4}};

/* Frees the sketch. */
static void check_in_chunks(struct sketch *s, const struct workload *w, uint32_t chunk_rows,
                            double tolerance)
{
    struct manner other = {"3", "portable", chunk_rows, .alone = true, .page_seed = 1};
    struct outcome outcome = rig_run(s, w, (struct manner){0});

    assert_matches_reference(s, w, (struct manner){0}, tolerance);
    assert_same_bits(outcome, rig_run(s, w, other));

    other.kernels = NULL;
    assert_same_bits(outcome, rig_run(s, w, other));

    free(outcome.values);
    sketch_free(s);
}

static void check(struct sketch *s, const struct workload *w, double tolerance)
{
    check_in_chunks(s, w, 1, tolerance);
}

TEST(embed_scales_the_row_of_a_token_or_a_position)
{
    struct workload w = {.lengths = {5, 19}, .n_wanted = {2, 3}, .first_position = 14};

    for (size_t i = 0; i < COUNT_OF(sketch_types); i++) {
        struct sketch *s = sketch_new(i);
        const struct tenon_tensor *table =
            sketch_matrix(s, sketch_types[i].type, 33, 3 * sketch_types[i].block_columns);

        sketch_output(s, op_embed(s, (struct tenon_embed){0, TENON_EMBED_BY_TOKEN, table, 2.5F}));
        sketch_output(s, op_embed(s, (struct tenon_embed){0, TENON_EMBED_BY_POSITION, table, -1}));
        s->values[1].rows = TENON_ROWS_WANTED;
        check(s, &w, 1e-7);
    }
}

TEST(norms_of_each_kind_work_on_groups_of_any_width)
{
    static const uint32_t widths[] = {1, 5, 8, 33, 100, 256};

    for (uint32_t kind = TENON_NORM_RMS; kind <= TENON_NORM_L2; kind++) {
        for (size_t i = 0; i < COUNT_OF(widths); i++) {
            struct sketch *s = sketch_new(i);
            operand x = columns(sketch_input(s, 3 * widths[i] + 5, 0), 2, 3 * widths[i]);
            struct tenon_norm norm = {0, kind, NULL, NULL, widths[i], 0.01F, 0.5F};

            sketch_output(s, op_norm(s, x, norm));
            norm.weight = sketch_vector(s, widths[i]);
            sketch_output(s, op_norm(s, x, norm));
            norm.bias = sketch_vector(s, widths[i]);
            sketch_output(s, op_norm(s, x, norm));
            check(s, &few_rows, FLOAT_TOLERANCE);
        }
    }
}

/* Activations are rounded to 16 bits for Q8_0, and to 8 for the other quantized types. */
static double linear_tolerance(const struct sketch_type *type)
{
    if (type->block_columns == 1)
        return FLOAT_TOLERANCE;
    return type->type == TENON_TYPE_Q8_0 ? 1e-4 : 2e-2;
}

TEST(linear_takes_every_type_at_any_width)
{
    /* rows, blocks */
    static const uint32_t shapes[][2] = {{1, 1}, {15, 3}, {17, 2}, {149, 5}, {20, 35}};

    for (size_t i = 0; i < COUNT_OF(sketch_types); i++) {
        for (size_t j = 0; j < COUNT_OF(shapes); j++) {
            struct sketch *s = sketch_new(i * 10 + j);
            uint32_t block = sketch_types[i].block_columns;
            uint32_t width = shapes[j][1] * (block == 1 ? 1 + 6 * j : block);
            operand x = columns(sketch_input(s, width + 3 * (j % 2), 0), 3 * (j % 2), width);
            const struct tenon_tensor *weight =
                sketch_matrix(s, sketch_types[i].type, shapes[j][0], width);

            sketch_output(s, op_linear(s, x, weight, j > 1));
            check_in_chunks(s, &few_rows, j + 1, linear_tolerance(&sketch_types[i]));
        }
    }
}

TEST(linear_fills_a_head_of_50257_and_a_batch_of_many_bands)
{
    struct sketch *s = sketch_new(1);
    operand x = sketch_input(s, 32, TENON_ROWS_WANTED);

    sketch_output(s, op_linear(s, x, sketch_matrix(s, TENON_TYPE_Q8_0, 50257, 32), true));
    check_in_chunks(s, &few_rows, 0, 1e-4);

    s = sketch_new(2);
    x = sketch_input(s, 37, TENON_ROWS_ALL);
    sketch_output(s, op_linear(s, x, sketch_matrix(s, TENON_TYPE_F16, 301, 37), true));
    check_in_chunks(s, &(struct workload){.lengths = {211}}, 101, FLOAT_TOLERANCE);
}

/* The largest codes times the largest activations, all of one sign, test every int16 bound. */
TEST(linear_does_not_saturate_on_extreme_codes)
{
    static const uint8_t fills[] = {0x00, 0xff, 0x80, 0x7f};

    for (size_t i = 3; i < COUNT_OF(sketch_types); i++) {
        const struct sketch_type *type = &sketch_types[i];
        struct sketch *s = sketch_new(i);
        const struct tenon_tensor *weight = sketch_matrix(s, type->type, COUNT_OF(fills), 256);

        for (size_t j = 0; j < COUNT_OF(fills) * weight->row_bytes; j++) {
            if (j % type->block_bytes - type->d_offset >= 2 * type->n_ds)
                s->tensors[0].bytes[j] = fills[j / weight->row_bytes];
        }

        /* Each row is 256 times 1, or 256 times -1. */
        struct tenon_norm sign = {.group_width = 1};
        operand x = op_norm(s, sketch_input(s, 1, 0), sign);

        while (x.width < 256)
            x = op_concat(s, x, x);
        sketch_output(s, op_linear(s, x, weight, false));
        check(s, &few_rows, 1e-5);
    }
}

TEST(linear_survives_activations_that_are_tiny_or_huge)
{
    static const float scales[] = {1e-44F, 1e-31F, 1e-28F, 1e30F};

    for (size_t i = 0; i < 2 * COUNT_OF(scales); i++) {
        struct sketch *s = sketch_new(i);
        struct workload w = {.lengths = {5}, .input_scale = scales[i / 2]};
        enum tenon_type type = i % 2 ? TENON_TYPE_Q8_0 : TENON_TYPE_Q4_0;
        operand y = op_linear(s, sketch_input(s, 64, 0), sketch_matrix(s, type, 20, 64), false);

        sketch_output(s, op_add(s, op_act(s, y, NULL, TENON_ACT_SIGMOID), y, 1e-30F));
        check(s, &w, 2e-2);
    }
}

TEST(rope_turns_both_pairings_up_to_the_end_of_a_long_context)
{
    static const uint32_t widths[][2] = {{2, 2}, {16, 16}, {10, 6}, {80, 20}, {128, 128}};

    for (size_t i = 0; i < 2 * COUNT_OF(widths); i++) {
        struct sketch *s = sketch_new(i);
        struct workload w = few_rows;
        struct tenon_rope rope = {0, i % 2, NULL, widths[i / 2][0], widths[i / 2][1], 1.25F};
        operand x = columns(sketch_input(s, 3 * rope.head_width + 1, 0), 1, 3 * rope.head_width);

        sketch_output(s, op_rope(s, x, rope));
        sketch_output(s, op_rope(s, op_pick(s, x), rope));
        rope.pairing = !rope.pairing;
        sketch_output(s, op_rope(s, x, rope));

        w.first_position = i < 4 ? 0 : 131072 - 11;
        check(s, &w, 4e-7);
    }
}

TEST(activations_hold_over_the_whole_range_with_each_kind_of_multiplicand)
{
    static const float scales[] = {1e-3F, 1, 12, 200, 1e15F};

    for (size_t i = 0; i < COUNT_OF(scales); i++) {
        struct sketch *s = sketch_new(i);
        struct workload w = {.lengths = {9}, .input_scale = scales[i]};
        operand x = sketch_input(s, 203, 0);
        operand m = op_norm(s, sketch_input(s, 203, 0), (struct tenon_norm){.group_width = 203});
        operand one = columns(m, 7, 1);

        for (uint32_t activation = 0; activation <= TENON_ACT_RELU; activation++) {
            sketch_output(s, op_act(s, x, NULL, activation));
            sketch_output(s, op_act(s, x, &m, activation));
            sketch_output(s, op_act(s, x, &one, activation));
        }
        check(s, &w, 1e-6);
    }
}

TEST(add_concat_and_pick_follow_columns_and_wanted_rows)
{
    struct sketch *s = sketch_new(1);
    operand a = sketch_input(s, 21, TENON_ROWS_ALL);
    operand b = sketch_input(s, 13, TENON_ROWS_WANTED);
    operand picked = op_pick(s, columns(a, 4, 13));

    sketch_output(s, op_add(s, columns(a, 0, 9), columns(a, 12, 9), -0.3F));
    sketch_output(s, op_concat(s, columns(b, 1, 3), op_add(s, picked, b, 1)));
    sketch_output(s, a);
    check(s, &few_rows, 1e-7);
}

static struct sketch *attention(struct tenon_attend op, enum tenon_rows q_rows)
{
    struct sketch *s = sketch_new(1);
    uint32_t k_width = op.n_kv_heads * op.key_width;
    uint32_t v_width = op.n_kv_heads * op.value_width;
    operand q = sketch_input(s, op.n_heads * op.key_width, q_rows);
    operand kv = sketch_input(s, k_width + v_width, TENON_ROWS_ALL);

    sketch_output(s, op_attend(s, q, columns(kv, 0, k_width), columns(kv, k_width, v_width), op));
    return s;
}

TEST(attention_takes_any_head_width_and_group_size)
{
    /* heads, KV heads, key width, value width */
    static const uint32_t shapes[][4] = {
        {1, 1, 1, 1},   {2, 2, 16, 16}, {4, 2, 48, 48},   {9, 3, 64, 64},   {5, 1, 80, 80},
        {7, 1, 96, 20}, {4, 1, 7, 33},  {2, 1, 128, 128}, {1, 1, 256, 256}, {50, 1, 8, 8},
    };
    struct workload w = {.lengths = {141, 1, 18}, .n_wanted = {21, 1, 0}};

    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        struct tenon_attend op = {
            0, 0, shapes[i][0], shapes[i][1], shapes[i][2], shapes[i][3], .scale = 0.4F};

        check(attention(op, i % 3 ? TENON_ROWS_WANTED : TENON_ROWS_ALL), &w, FLOAT_TOLERANCE);
    }
}

TEST(attention_keeps_to_its_window_and_reads_no_page_behind_it)
{
    static const uint32_t windows[] = {1, 2, 5, 16, 17, 128, 150};
    struct workload w = {.lengths = {300, 20}};

    for (size_t i = 0; i < COUNT_OF(windows); i++) {
        struct tenon_attend op = {0, 1, 1 + i % 2, 1, 8, 8, .scale = 1, .window = windows[i]};

        check_in_chunks(attention(op, TENON_ROWS_ALL), &w, 1 + 6 * (i % 3), FLOAT_TOLERANCE);
    }
}

TEST(attention_caps_scores_and_looks_ahead_when_asked)
{
    struct workload w = {.lengths = {140, 3}, .input_scale = 3};
    struct tenon_attend op = {0, 0, 4, 2, 12, 12, .scale = 0.7F, .soft_cap = 5};

    check(attention(op, TENON_ROWS_ALL), &w, 1e-5);

    op.bidirectional = 1;
    check_in_chunks(attention(op, TENON_ROWS_ALL), &w, 0, 1e-5);

    op.window = 9;
    check_in_chunks(attention(op, TENON_ROWS_ALL), &w, 0, 1e-5);
}

/* One KV head and few queries make the threads share out the blocks. */
TEST(attention_over_many_blocks_is_the_same_split_or_whole)
{
    struct workload w = {.lengths = {1500, 700}, .n_wanted = {20, 9}, .input_scale = 2};

    for (uint32_t window = 0; window <= 600; window += 600) {
        struct tenon_attend op = {0, window > 0, 3, 1, 16, 16, .scale = 1, .window = window};

        check_in_chunks(attention(op, TENON_ROWS_WANTED), &w, window ? 7 : 1, 1e-5);
    }
}

TEST(attention_reaches_the_end_of_a_context_of_131072)
{
    struct workload w = {.lengths = {131072}, .n_wanted = {2}};
    struct tenon_attend op = {0, 0, 2, 1, 4, 4, .scale = 4};
    struct sketch *s = attention(op, TENON_ROWS_WANTED);

    assert_matches_reference(s, &w, (struct manner){.chunk_rows = 4096}, FLOAT_TOLERANCE);
    sketch_free(s);
}

TEST(keys_and_values_are_rounded_and_clamped_to_f16)
{
    static const float scales[] = {1e-7F, 1e-4F, 1, 1e5F, 1e12F};

    /* With a window of 1, the output is the stored value itself. */
    for (size_t i = 0; i < COUNT_OF(scales); i++) {
        struct workload w = {.lengths = {200}, .input_scale = scales[i]};
        struct tenon_attend op = {0, 1, 1, 1, 8, 250, .scale = 1, .window = 1};

        check_in_chunks(attention(op, TENON_ROWS_ALL), &w, 50, 0);
    }
}

TEST(a_whole_model_matches_the_reference)
{
    struct workload w = {.lengths = {50, 3}, .n_wanted = {9, 1}};

    check(sketch_transformer(&sketch_types[0]), &w, 1e-3);
    check(sketch_transformer(&sketch_types[3]), &w, 2e-3);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(embed_scales_the_row_of_a_token_or_a_position),
        cmocka_unit_test(norms_of_each_kind_work_on_groups_of_any_width),
        cmocka_unit_test(linear_takes_every_type_at_any_width),
        cmocka_unit_test(linear_fills_a_head_of_50257_and_a_batch_of_many_bands),
        cmocka_unit_test(linear_does_not_saturate_on_extreme_codes),
        cmocka_unit_test(linear_survives_activations_that_are_tiny_or_huge),
        cmocka_unit_test(rope_turns_both_pairings_up_to_the_end_of_a_long_context),
        cmocka_unit_test(activations_hold_over_the_whole_range_with_each_kind_of_multiplicand),
        cmocka_unit_test(add_concat_and_pick_follow_columns_and_wanted_rows),
        cmocka_unit_test(attention_takes_any_head_width_and_group_size),
        cmocka_unit_test(attention_keeps_to_its_window_and_reads_no_page_behind_it),
        cmocka_unit_test(attention_caps_scores_and_looks_ahead_when_asked),
        cmocka_unit_test(attention_over_many_blocks_is_the_same_split_or_whole),
        cmocka_unit_test(attention_reaches_the_end_of_a_context_of_131072),
        cmocka_unit_test(keys_and_values_are_rounded_and_clamped_to_f16),
        cmocka_unit_test(a_whole_model_matches_the_reference),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
