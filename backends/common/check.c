#include "check.h"

#include "stored.h"

#include <math.h>
#include <stdlib.h>

/* An op whose operands are known to exist. */
struct subject {
    const struct tenon_program *program;
    const struct tenon_op *op;
    uint32_t width; /* of its output */
    struct tenon_error *err;
};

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

static int check_range(uint64_t number, uint64_t min, uint64_t max, const char *name,
                       struct tenon_error *err)
{
    if (number >= min && number <= max)
        return TENON_OK;
    return fail(err, number < min ? TENON_EINVAL : TENON_ELIMIT,
                "%s is %llu, but must be from %llu to %llu", name, (unsigned long long)number,
                (unsigned long long)min, (unsigned long long)max);
}

static int check_choice(uint32_t choice, uint32_t last, const char *name, struct tenon_error *err)
{
    if (choice > last)
        return fail(err, TENON_EUNSUPPORTED, "this backend does not know %s %u", name, choice);
    return TENON_OK;
}

static int check_finite(float number, const char *name, struct tenon_error *err)
{
    return isfinite(number) ? TENON_OK : fail(err, TENON_EINVAL, "%s is not finite", name);
}

static int check_equal(uint64_t number, uint64_t expected, const char *name,
                       struct tenon_error *err)
{
    if (number != expected)
        return fail(err, TENON_EINVAL, "%s is %llu, but must be %llu", name,
                    (unsigned long long)number, (unsigned long long)expected);
    return TENON_OK;
}

static int check_multiple(uint64_t number, const char *name, uint64_t unit, const char *unit_name,
                          struct tenon_error *err)
{
    if (unit == 0 || number % unit != 0)
        return fail(err, TENON_EINVAL, "%s (%llu) is not a multiple of %s (%llu)", name,
                    (unsigned long long)number, unit_name, (unsigned long long)unit);
    return TENON_OK;
}

/* The checks above leave their status in err, so a run of them can be joined with ||. */
static int failure(const struct tenon_error *err)
{
    return err->status != TENON_OK ? err->status : TENON_EINTERNAL;
}

int check_limits(const struct tenon_limits *limits, uint32_t last_kv_type, struct tenon_error *err)
{
    if (check_struct(limits, TENON_LIMITS_SIZE, "tenon_limits", err))
        return failure(err);

    if (check_choice(limits->kv_type, last_kv_type, "KV type", err) ||
        check_range(limits->max_rows, 1, MAX_BATCH_ROWS, "max_rows", err) ||
        check_range(limits->max_sequences, 1, UINT32_MAX, "max_sequences", err) ||
        check_range(limits->n_adapter_slots, 0, MAX_LIST_LENGTH, "n_adapter_slots", err) ||
        check_range(limits->max_context, 1, MAX_CONTEXT, "max_context", err))
        return failure(err);
    return TENON_OK;
}

static int check_layout(const struct tenon_tensor *tensor, uint32_t n_columns,
                        struct tenon_error *err)
{
    const struct stored_type *type = stored_type_find(tensor->type);

    if (!type)
        return fail(err, TENON_EUNSUPPORTED, "this backend does not know weight type %u",
                    tensor->type);
    if (!tensor->read)
        return fail(err, TENON_EINVAL, "it has no read function");

    uint64_t row_bytes = (uint64_t)n_columns / type->block_columns * type->block_bytes;

    if (check_range(tensor->n_rows, 1, MAX_WIDTH, "n_rows", err) ||
        check_equal(tensor->n_columns, n_columns, "n_columns", err) ||
        check_multiple(n_columns, "n_columns", type->block_columns, "its type's block", err) ||
        check_equal(tensor->row_bytes, row_bytes, "row_bytes", err))
        return failure(err);
    return TENON_OK;
}

static int name_tensor(const struct tenon_tensor *tensor, struct tenon_error *err)
{
    error_wrap(err, "tensor %s", tensor->name ? tensor->name : "without a name");
    return failure(err);
}

static int check_matrix(const struct tenon_tensor *tensor, uint32_t n_columns,
                        struct tenon_error *err)
{
    if (check_struct(tensor, TENON_TENSOR_SIZE, "tenon_tensor", err))
        return failure(err);
    return check_layout(tensor, n_columns, err) ? name_tensor(tensor, err) : TENON_OK;
}

/* Every vector is optional. */
static int check_vector(const struct tenon_tensor *tensor, uint32_t width, struct tenon_error *err)
{
    if (!tensor)
        return TENON_OK;
    if (check_matrix(tensor, width, err))
        return failure(err);

    if (check_equal(tensor->n_rows, 1, "a vector's n_rows", err) ||
        check_equal(tensor->type, TENON_TYPE_F32, "a vector's type", err))
        return name_tensor(tensor, err);
    return TENON_OK;
}

static uint32_t input_width(const struct subject *s, uint32_t input)
{
    return s->op->inputs[input]->width;
}

static bool embed_is_bad(const struct subject *s)
{
    const struct tenon_embed *embed = s->op->attributes;

    return check_choice(embed->index, TENON_EMBED_BY_POSITION, "index", s->err) ||
           check_finite(embed->scale, "scale", s->err) ||
           check_matrix(embed->table, s->width, s->err);
}

static bool width_changes(const struct subject *s)
{
    return check_equal(s->width, input_width(s, 0), "the output's width", s->err);
}

static bool norm_is_bad(const struct subject *s)
{
    const struct tenon_norm *norm = s->op->attributes;

    return width_changes(s) || check_choice(norm->kind, TENON_NORM_L2, "norm kind", s->err) ||
           check_multiple(s->width, "the width", norm->group_width, "group_width", s->err) ||
           check_finite(norm->epsilon, "epsilon", s->err) ||
           check_finite(norm->weight_offset, "weight_offset", s->err) ||
           check_vector(norm->weight, norm->group_width, s->err) ||
           check_vector(norm->bias, norm->group_width, s->err);
}

static bool linear_is_bad(const struct subject *s)
{
    const struct tenon_linear *linear = s->op->attributes;

    return check_matrix(linear->weight, input_width(s, 0), s->err) ||
           check_equal(s->width, linear->weight->n_rows, "the output's width", s->err) ||
           check_vector(linear->bias, s->width, s->err);
}

static bool rope_is_bad(const struct subject *s)
{
    const struct tenon_rope *rope = s->op->attributes;

    if (width_changes(s) || check_choice(rope->pairing, TENON_ROPE_ADJACENT, "pairing", s->err) ||
        check_range(rope->head_width, 1, MAX_HEAD_WIDTH, "head_width", s->err) ||
        check_multiple(s->width, "the width", rope->head_width, "head_width", s->err) ||
        check_range(rope->rotated_width, 2, rope->head_width, "rotated_width", s->err) ||
        check_multiple(rope->rotated_width, "rotated_width", 2, "a pair", s->err) ||
        check_finite(rope->scale, "scale", s->err))
        return true;
    if (!rope->frequencies)
        return fail(s->err, TENON_EINVAL, "frequencies is missing");

    for (uint32_t i = 0; i < rope->rotated_width / 2; i++) {
        if (check_finite(rope->frequencies[i] * (float)MAX_CONTEXT, "a frequency", s->err))
            return true;
    }
    return false;
}

static bool cache_use_is_bad(const struct subject *s)
{
    const struct tenon_attend *attend = s->op->attributes;

    if (attend->cache_group >= s->program->n_cache_groups)
        return fail(s->err, TENON_EINVAL, "there is no cache group %u", attend->cache_group);

    const struct tenon_cache_group *group = s->program->cache_groups[attend->cache_group];

    if (group->kind == TENON_CACHE_WINDOWED &&
        (attend->window == 0 || attend->window > group->window))
        return fail(s->err, TENON_EINVAL, "window is %u, but its cache group keeps only %u",
                    attend->window, group->window);
    return false;
}

static bool attend_is_bad(const struct subject *s)
{
    const struct tenon_attend *attend = s->op->attributes;
    uint64_t n_heads = attend->n_heads;
    uint64_t n_kv_heads = attend->n_kv_heads;
    struct tenon_error *err = s->err;

    return cache_use_is_bad(s) ||
           check_range(attend->key_width, 1, MAX_HEAD_WIDTH, "key_width", err) ||
           check_range(attend->value_width, 1, MAX_HEAD_WIDTH, "value_width", err) ||
           check_multiple(n_heads, "n_heads", n_kv_heads, "n_kv_heads", err) ||
           check_equal(input_width(s, 0), n_heads * attend->key_width, "q's width", err) ||
           check_equal(input_width(s, 1), n_kv_heads * attend->key_width, "k's width", err) ||
           check_equal(input_width(s, 2), n_kv_heads * attend->value_width, "v's width", err) ||
           check_equal(s->width, n_heads * attend->value_width, "the output's width", err) ||
           check_finite(attend->scale, "scale", err) ||
           check_finite(attend->soft_cap, "soft_cap", err) ||
           check_choice(attend->bidirectional, 1, "bidirectional", err);
}

static bool act_is_bad(const struct subject *s)
{
    const struct tenon_act *act = s->op->attributes;

    if (width_changes(s) || check_choice(act->activation, TENON_ACT_RELU, "activation", s->err))
        return true;
    return s->op->n_inputs == 2 && input_width(s, 1) != 1 &&
           check_equal(input_width(s, 1), s->width, "m's width", s->err);
}

static bool add_is_bad(const struct subject *s)
{
    const struct tenon_add *add = s->op->attributes;

    return width_changes(s) || check_equal(input_width(s, 1), s->width, "b's width", s->err) ||
           check_finite(add->scale, "scale", s->err);
}

static bool concat_is_bad(const struct subject *s)
{
    uint64_t total = 0;

    for (uint32_t i = 0; i < s->op->n_inputs; i++)
        total += input_width(s, i);
    return check_equal(s->width, total, "the output's width", s->err);
}

static const struct op_rule {
    const char *name;
    uint32_t min_inputs;
    uint32_t max_inputs;
    const char *attributes;
    uint32_t attributes_size;
    bool (*is_bad)(const struct subject *s);
} op_rules[] = {
    [TENON_OP_EMBED] = {"EMBED", 0, 0, "tenon_embed", TENON_EMBED_SIZE, embed_is_bad},
    [TENON_OP_NORM] = {"NORM", 1, 1, "tenon_norm", TENON_NORM_SIZE, norm_is_bad},
    [TENON_OP_LINEAR] = {"LINEAR", 1, 1, "tenon_linear", TENON_LINEAR_SIZE, linear_is_bad},
    [TENON_OP_ROPE] = {"ROPE", 1, 1, "tenon_rope", TENON_ROPE_SIZE, rope_is_bad},
    [TENON_OP_ATTEND] = {"ATTEND", 3, 3, "tenon_attend", TENON_ATTEND_SIZE, attend_is_bad},
    [TENON_OP_ACT] = {"ACT", 1, 2, "tenon_act", TENON_ACT_SIZE, act_is_bad},
    [TENON_OP_ADD] = {"ADD", 2, 2, "tenon_add", TENON_ADD_SIZE, add_is_bad},
    [TENON_OP_CONCAT] = {"CONCAT", 1, MAX_LIST_LENGTH, NULL, 0, concat_is_bad},
    [TENON_OP_PICK] = {"PICK", 1, 1, NULL, 0, width_changes},
};

static int check_operand(const struct tenon_program *program, const struct tenon_op *op,
                         uint32_t input, const bool *assigned, struct tenon_error *err)
{
    const struct tenon_operand *operand = op->inputs[input];

    if (check_struct(operand, TENON_OPERAND_SIZE, "tenon_operand", err))
        return failure(err);
    if (operand->value >= program->n_values || !assigned[operand->value])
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
                            const bool *assigned, struct tenon_error *err)
{
    if (value >= program->n_values)
        return fail(err, TENON_EINVAL, "there is no value %u", value);
    if (assigned[value])
        return fail(err, TENON_EINVAL, "value %u is assigned twice", value);
    return TENON_OK;
}

static bool op_is_bad(const struct tenon_program *program, const struct tenon_op *op,
                      const bool *assigned, struct tenon_error *err)
{
    const struct op_rule *rule = &op_rules[op->kind];
    uint32_t n_inputs = op->inputs ? op->n_inputs : 0;

    if (check_choice(op->reserved, 0, "reserved", err) ||
        check_range(n_inputs, rule->min_inputs, rule->max_inputs, "n_inputs", err) ||
        check_equal(op->n_inputs, n_inputs, "n_inputs", err) ||
        check_assignable(program, op->output, assigned, err))
        return true;
    if (op->kind == TENON_OP_PICK && program->values[op->output]->rows != TENON_ROWS_WANTED)
        return fail(err, TENON_EINVAL, "value %u has the wrong rows", op->output);

    for (uint32_t i = 0; i < n_inputs; i++) {
        if (check_operand(program, op, i, assigned, err))
            return true;
    }

    if (rule->attributes &&
        check_struct(op->attributes, rule->attributes_size, rule->attributes, err))
        return true;
    if (!rule->attributes && op->attributes && !tenon_understood(op->attributes, sizeof(uint32_t)))
        return fail(err, TENON_EUNSUPPORTED, "this backend knows no attributes for it");

    return rule->is_bad(&(struct subject){program, op, program->values[op->output]->width, err});
}

static int check_flow(const struct tenon_program *program, bool *assigned, struct tenon_error *err)
{
    for (uint32_t i = 0; i < program->n_inputs; i++) {
        if (check_assignable(program, program->inputs[i], assigned, err))
            return failure(err);
        assigned[program->inputs[i]] = true;
    }

    for (uint32_t i = 0; i < program->n_ops; i++) {
        const struct tenon_op *op = program->ops[i];

        if (check_struct(op, TENON_OP_SIZE, "tenon_op", err))
            return failure(err);
        if (op->kind >= COUNT_OF(op_rules) || !op_rules[op->kind].name)
            return fail(err, TENON_EUNSUPPORTED, "op %u: this backend does not know op kind %u", i,
                        op->kind);

        if (op_is_bad(program, op, assigned, err)) {
            error_wrap(err, "op %u (%s, layer %u)", i, op_rules[op->kind].name, op->layer);
            return failure(err);
        }
        assigned[op->output] = true;
    }

    for (uint32_t i = 0; i < program->n_outputs; i++) {
        if (program->outputs[i] >= program->n_values || !assigned[program->outputs[i]])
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

static bool declarations_are_bad(const struct tenon_program *program, struct tenon_error *err)
{
    if (check_struct(program, TENON_PROGRAM_SIZE, "tenon_program", err) ||
        check_list(program->values, program->n_values, "n_values", err) ||
        check_list(program->ops, program->n_ops, "n_ops", err) ||
        check_list(program->cache_groups, program->n_cache_groups, "n_cache_groups", err) ||
        check_list(program->inputs, program->n_inputs, "n_inputs", err) ||
        check_list(program->outputs, program->n_outputs, "n_outputs", err))
        return true;

    for (uint32_t i = 0; i < program->n_values; i++) {
        const struct tenon_value *value = program->values[i];

        if (check_struct(value, TENON_VALUE_SIZE, "tenon_value", err) ||
            check_range(value->width, 1, MAX_WIDTH, "a value's width", err) ||
            check_choice(value->rows, TENON_ROWS_WANTED, "kind of rows", err))
            return true;
    }

    for (uint32_t i = 0; i < program->n_cache_groups; i++) {
        const struct tenon_cache_group *group = program->cache_groups[i];

        if (check_struct(group, TENON_CACHE_GROUP_SIZE, "tenon_cache_group", err))
            return true;
        if (group->kind == TENON_CACHE_RECURRENT)
            return fail(err, TENON_EUNSUPPORTED, "this backend has no recurrent cache groups");
        if (check_choice(group->kind, TENON_CACHE_WINDOWED, "cache kind", err))
            return true;
    }
    return false;
}

int check_program(const struct tenon_program *program, struct tenon_error *err)
{
    if (declarations_are_bad(program, err))
        return failure(err);

    bool *assigned = calloc(program->n_values + 1, sizeof(*assigned));
    if (!assigned)
        return fail_memory(err);

    int status = check_flow(program, assigned, err);
    free(assigned);
    return status;
}
