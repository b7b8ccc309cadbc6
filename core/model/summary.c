#include "model/summary.h"

#include "base/array.h"
#include "base/error.h"

#include <math.h>
#include <string.h>

/* Attention is in floating point, and matrices mostly in integers, which run about this much
 * faster. */
#define ATTENTION_SLOWNESS 2.0

enum { MAX_ATTRIBUTE_BYTES = 128, MAX_PICKS = 8 };

/* Where each op's attributes hold tensors, whose addresses differ from run to run. */
static const size_t tensor_offsets[][3] = {
    [TENON_OP_EMBED] = {offsetof(struct tenon_embed, table)},
    [TENON_OP_NORM] = {offsetof(struct tenon_norm, weight), offsetof(struct tenon_norm, bias)},
    [TENON_OP_LINEAR] = {offsetof(struct tenon_linear, weight),
                         offsetof(struct tenon_linear, bias)},
    [TENON_OP_EXPERTS] = {offsetof(struct tenon_experts, gate), offsetof(struct tenon_experts, up),
                          offsetof(struct tenon_experts, down)},
    [TENON_OP_CONV1D] = {offsetof(struct tenon_conv1d, weight)},
    [TENON_OP_DELTA_RULE] = {offsetof(struct tenon_delta_rule, rates),
                             offsetof(struct tenon_delta_rule, biases)},
};

static struct digest chain_tensor(struct digest digest, const struct tenon_tensor *tensor)
{
    if (!tensor)
        return digest_chain_text(digest, "");

    uint64_t shape[] = {tensor->type, tensor->n_rows, tensor->n_columns};
    return digest_chain(digest_chain_text(digest, tensor->name), shape, sizeof shape);
}

static struct digest chain_attributes(struct digest digest, const struct tenon_op *op)
{
    uint8_t bytes[MAX_ATTRIBUTE_BYTES];
    uint32_t size = *(const uint32_t *)op->attributes;

    ASSERT(size <= sizeof bytes && op->kind < COUNT(tensor_offsets));
    memcpy(bytes, op->attributes, size);

    for (size_t i = 0; i < COUNT(tensor_offsets[0]) && tensor_offsets[op->kind][i] > 0; i++) {
        uint8_t *field = bytes + tensor_offsets[op->kind][i];
        const struct tenon_tensor *tensor;

        memcpy(&tensor, field, sizeof tensor);
        memset(field, 0, sizeof tensor);
        digest = chain_tensor(digest, tensor);
    }

    if (op->kind == TENON_OP_ROPE) {
        const struct tenon_rope *rope = op->attributes;

        memset(bytes + offsetof(struct tenon_rope, frequencies), 0, sizeof rope->frequencies);
        digest = digest_chain(digest, rope->frequencies, rope->rotated_width / 2 * sizeof(float));
    }
    return digest_chain(digest, bytes, size);
}

/* The PICK ops so far. Values are numbered in the order of their ops. */
struct picks {
    const struct tenon_op *ops[MAX_PICKS];
    uint32_t count;
};

/* What the operand would be in the program without them. */
static struct tenon_operand bypass_picks(const struct picks *picks, struct tenon_operand operand)
{
    for (uint32_t i = picks->count; i-- > 0;) {
        const struct tenon_op *pick = picks->ops[i];

        if (operand.value == pick->output) {
            operand.value = pick->inputs[0]->value;
            operand.first_column += pick->inputs[0]->first_column;
        } else if (operand.value > pick->output) {
            operand.value--;
        }
    }
    return operand;
}

struct digest summary_digest(const struct tenon_program *program)
{
    struct digest digest = {0};
    struct picks picks = {0};

    for (uint32_t i = 0; i < program->n_ops; i++) {
        const struct tenon_op *op = program->ops[i];

        if (op->kind == TENON_OP_PICK) {
            ASSERT(picks.count < MAX_PICKS);
            picks.ops[picks.count++] = op;
            continue;
        }

        uint32_t header[] = {op->kind, op->layer, op->n_inputs};
        digest = digest_chain(digest, header, sizeof header);

        for (uint32_t j = 0; j < op->n_inputs; j++) {
            struct tenon_operand operand = bypass_picks(&picks, *op->inputs[j]);

            digest = digest_chain(digest, &operand, sizeof operand);
        }
        if (op->attributes)
            digest = chain_attributes(digest, op);
    }
    return digest;
}

static double n_weights(const struct tenon_tensor *tensor)
{
    return (double)tensor->n_rows * (double)tensor->n_columns;
}

/* The multiplications that an op spends on a row, wherever that lies in its sequence. */
static double work_per_row(const struct tenon_op *op)
{
    const struct tenon_linear *linear = op->attributes;
    const struct tenon_experts *experts = op->attributes;
    const struct tenon_delta_rule *rule = op->attributes;

    switch (op->kind) {
    case TENON_OP_LINEAR:
        return n_weights(linear->weight);
    case TENON_OP_EXPERTS:
        return 3 * n_weights(experts->up) / experts->n_experts * (op->inputs[1]->width / 2.0);
    case TENON_OP_DELTA_RULE:
        return 3 * ATTENTION_SLOWNESS * rule->n_value_heads * rule->key_width * rule->value_width;
    default:
        return 0;
    }
}

double summary_doubling_position(const struct tenon_program *program)
{
    double per_row = 0;
    double per_position = 0;

    for (uint32_t i = 0; i < program->n_ops; i++) {
        const struct tenon_op *op = program->ops[i];
        const struct tenon_attend *attend = op->attributes;

        if (program->values[op->output]->rows != TENON_ROWS_ALL)
            continue;
        per_row += work_per_row(op);
        if (op->kind == TENON_OP_ATTEND)
            per_position += (double)attend->n_heads * (attend->key_width + attend->value_width);
    }
    return fmax(per_row, 1) / fmax(per_position * ATTENTION_SLOWNESS, 1);
}
