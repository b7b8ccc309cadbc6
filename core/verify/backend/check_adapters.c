/* tenon/lora.h, for a backend that has it. */
#include "reference.h"

#include <math.h>

struct made {
    struct tenon_adapter abi;
    struct tenon_delta deltas[2 * SKETCH_CAPACITY];
    const struct tenon_delta *list[2 * SKETCH_CAPACITY];
};

static const float *random_floats(struct sketch *s, size_t n_rows, size_t n_columns)
{
    float *floats = trial_alloc(n_rows * n_columns, sizeof(float));

    for (size_t i = 0; i < n_rows * n_columns; i++)
        floats[i] = sketch_signed(&s->random) * sqrtf(3.0F / n_columns);
    return floats;
}

static void add_delta(struct made *made, struct sketch *s, const struct tenon_linear *linear,
                      uint32_t first, uint32_t width, uint32_t rank)
{
    struct tenon_delta *delta = &made->deltas[made->abi.n_deltas];

    *delta = (struct tenon_delta){TENON_DELTA_SIZE, linear->adapter_site, first, width,
                                  .rank = rank,     .scale = 0.5F};
    delta->down = random_floats(s, rank, linear->weight->n_columns);
    delta->up = random_floats(s, width, rank);
    made->list[made->abi.n_deltas++] = delta;
}

/* The LINEARs get in turn a whole delta, two with gaps around them, and none. */
static struct made *make_adapter(struct sketch *s, uint32_t turn, uint32_t rank)
{
    struct made *made = trial_alloc(1, sizeof(*made));

    made->abi = (struct tenon_adapter){TENON_ADAPTER_SIZE, 0, made->list};
    for (const struct sketch_op *op = s->ops; op < s->ops + s->program.n_ops; op++) {
        uint32_t width = s->values[op->abi.output].width;

        if (op->abi.kind != TENON_OP_LINEAR || ++turn % 3 == 0)
            continue;

        if (turn % 3 == 1) {
            add_delta(made, s, &op->linear, 0, width, rank);
        } else {
            add_delta(made, s, &op->linear, width / 2, width / 2 - 1, rank);
            add_delta(made, s, &op->linear, 1, width / 3, 1);
        }
    }
    return made;
}

static void a_batch_mixes_adapters_of_any_rank(void)
{
    static const uint32_t ranks[] = {3, 33, TENON_MAX_RANK};

    trial_feature(TENON_LORA_ID);
    for (uint32_t i = 0; i < COUNT_OF(ranks); i++) {
        struct sketch *s = sketch_new(i);
        struct workload w = {.lengths = {3, 2, i == 0 ? 65 : 1}, .n_wanted = {1, 1, 1}};
        operand x = sketch_input(s, 96, TENON_ROWS_ALL);
        const struct tenon_tensor *wide = sketch_matrix(s, TENON_TYPE_F16, i == 1 ? 2100 : 9, 96);
        operand y = sketch_linear(s, x, sketch_matrix(s, TENON_TYPE_Q8_0, 37, 96), true);

        sketch_output(s, sketch_add(s, sketch_columns(x, 2, 37), y, 0.5F));
        sketch_output(s, sketch_linear(s, sketch_pick(s, x), wide, false));

        w.adapters[0] = &make_adapter(s, 0, ranks[i])->abi;
        w.adapters[2] = &make_adapter(s, 1, 8)->abi;
        reference_check(s, &w, 5, trial_product_tolerance(2e-4));
    }
}

static void a_model_with_adapters_matches_the_reference(void)
{
    struct sketch *s = sketch_transformer(&sketch_types[0]);
    struct workload w = {.lengths = {5, 9, 4}, .n_wanted = {2, 1, 1}};

    trial_feature(TENON_LORA_ID);
    w.adapters[1] = &make_adapter(s, 0, 4)->abi;
    w.adapters[2] = &make_adapter(s, 1, 7)->abi;
    reference_check(s, &w, 2, fmax(2e-3, 3 * trial_product_tolerance(0)));
}

static void a_row_with_no_adapter_keeps_its_bits(void)
{
    struct sketch *s = sketch_transformer(&sketch_types[4]);
    struct workload w = {.lengths = {5, 4}, .n_wanted = {1, 1}};

    trial_feature(TENON_LORA_ID);

    struct outcome plain = rig_run(s, &w, (struct manner){0});

    w.adapters[1] = &make_adapter(s, 0, 4)->abi;

    struct outcome mixed = rig_run(s, &w, (struct manner){0});

    trial_expect(plain.values[SKETCH_LOGITS] != mixed.values[SKETCH_LOGITS]);
    plain.count = mixed.count = SKETCH_LOGITS;
    rig_expect_same(plain, mixed);
}

static void a_slot_changes_only_when_a_load_succeeds(void)
{
    const struct tenon_lora *lora = trial_feature(TENON_LORA_ID);
    struct sketch *s = sketch_transformer(&sketch_types[0]);
    struct tenon_limits *limits = rig_limits(8);
    struct solo *solo = rig_solo(s, 0, 3, 0);
    struct made *first = make_adapter(s, 0, 4);
    struct made *second = make_adapter(s, 1, 2);
    struct tenon_delta good = second->deltas[0];

    limits->n_adapter_slots = solo->sequence.adapter_slot = 2;

    struct tenon_instance *instance = trial_load(&s->program, limits);

    trial_refused(trial.backend->submit(instance, &solo->batch, &trial.err), TENON_EINVAL);
    trial_refused(lora->load_adapter(instance, 2, &first->abi, &trial.err), TENON_EINVAL);
    trial_ok(lora->load_adapter(instance, 1, &first->abi, &trial.err));

    struct outcome expected = rig_step(instance, solo, SKETCH_LOGITS);

    second->deltas[0].site = 9999;
    trial_refused(lora->load_adapter(instance, 1, &second->abi, &trial.err), TENON_EINVAL);
    second->deltas[0] = good;
    second->deltas[0].first_column = UINT32_MAX;
    trial_refused(lora->load_adapter(instance, 1, &second->abi, &trial.err), TENON_EINVAL);
    rig_expect_same(expected, rig_step(instance, solo, SKETCH_LOGITS));

    second->deltas[0] = good;
    trial_ok(lora->load_adapter(instance, 1, &second->abi, &trial.err));
    trial_expect(rig_step(instance, solo, SKETCH_LOGITS).values[0] != expected.values[0]);

    trial_ok(lora->load_adapter(instance, 1, &first->abi, &trial.err));
    rig_expect_same(expected, rig_step(instance, solo, SKETCH_LOGITS));
}

const struct trial_check trial_adapter_checks[] = {
    {"a batch mixes adapters of any rank", .run = a_batch_mixes_adapters_of_any_rank},
    {"a model with adapters matches the reference",
     .run = a_model_with_adapters_matches_the_reference},
    {"a row with no adapter keeps its bits", .run = a_row_with_no_adapter_keeps_its_bits},
    {"a slot changes only when a load succeeds", .run = a_slot_changes_only_when_a_load_succeeds},
    {0},
};
