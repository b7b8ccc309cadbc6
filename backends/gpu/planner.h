/* planner.h: a plan in the making, for the files that turn ops into steps. */
#ifndef GPU_PLANNER_H
#define GPU_PLANNER_H

#include "plan.h"

struct value_state {
    const struct tenon_op *op; /* that assigns it; NULL for an input */
    uint32_t site;             /* from 1, if that op takes adapters */
    size_t n_readers;
    bool is_fused;
    struct buffer *floats;
    struct buffer *halves; /* with the scales, once a product has read all of it */
    struct buffer *scales;
    struct buffer *angles; /* of a ROPE, if it is the first to need them */
    struct step *writer;   /* if it could encode the value too */
};

struct planner {
    const struct tenon_program *program;
    struct plan *plan;
    struct value_state *values;
    struct buffer *batch;
    struct buffer *drawn;
    struct tenon_operand last_x; /* of the latest linear step */
};

static inline uint32_t rows_of(const struct planner *p, uint32_t value)
{
    return p->program->values[value]->rows;
}

static inline size_t max_rows_of(const struct planner *p, uint32_t value)
{
    return p->plan->bounds->max_rows[rows_of(p, value)];
}

static inline struct tenon_operand all_of(const struct planner *p, uint32_t value)
{
    return (struct tenon_operand){.value = value, .width = p->program->values[value]->width};
}

static inline bool is_whole(const struct planner *p, const struct tenon_operand *x)
{
    return x->width == p->program->values[x->value]->width;
}

static inline struct buffer *new_scratch(struct planner *p, size_t n_bytes)
{
    return plan_buffer(p->plan, REGION_SCRATCH, n_bytes);
}

/* For a field of the latest step. */
static inline void refer(struct planner *p, void *field, struct buffer *buffer)
{
    plan_refer(p->plan, p->plan->n_steps - 1, field, buffer, 0);
}

static inline void view_at(struct planner *p, size_t step, struct floats *floats,
                           struct tenon_operand x)
{
    floats->stride = p->program->values[x.value]->width;
    plan_refer(p->plan, step, &floats->data, p->values[x.value].floats,
               x.first_column * sizeof(float));
}

static inline void view(struct planner *p, struct floats *floats, struct tenon_operand x)
{
    view_at(p, p->plan->n_steps - 1, floats, x);
}

static inline struct step *new_step(struct planner *p, uint32_t kind, uint32_t rows_kind)
{
    struct step *step = &p->plan->steps[p->plan->n_steps++];

    /* Each kind of arguments opens with its rows. */
    step->kind = kind;
    step->row.rows.kind = rows_kind;
    refer(p, &step->row.rows.batch, p->batch);
    return step;
}

static inline struct row_args *new_row_step(struct planner *p, enum row_op op,
                                            struct tenon_operand out)
{
    struct step *step = new_step(p, STEP_ROWS, rows_of(p, out.value));

    step->row.op = op;
    step->row.width = out.width;
    view(p, &step->row.out, out);
    if (op != ROW_ENCODE && is_whole(p, &out))
        p->values[out.value].writer = step;
    return &step->row;
}

/* With the op's inputs as a and b. */
static inline struct row_args *new_op_step(struct planner *p, enum row_op kind,
                                           const struct tenon_op *op)
{
    struct row_args *args = new_row_step(p, kind, all_of(p, op->output));

    if (op->n_inputs > 0)
        view(p, &args->a, *op->inputs[0]);
    if (op->n_inputs > 1)
        view(p, &args->b, *op->inputs[1]);
    return args;
}

/* Gives the latest step that many bytes in each page or slot of the group. */
static inline void claim_room(struct planner *p, struct room *room, uint32_t group, size_t n_bytes)
{
    struct step *step = &p->plan->steps[p->plan->n_steps - 1];

    step->room = room;
    step->cache_group = group;
    step->page_offset = p->plan->page_bytes[group];
    p->plan->page_bytes[group] += n_bytes;
}

/* plan_experts.c */
void plan_route(struct planner *p, const struct tenon_op *op);
void plan_experts(struct planner *p, const struct tenon_op *op);

/* plan_recurrent.c */

/* Refuses what the kernels cannot hold. */
int plan_check_recurrent(const struct tenon_program *program, struct tenon_error *err);

void plan_conv(struct planner *p, const struct tenon_op *op);
void plan_delta_rule(struct planner *p, const struct tenon_op *op);

#endif
