/* plan_recurrent.c: the steps of CONV1D and DELTA_RULE, and their rooms in a state slot. */
#include "planner.h"

int plan_check_recurrent(const struct tenon_program *program, struct tenon_error *err)
{
    for (uint32_t i = 0; i < program->n_ops; i++) {
        const struct tenon_op *op = program->ops[i];
        const struct tenon_delta_rule *rule = op->attributes;

        if (op->kind == TENON_OP_DELTA_RULE && rule->key_width > MAX_STATE_KEYS)
            return fail(err, TENON_ELIMIT,
                        "op %u (DELTA_RULE, layer %u): key_width is %u, but a GPU takes at most %d",
                        i, op->layer, rule->key_width, MAX_STATE_KEYS);
    }
    return TENON_OK;
}

void plan_conv(struct planner *p, const struct tenon_op *op)
{
    const struct tenon_conv1d *conv = op->attributes;
    struct conv_args *args = &new_step(p, STEP_CONV, TENON_ROWS_ALL)->conv;

    args->width = op->inputs[0]->width;
    args->n_taps = conv->weight->n_columns;
    args->activation = conv->activation;
    view(p, &args->x, *op->inputs[0]);
    view(p, &args->out, all_of(p, op->output));
    plan_refer_vector(p->plan, &args->weight, conv->weight);

    claim_room(p, &args->states, conv->cache_group,
               sizeof(float) * (args->n_taps - 1) * padded(args->width, STATE_RUN_COLUMNS));
}

void plan_delta_rule(struct planner *p, const struct tenon_op *op)
{
    const struct tenon_delta_rule *rule = op->attributes;
    struct delta_rule_args *args = &new_step(p, STEP_DELTA_RULE, TENON_ROWS_ALL)->delta_rule;
    struct floats *inputs[] = {&args->q, &args->k, &args->v, &args->a, &args->b};

    args->n_key_heads = rule->n_key_heads;
    args->n_value_heads = rule->n_value_heads;
    args->key_width = rule->key_width;
    args->value_width = rule->value_width;
    args->head_order = rule->head_order;
    args->scale = rule->scale;

    for (size_t i = 0; i < COUNT_OF(inputs); i++)
        view(p, inputs[i], *op->inputs[i]);
    view(p, &args->out, all_of(p, op->output));
    plan_refer_vector(p->plan, &args->rates, rule->rates);
    plan_refer_vector(p->plan, &args->biases, rule->biases);

    claim_room(p, &args->states, rule->cache_group,
               sizeof(float) * rule->n_value_heads * rule->value_width *
                   padded(rule->key_width, STATE_RUN_KEYS));
}
