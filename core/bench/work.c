#include "bench/work.h"

#include <math.h>
#include <stdbool.h>
#include <sys/param.h>

static uint32_t rows_of(const struct tenon_program *program, const struct tenon_op *op,
                        const struct tenon_sequence *sequence)
{
    bool is_all = program->values[op->output]->rows == TENON_ROWS_ALL;

    return is_all ? sequence->n_rows : sequence->n_wanted;
}

static double count_rows(const struct tenon_program *program, const struct tenon_op *op,
                         const struct tenon_batch *batch)
{
    double n_rows = 0;

    for (uint32_t i = 0; i < batch->n_sequences; i++)
        n_rows += rows_of(program, op, batch->sequences[i]);
    return n_rows;
}

/* Each row is multiplied by that share of the weight, chosen afresh. */
static void add_product(struct work *work, const struct tenon_tensor *weight, double n_rows,
                        double share)
{
    bool is_float = weight->type == TENON_TYPE_F32 || weight->type == TENON_TYPE_F16 ||
                    weight->type == TENON_TYPE_BF16;

    work->read_bytes += (1 - pow(1 - share, n_rows)) * (double)(weight->n_rows * weight->row_bytes);
    *(is_float ? &work->float_operations : &work->int8_operations) +=
        2 * n_rows * share * (double)(weight->n_rows * weight->n_columns);
}

static void add_experts(struct work *work, const struct tenon_op *op, double n_rows)
{
    const struct tenon_experts *experts = op->attributes;
    double share = op->inputs[1]->width / 2.0 / experts->n_experts;

    add_product(work, experts->gate, n_rows, share);
    add_product(work, experts->up, n_rows, share);
    add_product(work, experts->down, n_rows, share);
}

/* A row reads the state with its key, adds to it, and reads it with its query. */
static void add_delta_rule(struct work *work, const struct tenon_delta_rule *rule, double n_rows)
{
    work->float_operations +=
        3 * 2 * n_rows * rule->n_value_heads * rule->key_width * rule->value_width;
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

static uint32_t count_attends(const struct tenon_program *program, uint32_t group)
{
    uint32_t n = 0;

    for (uint32_t i = 0; i < program->n_ops; i++) {
        const struct tenon_attend *attend = program->ops[i]->attributes;

        n += program->ops[i]->kind == TENON_OP_ATTEND && attend->cache_group == group;
    }
    return n;
}

/* What it reads and computes for one group's pages, or slots. */
static void add_group(struct work *work, const struct tenon_program *program, uint32_t group,
                      const struct tenon_sequence *sequence, double page_bytes,
                      uint32_t page_tokens)
{
    uint32_t n_attends = count_attends(program, group);

    if (program->cache_groups[group]->kind == TENON_CACHE_RECURRENT && sequence->read_slot > 0)
        work->read_bytes += page_bytes;

    for (uint32_t i = 0; i < program->n_ops; i++) {
        const struct tenon_op *op = program->ops[i];
        const struct tenon_attend *attend = op->attributes;

        if (op->kind == TENON_OP_ATTEND && attend->cache_group == group)
            add_attend(work, attend, sequence, rows_of(program, op, sequence),
                       page_bytes / page_tokens / n_attends);
    }
}

void work_add(struct work *work, const struct tenon_program *program,
              const struct tenon_batch *batch, const uint64_t *page_bytes, uint32_t page_tokens)
{
    for (uint32_t i = 0; i < program->n_ops; i++) {
        const struct tenon_op *op = program->ops[i];
        double n_rows = count_rows(program, op, batch);

        if (op->kind == TENON_OP_LINEAR)
            add_product(work, ((const struct tenon_linear *)op->attributes)->weight, n_rows, 1);
        else if (op->kind == TENON_OP_EXPERTS)
            add_experts(work, op, n_rows);
        else if (op->kind == TENON_OP_DELTA_RULE)
            add_delta_rule(work, op->attributes, n_rows);
    }

    for (uint32_t group = 0; group < program->n_cache_groups; group++) {
        for (uint32_t i = 0; i < batch->n_sequences; i++)
            add_group(work, program, group, batch->sequences[i], (double)page_bytes[group],
                      page_tokens);
    }
}
