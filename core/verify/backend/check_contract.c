/* What tenon/backend.h promises besides arithmetic: pages, instances, order and refusals. */
#include "rig.h"

#include <stdio.h>
#include <string.h>

enum { LATER_BYTES = sizeof((struct sketch_tensor *)0)->later };

static void pages_carry_a_sequence_to_another_instance(void)
{
    struct sketch *s = sketch_transformer(&sketch_types[0]);
    uint32_t n_rows = trial.info->page_tokens + 4;
    struct tenon_limits *limits = rig_limits(n_rows + 5);
    struct tenon_instance *first = trial_load(&s->program, limits);
    struct tenon_instance *second = trial_load(&s->program, limits);
    uint32_t n_pages = limits->n_pages[0] / 2;
    uint64_t page_bytes[2];

    /* The batch is still in flight, and the copies must come after it. */
    trial_ok(rig_measure(s, limits, page_bytes));
    trial_ok(rig_submit(first, rig_solo(s, 0, n_rows, 0)));
    for (uint32_t i = 0; i < 2 * n_pages; i++)
        rig_move_page(first, second, i % 2, i / 2, n_pages + i / 2, page_bytes[i % 2]);
    rig_wait(first);

    struct outcome moved = rig_step(second, rig_solo(s, n_rows, 5, n_pages), SKETCH_LOGITS);

    rig_expect_same(moved, rig_step(first, rig_solo(s, n_rows, 5, 0), SKETCH_LOGITS));
    rig_expect_same(moved, rig_step(first, rig_solo(s, 0, n_rows + 5, n_pages), SKETCH_LOGITS));
}

static void batches_in_flight_end_in_order(void)
{
    enum { N_STEPS = 6 };

    struct sketch *s = sketch_transformer(&sketch_types[0]);
    struct tenon_instance *plain = trial_load(&s->program, rig_limits(N_STEPS + 1));
    struct tenon_instance *ahead = trial_load(&s->program, rig_limits(N_STEPS + 1));
    uint32_t depth = trial.info->max_in_flight ? trial.info->max_in_flight : 1;
    uint32_t n_submitted = 0;

    for (uint32_t i = 0; i < N_STEPS; i++) {
        while (n_submitted < N_STEPS && n_submitted - i < depth)
            trial_ok(rig_submit(ahead, rig_solo(s, n_submitted++, 1, 0)));

        struct outcome expected = rig_step(plain, rig_solo(s, i, 1, 0), SKETCH_LOGITS);

        rig_expect_same(expected,
                        (struct outcome){SKETCH_LOGITS, (float *)rig_wait(ahead)->outputs[0]});
    }

    /* This one is left for unload() to wait for. */
    trial_ok(rig_submit(ahead, rig_solo(s, N_STEPS, 1, 0)));
}

/* A copy as a later host would pass it: longer by some bytes that are 0. */
static void *grow(const void *sized)
{
    uint32_t size = *(const uint32_t *)sized;
    uint32_t *grown = trial_alloc(1, size + LATER_BYTES + sizeof(void *));

    memcpy(grown, sized, size);
    *grown += LATER_BYTES;
    return grown;
}

/* The last of those bytes. */
static uint8_t *later(const void *grown)
{
    return (uint8_t *)grown + *(const uint32_t *)grown - 1;
}

static struct tenon_program *grow_program(struct sketch *s)
{
    static const uint32_t no_attributes = sizeof(uint32_t);

    for (uint32_t i = 0; i < s->n_tensors; i++)
        memcpy(&s->tensors[i], grow(&s->tensors[i].abi), TENON_TENSOR_SIZE + LATER_BYTES);
    for (uint32_t i = 0; i < s->program.n_values; i++)
        s->value_list[i] = grow(s->value_list[i]);
    for (uint32_t i = 0; i < s->program.n_cache_groups; i++)
        s->group_list[i] = grow(s->group_list[i]);

    for (uint32_t i = 0; i < s->program.n_ops; i++) {
        struct sketch_op *op = &s->ops[i];

        for (uint32_t input = 0; input < op->abi.n_inputs; input++)
            op->operand_list[input] = grow(op->operand_list[input]);
        op->abi.attributes = grow(op->abi.attributes ? op->abi.attributes : &no_attributes);
        s->op_list[i] = grow(&op->abi);
    }
    return grow(&s->program);
}

static struct tenon_batch *grow_batch(struct solo *solo)
{
    solo->list[0] = grow(&solo->sequence);
    return grow(&solo->batch);
}

static int measure(const struct tenon_program *program, const struct tenon_limits *limits)
{
    uint64_t page_bytes[SKETCH_GROUPS];
    struct tenon_memory memory = {TENON_MEMORY_SIZE, .page_bytes = page_bytes};

    return trial.backend->measure(trial.device, program, limits, grow(&memory), &trial.err);
}

static void the_larger_structs_of_a_later_host_change_nothing(void)
{
    struct sketch *s = sketch_transformer(&sketch_types[0]);
    struct solo *solo = rig_solo(s, 0, 5, 0);
    struct outcome expected = rig_step(trial_load(&s->program, rig_limits(8)), solo, SKETCH_LOGITS);
    const struct tenon_program *program = grow_program(s);
    const struct tenon_limits *limits = grow(rig_limits(8));
    struct tenon_instance *instance = NULL;
    int status = measure(program, limits);

    /* It has run this program, so a refusal is no reason to skip. */
    if (status == TENON_OK) {
        instance = trial_load(program, limits);
        status = trial.backend->submit(instance, grow_batch(solo), &trial.err);
    }
    if (status != TENON_OK)
        trial_fail("it refused new fields that are 0: %.1000s", trial.err.message);

    rig_expect_same(expected,
                    (struct outcome){SKETCH_LOGITS, (float *)rig_wait(instance)->outputs[0]});
}

static void later_fields_are_refused(void)
{
    struct sketch *s = sketch_transformer(&sketch_types[0]);
    const struct tenon_program *program = grow_program(s);
    const struct tenon_limits *limits = grow(rig_limits(8));

    trial_ok(measure(program, limits));
    trial_spoils(measure(program, limits), *later(limits), 1, TENON_EUNSUPPORTED);
    trial_spoils(measure(program, limits), *later(program), 1, TENON_EUNSUPPORTED);
    trial_spoils(measure(program, limits), *later(program->values[0]), 1, TENON_EUNSUPPORTED);
    trial_spoils(measure(program, limits), *later(program->cache_groups[0]), 1, TENON_EUNSUPPORTED);
    trial_spoils(measure(program, limits), *later(program->ops[1]), 1, TENON_EUNSUPPORTED);
    trial_spoils(measure(program, limits), *later(program->ops[1]->inputs[0]), 1,
                 TENON_EUNSUPPORTED);
    for (uint32_t i = 0; i < s->n_tensors; i++)
        trial_spoils(measure(program, limits), *later(&s->tensors[i].abi), 1, TENON_EUNSUPPORTED);
    for (uint32_t i = 0; i < program->n_ops; i++)
        trial_spoils(measure(program, limits), *later(program->ops[i]->attributes), 1,
                     TENON_EUNSUPPORTED);

    struct tenon_instance *instance = trial_load(program, limits);
    const struct tenon_batch *batch = grow_batch(rig_solo(s, 0, 5, 0));

    trial_spoils(trial.backend->submit(instance, batch, &trial.err), *later(batch), 1,
                 TENON_EUNSUPPORTED);
    trial_spoils(trial.backend->submit(instance, batch, &trial.err), *later(batch->sequences[0]), 1,
                 TENON_EUNSUPPORTED);
}

static void what_it_cannot_know_is_refused(void)
{
    struct sketch *s = sketch_transformer(&sketch_types[0]);
    struct tenon_limits *limits = rig_limits(8);
    uint64_t page_bytes[2];

    later_fields_are_refused();
    trial_spoils(rig_measure(s, limits, page_bytes), s->ops[3].abi.kind, 999, TENON_EUNSUPPORTED);
    trial_spoils(rig_measure(s, limits, page_bytes), s->ops[1].norm.kind, 999, TENON_EUNSUPPORTED);
    trial_spoils(rig_measure(s, limits, page_bytes), s->tensors[0].abi.type, 999,
                 TENON_EUNSUPPORTED);
    trial_spoils(rig_measure(s, limits, page_bytes), s->values[0].rows, 999, TENON_EUNSUPPORTED);
    trial_spoils(rig_measure(s, limits, page_bytes), s->groups[0].kind, 999, TENON_EUNSUPPORTED);
    trial_spoils(rig_measure(s, limits, page_bytes), limits->kv_type, 999, TENON_EUNSUPPORTED);
}

static void a_bad_batch_is_refused_and_the_next_one_runs(void)
{
    struct sketch *s = sketch_transformer(&sketch_types[0]);
    struct tenon_limits *limits = rig_limits(8);
    struct tenon_instance *instance = trial_load(&s->program, limits);
    struct solo *solo = rig_solo(s, 0, 5, 0);
    struct outcome expected = rig_step(instance, solo, SKETCH_LOGITS);
    uint32_t n_pages = limits->n_pages[0];

    trial_spoils(rig_submit(instance, solo), solo->tokens[4], SKETCH_LOGITS, TENON_EINVAL);
    trial_spoils(rig_submit(instance, solo), solo->pages[0], n_pages, TENON_EINVAL);
    trial_spoils(rig_submit(instance, solo), solo->batch.n_rows, 6, TENON_EINVAL);
    trial_spoils(rig_submit(instance, solo), solo->sequence.n_wanted, 6, TENON_EINVAL);
    trial_spoils(rig_submit(instance, solo), solo->sequence.position, 4, TENON_ELIMIT);
    trial_refused(trial.backend->copy_page(instance, 0, 0, n_pages, &trial.err), TENON_EINVAL);
    trial_refused(trial.backend->copy_page(instance, 2, 0, 1, &trial.err), TENON_EINVAL);

    rig_expect_same(expected, rig_step(instance, solo, SKETCH_LOGITS));
}

static int32_t fail_to_read(const struct tenon_tensor *tensor, uint64_t first_row, uint64_t n_rows,
                            void *out, struct tenon_error *err)
{
    (void)tensor;
    (void)first_row;
    (void)n_rows;
    (void)out;
    snprintf(err->message, sizeof(err->message), "the file is cut short");
    return err->status = TENON_EIO;
}

static int load(const struct sketch *s)
{
    struct tenon_instance *instance;
    int status =
        trial.backend->load(trial.device, &s->program, rig_limits(8), &instance, &trial.err);

    if (status == TENON_OK)
        trial.backend->unload(instance);
    return status;
}

static void a_failed_read_fails_the_load(void)
{
    struct sketch *s = sketch_transformer(&sketch_types[0]);

    trial_ok(load(s));
    for (uint32_t i = 0; i < s->n_tensors; i++) {
        trial_spoils(load(s), s->tensors[i].abi.read, fail_to_read, TENON_EIO);
        trial_expect(strstr(trial.err.message, "cut short"));
    }
}

const struct trial_check trial_contract_checks[] = {
    {"pages carry a sequence to another instance",
     .run = pages_carry_a_sequence_to_another_instance},
    {"batches in flight end in order", .run = batches_in_flight_end_in_order},
    {"the larger structs of a later host change nothing",
     .run = the_larger_structs_of_a_later_host_change_nothing},
    {"what it cannot know is refused", .run = what_it_cannot_know_is_refused},
    {"a bad batch is refused and the next one runs",
     .run = a_bad_batch_is_refused_and_the_next_one_runs},
    {"a failed read fails the load", .run = a_failed_read_fails_the_load},
    {0},
};
