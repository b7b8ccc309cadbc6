/* CONV1D and DELTA_RULE against the reference, and the rules of state slots. */
#include "reference.h"

#define N_FORKS 3

static const struct workload few_rows = {.lengths = {1, 21, 7}, .n_wanted = {1, 0, 4}};

/* Then again as when drafts are checked. */
static void check(const struct sketch *s, const struct workload *w, double tolerance)
{
    struct manner drafting = {2, 5, .page_seed = 3, .rewinds = true};

    reference_check(s, w, 2, trial_tolerance(tolerance));
    rig_expect_same(rig_run(s, w, (struct manner){0}), rig_run(s, w, drafting));
}

static void a_convolution_takes_any_width_and_number_of_taps(void)
{
    /* width, taps */
    static const uint32_t shapes[][2] = {{1, 1}, {5, 2}, {64, 4}, {37, 3}, {133, 8}, {2100, 4}};

    for (uint32_t i = 0; i < COUNT_OF(shapes) - !trial.options->is_thorough; i++) {
        struct sketch *s = sketch_new(i);
        operand x = sketch_columns(sketch_input(s, shapes[i][0] + 3, 0), 2, shapes[i][0]);
        operand y = sketch_conv1d(s, x, shapes[i][1], i % (TENON_ACT_RELU + 1));

        sketch_output(s, y);
        sketch_output(s, sketch_conv1d(s, y, shapes[i][1], TENON_ACT_SILU));
        check(s, &few_rows, 2e-6);
    }
}

/* Its operands lie side by side in one input. Keys have length 1, which keeps the state bounded. */
static struct sketch *delta_rule(struct tenon_delta_rule op, float gate_scale)
{
    struct sketch *s = sketch_new(op.key_width);
    uint32_t k_width = op.n_key_heads * op.key_width;
    uint32_t v_width = op.n_value_heads * op.value_width;
    operand x = sketch_input(s, 1 + 2 * k_width + v_width, TENON_ROWS_ALL);
    operand small = sketch_input(s, 2 * op.n_value_heads, TENON_ROWS_ALL);
    operand gates = sketch_add(s, small, small, gate_scale - 1);
    struct tenon_norm unit = {.kind = TENON_NORM_L2, .group_width = op.key_width, .epsilon = 1e-6F};
    operand inputs[] = {
        sketch_columns(x, 1, k_width),
        sketch_norm(s, sketch_columns(x, 1 + k_width, k_width), unit),
        sketch_columns(x, 1 + 2 * k_width, v_width),
        sketch_columns(gates, 0, op.n_value_heads),
        sketch_columns(gates, op.n_value_heads, op.n_value_heads),
    };

    sketch_output(s, sketch_delta_rule(s, inputs, op));
    return s;
}

static void the_delta_rule_takes_any_heads_in_either_order(void)
{
    /* key heads, value heads, key width, value width */
    static const uint32_t shapes[][4] = {
        {1, 1, 1, 1},   {2, 6, 16, 16},   {3, 6, 7, 33},   {2, 4, 40, 9},
        {1, 2, 64, 70}, {1, 1, 128, 128}, {2, 4, 256, 64}, {4, 8, 128, 128},
    };

    for (uint32_t i = 0; i < COUNT_OF(shapes) - (trial.options->is_thorough ? 0 : 2); i++) {
        struct tenon_delta_rule op = {
            .n_key_heads = shapes[i][0],
            .n_value_heads = shapes[i][1],
            .key_width = shapes[i][2],
            .value_width = shapes[i][3],
            .head_order = i % 2,
            .scale = 0.7F,
        };

        check(delta_rule(op, 2), &few_rows, 4e-6);
    }
}

static void the_delta_rules_gates_hold_over_their_whole_range(void)
{
    static const float scales[] = {1, 8, 32, 128, 0x1p23F};
    struct tenon_delta_rule op = {
        .n_key_heads = 1, .n_value_heads = 5, .key_width = 4, .value_width = 3, .scale = 1};

    for (size_t i = 0; i < COUNT_OF(scales); i++)
        check(delta_rule(op, scales[i]), &few_rows, 4e-6);
}

static void the_delta_rule_remembers_along_a_long_prompt(void)
{
    struct workload w = {.lengths = {trial.options->is_thorough ? 2000 : 150}};
    struct tenon_delta_rule op = {
        .n_key_heads = 1, .n_value_heads = 2, .key_width = 32, .value_width = 8, .scale = 1};
    struct sketch *s = delta_rule(op, 1);

    /* The first tensor holds the rates. */
    ((float *)s->tensors[0].bytes)[0] = 0;
    ((float *)s->tensors[0].bytes)[1] = -0.01F;
    reference_check(s, &w, 67, trial_tolerance(2e-5));
}

static void no_manner_of_running_a_hybrid_model_changes_a_bit(void)
{
    static const struct workload few = {.lengths = {24, 1, 3}, .n_wanted = {7, 1, 0}};
    static const struct workload many = {.lengths = {135, 1, 20}, .n_wanted = {29, 1, 0}};
    static const struct manner manners[] = {
        {2, 6, .page_seed = 1, .rewinds = true},
        {3, 1, .alone = true},
        {1, 50, .page_seed = 2},
        {0, 2, .alone = true, .rewinds = true},
        {2, 17, .page_seed = 3, .rewinds = true},
    };
    bool is_thorough = trial.options->is_thorough;

    for (size_t type = 0; type <= 4; type += 4) {
        struct sketch *s = sketch_hybrid(sketch_types[type].type, true);
        struct outcome expected = rig_run(s, is_thorough ? &many : &few, (struct manner){0});

        for (size_t i = 0; i < (is_thorough ? COUNT_OF(manners) : 1); i++)
            rig_expect_same(expected, rig_run(s, is_thorough ? &many : &few, manners[i]));
    }
}

/* A value that is an output cannot be fused away, and keeps its memory to the end. */
static void fusing_changes_no_bit_of_a_hybrid_model(void)
{
    struct sketch *s = sketch_hybrid(TENON_TYPE_Q8_0, false);
    struct workload w = {.lengths = {9}, .n_wanted = {4}};
    struct outcome fused = rig_run(s, &w, (struct manner){0});

    for (uint32_t i = 0; i < s->program.n_values; i++)
        sketch_output(s, (operand){.value = i});
    rig_expect_same(fused,
                    (struct outcome){fused.count, rig_run(s, &w, (struct manner){0}).values});
}

/* Its last row keeps the state. Slots are numbered as in a sequence. */
static struct solo *solo_with_slots(const struct sketch *s, uint32_t position, uint32_t n_rows,
                                    uint32_t read_slot, uint32_t write_slot)
{
    struct solo *solo = rig_solo(s, position, n_rows, 0);
    uint32_t *write_slots = trial_alloc(n_rows, sizeof(*write_slots));

    write_slots[n_rows - 1] = write_slot;
    solo->sequence.read_slot = read_slot;
    solo->sequence.write_slots = write_slot ? write_slots : NULL;
    return solo;
}

static struct outcome step(struct tenon_instance *instance, const struct solo *solo)
{
    return rig_step(instance, solo, SKETCH_LOGITS);
}

static void a_slot_carries_a_sequence_to_another_instance(void)
{
    struct sketch *s = sketch_hybrid(TENON_TYPE_F32, false);
    struct tenon_limits *limits = rig_limits(9);
    struct tenon_instance *first = trial_load(&s->program, limits);
    struct tenon_instance *second = trial_load(&s->program, limits);
    uint64_t page_bytes[SKETCH_GROUPS] = {1, 1, 0};

    /* No op uses the first two groups. */
    trial_ok(rig_measure(s, limits, page_bytes));
    trial_expect(page_bytes[0] == 0 && page_bytes[1] == 0 && page_bytes[2] > 0);

    /* The batch is still in flight, and the copies must come after it. */
    trial_ok(rig_submit(first, solo_with_slots(s, 0, 6, 0, 1)));
    for (uint32_t group = 0; group < SKETCH_GROUPS; group++)
        rig_move_page(first, second, group, 0, 1, page_bytes[group]);
    rig_wait(first);

    struct outcome moved = step(second, solo_with_slots(s, 6, 3, 2, 0));

    rig_expect_same(moved, step(first, solo_with_slots(s, 6, 3, 1, 0)));
    rig_expect_same(moved, step(first, solo_with_slots(s, 0, 9, 0, 0)));
}

static void several_sequences_read_one_slot_and_leave_it_as_it_was(void)
{
    struct sketch *s = sketch_hybrid(TENON_TYPE_F32, false);
    struct tenon_limits *limits = rig_limits(12);
    const struct tenon_sequence *forks[N_FORKS];
    uint32_t tokens[12];
    struct tenon_batch batch = {TENON_BATCH_SIZE, 0, N_FORKS, .tokens = tokens, .sequences = forks};

    limits->max_sequences = N_FORKS;
    struct tenon_instance *instance = trial_load(&s->program, limits);

    /* Fork i goes on from the fifth position for i + 1 rows. */
    step(instance, solo_with_slots(s, 0, 5, 0, 1));
    for (uint32_t i = 0; i < N_FORKS; i++) {
        forks[i] = &solo_with_slots(s, 5, i + 1, 1, i + 2)->sequence;
        for (uint32_t row = 0; row <= i; row++)
            tokens[batch.n_rows++] = rig_token(s, 0, 5 + row);
    }
    trial_ok(trial.backend->submit(instance, &batch, &trial.err));
    rig_wait(instance);

    struct outcome expected = step(instance, solo_with_slots(s, 0, 10, 0, 0));

    for (uint32_t i = 0; i <= N_FORKS; i++)
        rig_expect_same(expected, step(instance, solo_with_slots(s, 5 + i, 5 - i, i + 1, 0)));
}

static struct sketch_op *find_op(struct sketch *s, enum tenon_op_kind kind)
{
    struct sketch_op *op = s->ops;

    while (op->abi.kind != kind)
        op++;
    return op;
}

static void unknown_attributes_and_slots_that_do_not_exist_are_refused(void)
{
    struct sketch *s = sketch_hybrid(TENON_TYPE_F32, false);
    struct tenon_limits *limits = rig_limits(8);
    struct tenon_instance *instance = trial_load(&s->program, limits);
    uint32_t *choices[] = {
        &find_op(s, TENON_OP_ROUTE)->route.over_chosen,
        &find_op(s, TENON_OP_EXPERTS)->experts.activation,
        &find_op(s, TENON_OP_CONV1D)->conv1d.activation,
        &find_op(s, TENON_OP_DELTA_RULE)->delta_rule.head_order,
        &s->groups[2].kind,
    };
    uint64_t page_bytes[SKETCH_GROUPS];

    for (size_t i = 0; i < COUNT_OF(choices); i++)
        trial_spoils(rig_measure(s, limits, page_bytes), *choices[i], 999, TENON_EUNSUPPORTED);

    struct outcome expected = step(instance, solo_with_slots(s, 0, 5, 0, 0));

    step(instance, solo_with_slots(s, 0, 2, 0, RIG_SLOTS));
    trial_refused(rig_submit(instance, solo_with_slots(s, 2, 3, RIG_SLOTS + 1, RIG_SLOTS)),
                  TENON_EINVAL);
    trial_refused(rig_submit(instance, solo_with_slots(s, 2, 3, RIG_SLOTS, RIG_SLOTS + 1)),
                  TENON_EINVAL);
    trial_refused(trial.backend->copy_page(instance, 2, 0, RIG_SLOTS, &trial.err), TENON_EINVAL);
    rig_expect_same(expected, step(instance, solo_with_slots(s, 2, 3, RIG_SLOTS, 0)));
}

const struct trial_check trial_state_checks[] = {
    {"state: a convolution takes any width and number of taps",
     .run = a_convolution_takes_any_width_and_number_of_taps},
    {"state: the delta rule takes any heads in either order",
     .run = the_delta_rule_takes_any_heads_in_either_order},
    {"state: the delta rule's gates hold over their whole range",
     .run = the_delta_rules_gates_hold_over_their_whole_range},
    {"state: the delta rule remembers along a long prompt",
     .run = the_delta_rule_remembers_along_a_long_prompt},
    {"state: no manner of running a hybrid model changes a bit",
     .run = no_manner_of_running_a_hybrid_model_changes_a_bit},
    {"state: fusing changes no bit of a hybrid model",
     .run = fusing_changes_no_bit_of_a_hybrid_model},
    {"state: a slot carries a sequence to another instance",
     .run = a_slot_carries_a_sequence_to_another_instance},
    {"state: several sequences read one slot and leave it as it was",
     .run = several_sequences_read_one_slot_and_leave_it_as_it_was},
    {"state: unknown attributes and slots that do not exist are refused",
     .run = unknown_attributes_and_slots_that_do_not_exist_are_refused},
    {0},
};
