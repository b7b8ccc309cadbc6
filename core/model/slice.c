#include "model/slice.h"

#include <stdbool.h>

struct cutting {
    struct slice *slice;
    const struct tenon_program *whole;
    uint32_t *renumbered; /* for each value of the whole: its number in the slice plus one, or 0 */
    const struct tenon_value **values;
    const struct tenon_op **ops;
    uint32_t *ends; /* the input, and the output */
};

static uint32_t add_value(struct cutting *cutting, uint32_t value)
{
    struct tenon_program *abi = &cutting->slice->abi;

    cutting->values[abi->n_values] = cutting->whole->values[value];
    cutting->renumbered[value] = ++abi->n_values;
    return abi->n_values - 1;
}

static bool add_op(struct cutting *cutting, const struct tenon_op *original)
{
    struct slice *slice = cutting->slice;
    struct tenon_op *op = arena_copy(&slice->arena, original, sizeof *op);
    struct tenon_operand *operands =
        arena_alloc(&slice->arena, original->n_inputs, sizeof *operands);
    const struct tenon_operand **inputs =
        arena_alloc(&slice->arena, original->n_inputs, sizeof *inputs);

    if (!op || !operands || !inputs)
        return false;

    for (uint32_t i = 0; i < op->n_inputs; i++) {
        operands[i] = *original->inputs[i];
        if (!cutting->renumbered[operands[i].value]) {
            cutting->ends[0] = add_value(cutting, operands[i].value);
            slice->abi.n_inputs++;
        }
        operands[i].value = cutting->renumbered[operands[i].value] - 1;
        inputs[i] = &operands[i];
    }

    op->inputs = inputs;
    op->output = add_value(cutting, op->output);
    cutting->ops[slice->abi.n_ops++] = op;
    return true;
}

static void offer_value(struct cutting *cutting, uint32_t value)
{
    struct tenon_program *abi = &cutting->slice->abi;
    uint32_t number = cutting->renumbered[value];

    if (number != 0 && (abi->n_outputs == 0 || cutting->ends[1] != number - 1)) {
        cutting->ends[1] = number - 1;
        abi->n_outputs++;
    }
}

int slice_init(struct slice *slice, const struct tenon_program *whole, uint32_t first_layer,
               uint32_t end_layer, struct tenon_error *err)
{
    struct cutting cutting = {
        .slice = slice,
        .whole = whole,
        .renumbered = arena_alloc(&slice->arena, whole->n_values, sizeof *cutting.renumbered),
        .values = arena_alloc(&slice->arena, whole->n_values, sizeof *cutting.values),
        .ops = arena_alloc(&slice->arena, whole->n_ops, sizeof *cutting.ops),
        .ends = arena_alloc(&slice->arena, 2, sizeof *cutting.ends),
    };

    if (!cutting.renumbered || !cutting.values || !cutting.ops || !cutting.ends)
        return fail_memory(err);

    slice->abi = (struct tenon_program){
        .size = TENON_PROGRAM_SIZE,
        .n_cache_groups = whole->n_cache_groups,
        .values = cutting.values,
        .ops = cutting.ops,
        .cache_groups = whole->cache_groups,
        .inputs = &cutting.ends[0],
        .outputs = &cutting.ends[1],
    };

    for (uint32_t i = 0; i < whole->n_ops; i++) {
        const struct tenon_op *op = whole->ops[i];

        if (op->layer >= first_layer && op->layer < end_layer && !add_op(&cutting, op))
            return fail_memory(err);
        for (uint32_t k = 0; op->layer >= end_layer && k < op->n_inputs; k++)
            offer_value(&cutting, op->inputs[k]->value);
    }
    offer_value(&cutting, whole->outputs[0]);

    if (slice->abi.n_inputs != (first_layer > 0) || slice->abi.n_outputs != 1)
        return fail(
            err, TENON_EUNSUPPORTED,
            "the model cannot be split, since more than one value passes between its layers");
    return TENON_OK;
}

void slice_clear(struct slice *slice)
{
    arena_free(&slice->arena);
}

const struct tenon_op *slice_find_site(const struct tenon_program *program, uint32_t site)
{
    for (uint32_t i = 0; site > 0 && i < program->n_ops; i++) {
        const struct tenon_op *op = program->ops[i];

        if (op->kind == TENON_OP_LINEAR &&
            ((const struct tenon_linear *)op->attributes)->adapter_site == site)
            return op;
    }
    return NULL;
}
