/* A row's result is a function of its own sequence alone, to the bit. */
#include "cpu/reference.h"
#include "unit.h"

#include <math.h>

#define RANDOM_PROGRAMS 150
#define RANDOM_OPS 24

static const struct workload conversations = {.lengths = {135, 1, 20}, .n_wanted = {9, 1, 0}};

TEST(no_manner_of_running_a_model_changes_a_bit)
{
    static const struct manner manners[] = {
        {"1", .alone = true, .page_seed = 1},
        {"3", .chunk_rows = 1, .page_seed = 2},
        {"1", .chunk_rows = 1, .alone = true},
        {"2", .chunk_rows = 2, .alone = true},
        {"3", .chunk_rows = 3, .alone = true},
        {"2", .chunk_rows = 4, .alone = true},
        {"2", .chunk_rows = 17},
        {"3", .chunk_rows = 128},
        {"3", "portable", .chunk_rows = 50},
    };

    for (size_t i = 0; i < COUNT_OF(sketch_types); i++) {
        struct sketch *s = sketch_transformer(&sketch_types[i]);
        struct outcome expected = rig_run(s, &conversations, (struct manner){0});

        for (size_t j = 0; j < COUNT_OF(manners); j++)
            assert_same_bits(expected, rig_run(s, &conversations, manners[j]));

        free(expected.values);
        sketch_free(s);
    }
}

TEST(a_row_is_the_same_whichever_others_are_wanted)
{
    struct sketch *s = sketch_transformer(&sketch_types[4]);
    struct workload w = {.lengths = {135}, .n_wanted = {135}};
    struct outcome all = rig_run(s, &w, (struct manner){0});
    size_t width = all.count / 135;

    w.n_wanted[0] = 1;
    assert_same_bits((struct outcome){width, all.values + all.count - width},
                     rig_run(s, &w, (struct manner){.chunk_rows = 64}));

    free(all.values);
    sketch_free(s);
}

TEST(a_row_of_nan_spoils_no_row_before_it)
{
    struct sketch *s = sketch_transformer(&sketch_types[0]);
    struct sketch_tensor *table = &s->tensors[0];
    struct workload w = {.lengths = {7}, .n_wanted = {7}};

    /* The head shares the table, so look at the hidden state before it. */
    s->outputs[0] = s->ops[s->program.n_ops - 1].operands[0].value;

    struct outcome clean = rig_run(s, &w, (struct manner){0});
    size_t width = clean.count / 7;

    memset(table->bytes + workload_token(s, 0, 6) * table->abi.row_bytes, 0xff, sizeof(float));
    struct outcome spoiled = rig_run(s, &w, (struct manner){0});

    assert_true(isnan(spoiled.values[6 * width]));
    clean.count = spoiled.count = 6 * width;
    assert_same_bits(clean, spoiled);

    free(clean.values);
    sketch_free(s);
}

/* Some columns of a value with these rows: most often all of one of the latest. */
static operand random_operand(struct sketch *s, enum tenon_rows rows, uint32_t width)
{
    uint32_t value = s->program.n_values - 1;

    while (s->values[value].rows != rows || s->values[value].width < width ||
           random_below(&s->random, 3) == 0)
        value = (value ? value : s->program.n_values) - 1;

    uint32_t first = random_below(&s->random, s->values[value].width - width + 1);
    return (operand){TENON_OPERAND_SIZE, value, first, width};
}

static operand random_linear(struct sketch *s, operand x, uint32_t n_types)
{
    enum tenon_type type = sketch_types[random_below(&s->random, n_types)].type;

    return op_linear(s, x, sketch_matrix(s, type, 32, x.width), random_below(&s->random, 2));
}

static void add_random_op(struct sketch *s, uint32_t n_types)
{
    enum tenon_rows rows = random_below(&s->random, 4) == 0;
    operand a = random_operand(s, rows, 32);
    operand b = random_operand(s, rows, 32);
    operand k = random_operand(s, TENON_ROWS_ALL, 32);
    operand v = random_operand(s, TENON_ROWS_ALL, 32);
    uint32_t coin = random_below(&s->random, 2);
    uint32_t activation = random_below(&s->random, TENON_ACT_RELU + 1);
    struct tenon_rope rope = {0, coin, NULL, 16U << random_below(&s->random, 2), 8, 1};

    switch (random_below(&s->random, 11)) {
    case 0:
        op_norm(s, a, (struct tenon_norm){.group_width = 16U << coin, .epsilon = 0.1F});
        break;
    case 1:
        op_rope(s, a, rope);
        break;
    case 2:
        op_attend(s, a, coin ? op_rope(s, k, rope) : k, v,
                  (struct tenon_attend){0, 0, 2, 2, 16, 16, .scale = 0.2F});
        break;
    case 3:
        op_act(s, a, coin ? &b : NULL, activation);
        break;
    case 4:
        op_add(s, a, b, 0.5F);
        break;
    case 5:
        op_add(s, a, random_linear(s, b, n_types), -1);
        break;
    case 6:
        b = random_linear(s, coin ? a : b, n_types);
        op_act(s, random_linear(s, a, n_types), &b, activation);
        break;
    case 7:
        coin ? op_concat(s, a, b) : op_pick(s, k);
        break;
    case 8:
        for (uint32_t i = 0; i < 2 + coin; i++)
            random_linear(s, k, n_types);
        break;
    default:
        random_linear(s, a, n_types);
    }
}

/* Its outputs are the values that nothing reads, and a few more. */
static struct sketch *random_program(uint64_t seed, uint32_t n_types)
{
    struct sketch *s = sketch_new(seed);
    bool is_read[SKETCH_CAPACITY] = {false};

    sketch_input(s, 32, TENON_ROWS_ALL);
    sketch_input(s, 32, TENON_ROWS_WANTED);
    while (s->program.n_ops < RANDOM_OPS)
        add_random_op(s, n_types);

    for (uint32_t i = 0; i < s->program.n_ops; i++) {
        for (uint32_t j = 0; j < s->ops[i].abi.n_inputs; j++)
            is_read[s->ops[i].operands[j].value] = true;
    }
    for (uint32_t i = 0; i < s->program.n_values; i++) {
        if (!is_read[i] || random_below(&s->random, 16) == 0)
            sketch_output(s, (operand){.value = i});
    }
    return s;
}

/* Small inputs, because chains of products would magnify the rounding of large ones. */
TEST(random_programs_match_the_reference)
{
    struct workload w = {.lengths = {7, 2}, .n_wanted = {3, 1}, .input_scale = 0.25F};

    for (uint64_t seed = 0; seed < RANDOM_PROGRAMS; seed++) {
        struct sketch *s = random_program(seed, 4);

        assert_matches_reference(s, &w, (struct manner){.chunk_rows = seed % 5}, 3e-3);
        sketch_free(s);
    }
}

/* A value that is an output cannot be fused away, and keeps its memory to the end. */
TEST(fusing_and_sharing_scratch_change_no_bit)
{
    struct workload w = {.lengths = {9}, .n_wanted = {4}};

    for (uint64_t seed = 0; seed < RANDOM_PROGRAMS; seed++) {
        struct sketch *s = random_program(RANDOM_PROGRAMS + seed, 6);
        struct outcome fused = rig_run(s, &w, (struct manner){0});

        for (uint32_t i = 0; i < s->program.n_values; i++)
            sketch_output(s, (operand){.value = i});

        struct outcome plain = rig_run(s, &w, (struct manner){0});
        plain.count = fused.count;
        assert_same_bits(fused, plain);

        free(fused.values);
        sketch_free(s);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_manner_of_running_a_model_changes_a_bit),
        cmocka_unit_test(a_row_is_the_same_whichever_others_are_wanted),
        cmocka_unit_test(a_row_of_nan_spoils_no_row_before_it),
        cmocka_unit_test(random_programs_match_the_reference),
        cmocka_unit_test(fusing_and_sharing_scratch_change_no_bit),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
