/* A row's result is a function of its own sequence alone, to the bit. */
#include "reference.h"

#include <math.h>
#include <string.h>

#define RANDOM_OPS 24

static uint32_t count_programs(void)
{
    return trial.options->is_thorough ? 150 : 10;
}

static void a_whole_model_matches_the_reference(void)
{
    struct workload w = {.lengths = {50, 3}, .n_wanted = {9, 1}};
    uint32_t chunk_rows = trial.options->is_thorough ? 1 : 8;

    /* Its errors are those of a dozen products in a row. */
    double tolerance = 3 * trial_product_tolerance(0);

    reference_check(sketch_transformer(&sketch_types[0]), &w, chunk_rows, fmax(1e-3, tolerance));
    reference_check(sketch_transformer(&sketch_types[3]), &w, chunk_rows, fmax(2e-3, tolerance));
}

static void no_manner_of_running_a_model_changes_a_bit(const struct sketch_type *type)
{
    static const struct workload few = {.lengths = {7, 1, 3}, .n_wanted = {2, 1, 0}};
    static const struct workload many = {.lengths = {135, 1, 20}, .n_wanted = {9, 1, 0}};
    static const struct manner manners[] = {
        {3, 6, .alone = true},
        {3, .alone = true, .page_seed = 1},
        {2, 1, .page_seed = 2},
        {3, 1, .alone = true},
        {0, 2, .alone = true},
        {2, 3, .alone = true},
        {0, 4, .alone = true},
        {.chunk_rows = 17},
        {.variant = 2, .chunk_rows = 128},
        {.variant = 1, .chunk_rows = 50},
    };
    bool is_thorough = trial.options->is_thorough;
    const struct workload *w = is_thorough ? &many : &few;
    struct sketch *s = sketch_transformer(type);
    struct outcome expected = rig_run(s, w, (struct manner){0});

    for (size_t i = 0; i < (is_thorough ? COUNT_OF(manners) : 1); i++)
        rig_expect_same(expected, rig_run(s, w, manners[i]));
}

static void a_row_is_the_same_whichever_others_are_wanted(void)
{
    struct sketch *s = sketch_transformer(&sketch_types[4]);
    uint32_t n_rows = trial.options->is_thorough ? 135 : 67;
    struct workload w = {.lengths = {n_rows}, .n_wanted = {n_rows}};
    struct outcome all = rig_run(s, &w, (struct manner){0});
    size_t width = all.count / n_rows;

    w.n_wanted[0] = 1;
    rig_expect_same((struct outcome){width, all.values + all.count - width},
                    rig_run(s, &w, (struct manner){.chunk_rows = 64}));
}

static void a_row_of_nan_spoils_no_row_before_it(void)
{
    struct sketch *s = sketch_transformer(&sketch_types[0]);
    struct sketch_tensor *table = &s->tensors[0];
    struct workload w = {.lengths = {7}, .n_wanted = {7}};

    /* The head shares the table, so look at the hidden state before it. */
    s->outputs[0] = s->ops[s->program.n_ops - 1].operands[0].value;

    struct outcome clean = rig_run(s, &w, (struct manner){0});
    size_t width = clean.count / 7;

    memset(table->bytes + rig_token(s, 0, 6) * table->abi.row_bytes, 0xff, sizeof(float));
    struct outcome spoiled = rig_run(s, &w, (struct manner){0});

    trial_expect(isnan(spoiled.values[6 * width]));
    clean.count = spoiled.count = 6 * width;
    rig_expect_same(clean, spoiled);
}

/* Some columns of a value with these rows: most often all of one of the latest. */
static operand random_operand(struct sketch *s, enum tenon_rows rows, uint32_t width)
{
    uint32_t value = s->program.n_values - 1;

    while (s->values[value].rows != rows || s->values[value].width < width ||
           sketch_below(&s->random, 3) == 0)
        value = (value ? value : s->program.n_values) - 1;

    uint32_t first = sketch_below(&s->random, s->values[value].width - width + 1);
    return (operand){TENON_OPERAND_SIZE, value, first, width};
}

static operand random_linear(struct sketch *s, operand x, uint32_t n_types)
{
    enum tenon_type type = sketch_types[sketch_below(&s->random, n_types)].type;

    return sketch_linear(s, x, sketch_matrix(s, type, 32, x.width), sketch_below(&s->random, 2));
}

static void add_random_op(struct sketch *s, uint32_t n_types)
{
    enum tenon_rows rows = sketch_below(&s->random, 4) == 0;
    operand a = random_operand(s, rows, 32);
    operand b = random_operand(s, rows, 32);
    operand k = random_operand(s, TENON_ROWS_ALL, 32);
    operand v = random_operand(s, TENON_ROWS_ALL, 32);
    uint32_t coin = sketch_below(&s->random, 2);
    uint32_t activation = sketch_below(&s->random, TENON_ACT_RELU + 1);
    struct tenon_rope rope = {0, coin, NULL, 16U << sketch_below(&s->random, 2), 8, 1};

    switch (sketch_below(&s->random, 11)) {
    case 0:
        sketch_norm(s, a, (struct tenon_norm){.group_width = 16U << coin, .epsilon = 0.1F});
        break;
    case 1:
        sketch_rope(s, a, rope);
        break;
    case 2:
        sketch_attend(s, a, coin ? sketch_rope(s, k, rope) : k, v,
                      (struct tenon_attend){0, 0, 2, 2, 16, 16, .scale = 0.2F});
        break;
    case 3:
        sketch_act(s, a, coin ? &b : NULL, activation);
        break;
    case 4:
        sketch_add(s, a, b, 0.5F);
        break;
    case 5:
        sketch_add(s, a, random_linear(s, b, n_types), -1);
        break;
    case 6:
        b = random_linear(s, coin ? a : b, n_types);
        sketch_act(s, random_linear(s, a, n_types), &b, activation);
        break;
    case 7:
        coin ? sketch_concat(s, a, b) : sketch_pick(s, k);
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
        if (!is_read[i] || sketch_below(&s->random, 16) == 0)
            sketch_output(s, (operand){.value = i});
    }
    return s;
}

/* A chain of products, norms and gates magnifies rounding, and large inputs would make that worse.
 */
static void random_programs_match_the_reference(void)
{
    struct workload w = {.lengths = {7, 2}, .n_wanted = {3, 1}, .input_scale = 0.25F};
    double tolerance = fmax(3e-3, 5 * trial_product_tolerance(0));

    for (uint64_t seed = 0; seed < count_programs(); seed++) {
        struct sketch *s = random_program(seed, 4);

        reference_expect(s, &w, rig_run(s, &w, (struct manner){.chunk_rows = seed % 5}), tolerance);
    }
}

/* A value that is an output cannot be fused away, and keeps its memory to the end. */
static void fusing_and_sharing_scratch_change_no_bit(void)
{
    struct workload w = {.lengths = {9}, .n_wanted = {4}};

    for (uint64_t seed = 0; seed < count_programs(); seed++) {
        struct sketch *s = random_program(1000 + seed, 6);
        struct outcome fused = rig_run(s, &w, (struct manner){0});

        for (uint32_t i = 0; i < s->program.n_values; i++)
            sketch_output(s, (operand){.value = i});

        struct outcome plain = rig_run(s, &w, (struct manner){0});
        plain.count = fused.count;
        rig_expect_same(fused, plain);
    }
}

const struct trial_check trial_exact_checks[] = {
    {"a whole model matches the reference", .run = a_whole_model_matches_the_reference},
    {"no manner of running a model changes a bit",
     .run_with = no_manner_of_running_a_model_changes_a_bit},
    {"a row is the same whichever others are wanted",
     .run = a_row_is_the_same_whichever_others_are_wanted},
    {"a row of nan spoils no row before it", .run = a_row_of_nan_spoils_no_row_before_it},
    {"random programs match the reference", .run = random_programs_match_the_reference},
    {"fusing and sharing scratch change no bit", .run = fusing_and_sharing_scratch_change_no_bit},
    {0},
};
