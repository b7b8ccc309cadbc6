#include "bench/work.h"

#include <stdbool.h>
#include <sys/param.h>

static uint32_t rows_of(const struct tenon_program *program, const struct tenon_op *op,
                        const struct tenon_sequence *sequence)
{
    bool is_all = program->values[op->output]->rows == TENON_ROWS_ALL;

    return is_all ? sequence->n_rows : sequence->n_wanted;
}

static void add_linear(struct work *work, const struct tenon_program *program,
                       const struct tenon_op *op, const struct tenon_batch *batch)
{
    const struct tenon_tensor *weight = ((const struct tenon_linear *)op->attributes)->weight;
    bool is_float = weight->type == TENON_TYPE_F32 || weight->type == TENON_TYPE_F16 ||
                    weight->type == TENON_TYPE_BF16;
    double n_rows = 0;

    for (uint32_t i = 0; i < batch->n_sequences; i++)
        n_rows += rows_of(program, op, batch->sequences[i]);

    if (n_rows > 0)
        work->read_bytes += (double)(weight->n_rows * weight->row_bytes);
    *(is_float ? &work->float_operations : &work->int8_operations) +=
        2 * n_rows * (double)(weight->n_rows * weight->n_columns);
}

/* token_bytes is this op's part. */
static void add_attend(struct work *work, const struct tenon_attend *attend,
                       const struct tenon_sequence *sequence, uint32_t n_rows, double token_bytes)
{
    uint64_t window = attend->window ? attend->window : UINT32_MAX;
    uint64_t end = (uint64_t)sequence->position + sequence->n_rows;

    for (uint32_t i = 0; i < n_rows; i++)
        work->float_operations += 2.0 * attend->n_heads *
                                  (attend->key_width + attend->value_width) *
                                  (double)MIN(end - i, window);
    if (n_rows > 0)
        work->read_bytes += token_bytes * (double)MIN(end, window + n_rows - 1);
}

void work_add(struct work *work, const struct tenon_program *program,
              const struct tenon_batch *batch, double token_bytes)
{
    uint32_t n_attends = 0;

    for (uint32_t i = 0; i < program->n_ops; i++)
        n_attends += program->ops[i]->kind == TENON_OP_ATTEND;

    for (uint32_t i = 0; i < program->n_ops; i++) {
        const struct tenon_op *op = program->ops[i];

        if (op->kind == TENON_OP_LINEAR)
            add_linear(work, program, op, batch);

        for (uint32_t j = 0; op->kind == TENON_OP_ATTEND && j < batch->n_sequences; j++)
            add_attend(work, op->attributes, batch->sequences[j],
                       rows_of(program, op, batch->sequences[j]), token_bytes / n_attends);
    }
}
