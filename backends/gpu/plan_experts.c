/* plan_experts.c: the steps of ROUTE and EXPERTS. */
#include "common/check.h"
#include "planner.h"

_Static_assert(MAX_EXPERTS <= MAX_SORTED_EXPERTS && MAX_CHOSEN <= MAX_ROUTED_EXPERTS,
               "the kernels take all that check_program() lets through");

void plan_route(struct planner *p, const struct tenon_op *op)
{
    struct row_args *args = new_op_step(p, ROW_ROUTE, op);

    args->variant = ((const struct tenon_route *)op->attributes)->over_chosen;
    args->run = op->inputs[0]->width;
}

static void give_floats(struct planner *p, struct floats *to, size_t n_rows, uint32_t width)
{
    to->stride = width;
    refer(p, &to->data, new_scratch(p, n_rows * width * sizeof(float)));
}

static void give_encoded(struct planner *p, struct encoded *to, size_t n_rows, uint32_t width)
{
    refer(p, &to->halves, new_scratch(p, n_rows * padded(width, SPAN_COLUMNS) * sizeof(uint16_t)));
    refer(p, &to->scales, new_scratch(p, n_rows * sizeof(float)));
}

void plan_experts(struct planner *p, const struct tenon_op *op)
{
    const struct tenon_experts *experts = op->attributes;
    struct experts_args *args = &new_step(p, STEP_EXPERTS, rows_of(p, op->output))->experts;

    args->n_experts = experts->n_experts;
    args->n_chosen = op->inputs[1]->width / 2;
    args->activation = experts->activation;
    view(p, &args->x, *op->inputs[0]);
    view(p, &args->route, *op->inputs[1]);
    view(p, &args->out, all_of(p, op->output));

    plan_refer_matrix(p->plan, &args->gate, experts->gate, experts->n_experts);
    plan_refer_matrix(p->plan, &args->up, experts->up, experts->n_experts);
    plan_refer_matrix(p->plan, &args->down, experts->down, experts->n_experts);

    size_t n_jobs = max_rows_of(p, op->output) * args->n_chosen;
    size_t n_bands = experts_max_bands(n_jobs, experts->n_experts, FEW_ROWS);

    refer(p, &args->places, new_scratch(p, n_jobs * sizeof(*args->places)));
    refer(p, &args->bands, new_scratch(p, n_bands * sizeof(*args->bands)));
    give_encoded(p, &args->sorted, n_jobs, args->gate.n_columns);
    give_floats(p, &args->gated, n_jobs, args->gate.n_channels);
    give_floats(p, &args->raised, n_jobs, args->up.n_channels);
    give_encoded(p, &args->inner, n_jobs, args->down.n_columns);
    give_floats(p, &args->results, n_jobs, args->down.n_channels);
}
