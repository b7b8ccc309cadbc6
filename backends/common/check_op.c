#include "check_op.h"

#include "check_fields.h"
#include "stored.h"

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
    if (CHECK_STRUCT(tensor, tenon_tensor, read, err))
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

static bool group_is_bad(const struct subject *s, uint32_t group, bool needs_slots)
{
    if (group >= s->program->n_cache_groups)
        return fail(s->err, TENON_EINVAL, "there is no cache group %u", group);
    if ((s->program->cache_groups[group]->kind == TENON_CACHE_RECURRENT) != needs_slots)
        return fail(s->err, TENON_EINVAL, "cache group %u is %s", group,
                    needs_slots ? "not recurrent" : "recurrent, and has no pages");
    return false;
}

static bool cache_use_is_bad(const struct subject *s)
{
    const struct tenon_attend *attend = s->op->attributes;

    if (group_is_bad(s, attend->cache_group, false))
        return true;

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

static bool route_is_bad(const struct subject *s)
{
    const struct tenon_route *route = s->op->attributes;
    uint32_t n_experts = input_width(s, 0);

    return check_range(n_experts, 1, MAX_EXPERTS, "the number of scores", s->err) ||
           check_range(route->n_chosen, 1, smaller(n_experts, MAX_CHOSEN), "n_chosen", s->err) ||
           check_equal(s->width, 2 * (uint64_t)route->n_chosen, "the output's width", s->err) ||
           check_choice(route->over_chosen, 1, "over_chosen", s->err);
}

/* Nothing else could promise that the numbers in a route are those of experts. */
static bool route_use_is_bad(const struct subject *s)
{
    const struct tenon_experts *experts = s->op->attributes;
    const struct tenon_operand *route = s->op->inputs[1];
    const struct tenon_op *maker = s->origins[route->value].op;

    if (!maker || maker->kind != TENON_OP_ROUTE ||
        route->width != s->program->values[route->value]->width)
        return fail(s->err, TENON_EINVAL, "its route is not the whole output of a ROUTE op");
    return check_equal(experts->n_experts, maker->inputs[0]->width, "n_experts", s->err);
}

static bool experts_is_bad(const struct subject *s)
{
    const struct tenon_experts *experts = s->op->attributes;
    uint64_t n = experts->n_experts;
    struct tenon_error *err = s->err;

    return route_use_is_bad(s) ||
           check_choice(experts->activation, TENON_ACT_RELU, "activation", err) ||
           check_matrix(experts->gate, input_width(s, 0), err) ||
           check_multiple(experts->gate->n_rows, "gate's n_rows", n, "n_experts", err) ||
           check_matrix(experts->up, input_width(s, 0), err) ||
           check_equal(experts->up->n_rows, experts->gate->n_rows, "up's n_rows", err) ||
           check_matrix(experts->down, experts->gate->n_rows / n, err) ||
           check_equal(experts->down->n_rows, n * s->width, "down's n_rows", err);
}

static bool state_use_is_bad(const struct subject *s, uint32_t group)
{
    if (s->program->values[s->op->output]->rows != TENON_ROWS_ALL)
        return fail(s->err, TENON_EINVAL, "value %u has the wrong rows", s->op->output);
    return group_is_bad(s, group, true);
}

static bool conv1d_is_bad(const struct subject *s)
{
    const struct tenon_conv1d *conv = s->op->attributes;
    const struct tenon_tensor *weight = conv->weight;

    return state_use_is_bad(s, conv->cache_group) || width_changes(s) ||
           check_choice(conv->activation, TENON_ACT_RELU, "activation", s->err) ||
           CHECK_STRUCT(weight, tenon_tensor, read, s->err) ||
           check_range(weight->n_columns, 1, MAX_TAPS, "the number of taps", s->err) ||
           check_equal(weight->type, TENON_TYPE_F32, "the weight's type", s->err) ||
           check_matrix(weight, weight->n_columns, s->err) ||
           check_equal(weight->n_rows, s->width, "the weight's n_rows", s->err);
}

static bool delta_rule_is_bad(const struct subject *s)
{
    const struct tenon_delta_rule *rule = s->op->attributes;
    uint64_t n_keys = rule->n_key_heads;
    uint64_t n_values = rule->n_value_heads;
    struct tenon_error *err = s->err;

    if (!rule->rates || !rule->biases)
        return fail(err, TENON_EINVAL, "it lacks its rates or its biases");

    return state_use_is_bad(s, rule->cache_group) ||
           check_range(rule->key_width, 1, MAX_HEAD_WIDTH, "key_width", err) ||
           check_range(rule->value_width, 1, MAX_HEAD_WIDTH, "value_width", err) ||
           check_multiple(n_values, "n_value_heads", n_keys, "n_key_heads", err) ||
           check_equal(input_width(s, 0), n_keys * rule->key_width, "q's width", err) ||
           check_equal(input_width(s, 1), n_keys * rule->key_width, "k's width", err) ||
           check_equal(input_width(s, 2), n_values * rule->value_width, "v's width", err) ||
           check_equal(input_width(s, 3), n_values, "a's width", err) ||
           check_equal(input_width(s, 4), n_values, "b's width", err) ||
           check_equal(s->width, n_values * rule->value_width, "the output's width", err) ||
           check_choice(rule->head_order, TENON_HEADS_TILED, "head_order", err) ||
           check_finite(rule->scale, "scale", err) ||
           check_vector(rule->rates, rule->n_value_heads, err) ||
           check_vector(rule->biases, rule->n_value_heads, err);
}

#define ATTRIBUTES(type, last_field) #type, TENON_SIZE(struct type, last_field)

static const struct op_rule op_rules[] = {
    [TENON_OP_EMBED] = {"EMBED", 0, 0, ATTRIBUTES(tenon_embed, scale), embed_is_bad},
    [TENON_OP_NORM] = {"NORM", 1, 1, ATTRIBUTES(tenon_norm, weight_offset), norm_is_bad},
    [TENON_OP_LINEAR] = {"LINEAR", 1, 1, ATTRIBUTES(tenon_linear, bias), linear_is_bad},
    [TENON_OP_ROPE] = {"ROPE", 1, 1, ATTRIBUTES(tenon_rope, scale), rope_is_bad},
    [TENON_OP_ATTEND] = {"ATTEND", 3, 3, ATTRIBUTES(tenon_attend, bidirectional), attend_is_bad},
    [TENON_OP_ACT] = {"ACT", 1, 2, ATTRIBUTES(tenon_act, activation), act_is_bad},
    [TENON_OP_ADD] = {"ADD", 2, 2, ATTRIBUTES(tenon_add, scale), add_is_bad},
    [TENON_OP_CONCAT] = {"CONCAT", 1, MAX_LIST_LENGTH, NULL, 0, concat_is_bad},
    [TENON_OP_PICK] = {"PICK", 1, 1, NULL, 0, width_changes},
    [TENON_OP_ROUTE] = {"ROUTE", 1, 1, ATTRIBUTES(tenon_route, over_chosen), route_is_bad},
    [TENON_OP_EXPERTS] = {"EXPERTS", 2, 2, ATTRIBUTES(tenon_experts, activation), experts_is_bad},
    [TENON_OP_CONV1D] = {"CONV1D", 1, 1, ATTRIBUTES(tenon_conv1d, activation), conv1d_is_bad},
    [TENON_OP_DELTA_RULE] = {"DELTA_RULE", 5, 5, ATTRIBUTES(tenon_delta_rule, scale),
                             delta_rule_is_bad},
};

const struct op_rule *check_op_rule(uint32_t kind)
{
    return kind < COUNT_OF(op_rules) && op_rules[kind].name ? &op_rules[kind] : NULL;
}
