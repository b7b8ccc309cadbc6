#include "check.h"

#include "check_fields.h"
#include "check_op.h"

#include <stdlib.h>

int check_struct(const void *sized, uint32_t known_size, const char *name, struct tenon_error *err)
{
    if (!sized)
        return fail(err, TENON_EINVAL, "%s is missing", name);
    if (*(const uint32_t *)sized < known_size)
        return fail(err, TENON_EINVAL, "%s has size %u, but needs at least %u", name,
                    *(const uint32_t *)sized, known_size);
    if (!tenon_understood(sized, known_size))
        return fail(err, TENON_EUNSUPPORTED, "%s sets fields that this backend does not know",
                    name);
    return TENON_OK;
}

int check_limits(const struct tenon_limits *limits, uint32_t last_kv_type, struct tenon_error *err)
{
    if (CHECK_STRUCT(limits, tenon_limits, n_adapter_slots, err))
        return failure(err);

    if (check_choice(limits->kv_type, last_kv_type, "KV type", err) ||
        check_range(limits->max_rows, 1, MAX_BATCH_ROWS, "max_rows", err) ||
        check_range(limits->max_sequences, 1, UINT32_MAX, "max_sequences", err) ||
        check_range(limits->n_adapter_slots, 0, MAX_LIST_LENGTH, "n_adapter_slots", err) ||
        check_range(limits->max_context, 1, MAX_CONTEXT, "max_context", err))
        return failure(err);
    return TENON_OK;
}

static int check_operand(const struct tenon_program *program, const struct tenon_op *op,
                         uint32_t input, const struct origin *origins, struct tenon_error *err)
{
    const struct tenon_operand *operand = op->inputs[input];

    if (CHECK_STRUCT(operand, tenon_operand, width, err))
        return failure(err);
    if (operand->value >= program->n_values || !origins[operand->value].is_assigned)
        return fail(err, TENON_EINVAL, "value %u is read before it is assigned", operand->value);

    const struct tenon_value *value = program->values[operand->value];
    bool takes_all = op->kind == TENON_OP_PICK || (op->kind == TENON_OP_ATTEND && input > 0);

    if (operand->width == 0 || (uint64_t)operand->first_column + operand->width > value->width)
        return fail(err, TENON_EINVAL, "value %u has width %u, and no %u columns from %u on",
                    operand->value, value->width, operand->width, operand->first_column);
    if (value->rows != (takes_all ? TENON_ROWS_ALL : program->values[op->output]->rows))
        return fail(err, TENON_EINVAL, "value %u has the wrong rows", operand->value);
    return TENON_OK;
}

static int check_assignable(const struct tenon_program *program, uint32_t value,
                            const struct origin *origins, struct tenon_error *err)
{
    if (value >= program->n_values)
        return fail(err, TENON_EINVAL, "there is no value %u", value);
    if (origins[value].is_assigned)
        return fail(err, TENON_EINVAL, "value %u is assigned twice", value);
    return TENON_OK;
}

static bool op_is_bad(const struct tenon_program *program, const struct tenon_op *op,
                      const struct origin *origins, struct tenon_error *err)
{
    const struct op_rule *rule = check_op_rule(op->kind);
    uint32_t n_inputs = op->inputs ? op->n_inputs : 0;

    if (check_choice(op->reserved, 0, "reserved", err) ||
        check_range(n_inputs, rule->min_inputs, rule->max_inputs, "n_inputs", err) ||
        check_equal(op->n_inputs, n_inputs, "n_inputs", err) ||
        check_assignable(program, op->output, origins, err))
        return true;
    if (op->kind == TENON_OP_PICK && program->values[op->output]->rows != TENON_ROWS_WANTED)
        return fail(err, TENON_EINVAL, "value %u has the wrong rows", op->output);

    for (uint32_t i = 0; i < n_inputs; i++) {
        if (check_operand(program, op, i, origins, err))
            return true;
    }

    if (rule->attributes &&
        check_struct(op->attributes, rule->attributes_size, rule->attributes, err))
        return true;
    if (!rule->attributes && op->attributes && !tenon_understood(op->attributes, sizeof(uint32_t)))
        return fail(err, TENON_EUNSUPPORTED, "this backend knows no attributes for it");

    return rule->is_bad(
        &(struct subject){program, origins, op, program->values[op->output]->width, err});
}

static int check_flow(const struct tenon_program *program, uint32_t last_op_kind,
                      struct origin *origins, struct tenon_error *err)
{
    for (uint32_t i = 0; i < program->n_inputs; i++) {
        if (check_assignable(program, program->inputs[i], origins, err))
            return failure(err);
        origins[program->inputs[i]].is_assigned = true;
    }

    for (uint32_t i = 0; i < program->n_ops; i++) {
        const struct tenon_op *op = program->ops[i];

        if (CHECK_STRUCT(op, tenon_op, attributes, err))
            return failure(err);
        if (op->kind > last_op_kind || !check_op_rule(op->kind))
            return fail(err, TENON_EUNSUPPORTED, "op %u: this backend does not know op kind %u", i,
                        op->kind);

        if (op_is_bad(program, op, origins, err)) {
            error_wrap(err, "op %u (%s, layer %u)", i, check_op_rule(op->kind)->name, op->layer);
            return failure(err);
        }
        origins[op->output] = (struct origin){true, op};
    }

    for (uint32_t i = 0; i < program->n_outputs; i++) {
        if (program->outputs[i] >= program->n_values || !origins[program->outputs[i]].is_assigned)
            return fail(err, TENON_EINVAL, "output %u is value %u, which is never assigned", i,
                        program->outputs[i]);
    }
    return TENON_OK;
}

static int check_list(const void *list, uint32_t length, const char *name, struct tenon_error *err)
{
    if (length > 0 && !list)
        return fail(err, TENON_EINVAL, "%s is %u, but the list is missing", name, length);
    return check_range(length, 0, MAX_LIST_LENGTH, name, err);
}

static bool declarations_are_bad(const struct tenon_program *program, uint32_t last_op_kind,
                                 struct tenon_error *err)
{
    if (CHECK_STRUCT(program, tenon_program, outputs, err) ||
        check_list(program->values, program->n_values, "n_values", err) ||
        check_list(program->ops, program->n_ops, "n_ops", err) ||
        check_list(program->cache_groups, program->n_cache_groups, "n_cache_groups", err) ||
        check_list(program->inputs, program->n_inputs, "n_inputs", err) ||
        check_list(program->outputs, program->n_outputs, "n_outputs", err))
        return true;

    for (uint32_t i = 0; i < program->n_values; i++) {
        const struct tenon_value *value = program->values[i];

        if (CHECK_STRUCT(value, tenon_value, rows, err) ||
            check_range(value->width, 1, MAX_WIDTH, "a value's width", err) ||
            check_choice(value->rows, TENON_ROWS_WANTED, "kind of rows", err))
            return true;
    }

    for (uint32_t i = 0; i < program->n_cache_groups; i++) {
        const struct tenon_cache_group *group = program->cache_groups[i];

        if (CHECK_STRUCT(group, tenon_cache_group, window, err))
            return true;
        if (group->kind == TENON_CACHE_RECURRENT && last_op_kind < TENON_OP_CONV1D)
            return fail(err, TENON_EUNSUPPORTED, "this backend has no recurrent cache groups");
        if (check_choice(group->kind, TENON_CACHE_RECURRENT, "cache kind", err))
            return true;
    }
    return false;
}

int check_program(const struct tenon_program *program, uint32_t last_op_kind,
                  struct tenon_error *err)
{
    if (declarations_are_bad(program, last_op_kind, err))
        return failure(err);

    struct origin *origins = calloc(program->n_values + 1, sizeof(*origins));
    if (!origins)
        return fail_memory(err);

    int status = check_flow(program, last_op_kind, origins, err);
    free(origins);
    return status;
}
