#include "aged.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { RUBBISH = 0xA5, RUBBISH_BYTES = 64, MAX_TENSORS = 3 };

struct block {
    struct block *previous;
    const struct tenon_tensor *tensor; /* the original, if this is a copy of one */
    uint64_t bytes[];
};

#define AT(type, field) offsetof(struct tenon_##type, field)

static const struct layout {
    uint32_t size;
    size_t tensors[MAX_TENSORS]; /* their offsets, up to the first 0 */
} layouts[] = {
    [TENON_OP_EMBED] = {TENON_EMBED_SIZE, {AT(embed, table)}},
    [TENON_OP_NORM] = {TENON_NORM_SIZE, {AT(norm, weight), AT(norm, bias)}},
    [TENON_OP_LINEAR] = {TENON_LINEAR_SIZE, {AT(linear, weight), AT(linear, bias)}},
    [TENON_OP_ROPE] = {TENON_ROPE_SIZE, {0}},
    [TENON_OP_ATTEND] = {TENON_ATTEND_SIZE, {0}},
    [TENON_OP_ACT] = {TENON_ACT_SIZE, {0}},
    [TENON_OP_ADD] = {TENON_ADD_SIZE, {0}},
    [TENON_OP_CONCAT] = {sizeof(uint32_t), {0}},
    [TENON_OP_PICK] = {sizeof(uint32_t), {0}},
    [TENON_OP_ROUTE] = {TENON_ROUTE_SIZE, {0}},
    [TENON_OP_EXPERTS] = {TENON_EXPERTS_SIZE,
                          {AT(experts, gate), AT(experts, up), AT(experts, down)}},
    [TENON_OP_CONV1D] = {TENON_CONV1D_SIZE, {AT(conv1d, weight)}},
    [TENON_OP_DELTA_RULE] = {TENON_DELTA_RULE_SIZE,
                             {AT(delta_rule, rates), AT(delta_rule, biases)}},
};

int32_t refuse(struct tenon_error *err, int32_t status, const char *message)
{
    snprintf(err->message, sizeof err->message, "%s", message);
    return err->status = status;
}

void heap_clear(struct heap *heap)
{
    while (heap->last) {
        struct block *block = heap->last;

        heap->last = block->previous;
        free(block);
    }
    heap->met_unknown = false;
}

static void *allocate(struct heap *heap, size_t n_bytes)
{
    struct block *block = calloc(1, sizeof *block + n_bytes);

    if (!block)
        abort();
    block->previous = heap->last;
    heap->last = block;
    return block->bytes;
}

void *heap_list(struct heap *heap, size_t n_pointers)
{
    return allocate(heap, n_pointers * sizeof(void *));
}

void *aged(struct heap *heap, const void *original, uint32_t size)
{
    uint8_t *copy = allocate(heap, size + RUBBISH_BYTES);

    heap->met_unknown |= !tenon_understood(original, size);
    memcpy(copy, original, size);
    memcpy(copy, &size, sizeof size);
    memset(copy + size, RUBBISH, RUBBISH_BYTES);
    return copy;
}

static int32_t read_original(const struct tenon_tensor *copy, uint64_t first_row, uint64_t n_rows,
                             void *out, struct tenon_error *err)
{
    const struct block *block = (const void *)((const char *)copy - offsetof(struct block, bytes));

    return block->tensor->read(block->tensor, first_row, n_rows, out, err);
}

/* Ops that share a tensor share its copy. */
static const struct tenon_tensor *aged_tensor(struct heap *heap,
                                              const struct tenon_tensor *original)
{
    if (!original)
        return NULL;

    for (const struct block *block = heap->last; block; block = block->previous) {
        if (block->tensor == original)
            return (const void *)block->bytes;
    }

    struct tenon_tensor *copy = aged(heap, original, TENON_TENSOR_SIZE);

    heap->last->tensor = original;
    copy->read = read_original;
    return copy;
}

static const void *aged_attributes(struct heap *heap, const struct tenon_op *op)
{
    const struct layout *layout = &layouts[op->kind];
    char *copy = aged(heap, op->attributes, layout->size);

    for (size_t i = 0; i < MAX_TENSORS && layout->tensors[i] > 0; i++) {
        const struct tenon_tensor **tensor = (void *)(copy + layout->tensors[i]);

        *tensor = aged_tensor(heap, *tensor);
    }
    return copy;
}

static const struct tenon_op *aged_op(struct heap *heap, const struct tenon_op *original)
{
    struct tenon_op *op = aged(heap, original, TENON_OP_SIZE);
    const struct tenon_operand **inputs = heap_list(heap, op->n_inputs);

    for (uint32_t i = 0; i < op->n_inputs; i++)
        inputs[i] = aged(heap, original->inputs[i], TENON_OPERAND_SIZE);
    op->inputs = inputs;

    if (op->kind < TENON_OP_EMBED || op->kind > TENON_OP_DELTA_RULE)
        heap->met_unknown = true;
    else if (op->attributes)
        op->attributes = aged_attributes(heap, original);
    return op;
}

const struct tenon_program *aged_program(struct heap *heap, const struct tenon_program *original)
{
    struct tenon_program *program = aged(heap, original, TENON_PROGRAM_SIZE);
    const struct tenon_value **values = heap_list(heap, program->n_values);
    const struct tenon_op **ops = heap_list(heap, program->n_ops);
    const struct tenon_cache_group **groups = heap_list(heap, program->n_cache_groups);

    for (uint32_t i = 0; i < program->n_values; i++)
        values[i] = aged(heap, original->values[i], TENON_VALUE_SIZE);
    for (uint32_t i = 0; i < program->n_ops; i++)
        ops[i] = aged_op(heap, original->ops[i]);
    for (uint32_t i = 0; i < program->n_cache_groups; i++)
        groups[i] = aged(heap, original->cache_groups[i], TENON_CACHE_GROUP_SIZE);

    program->values = values;
    program->ops = ops;
    program->cache_groups = groups;
    return program;
}
