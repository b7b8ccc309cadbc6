/* Ops become steps in order, with these fused:
 *  - a LINEAR into the ADD that alone reads it, and a ROPE into the ATTEND that alone reads it;
 *  - LINEARs that follow each other and share an input;
 *  - the encoding of a product's input into the step that computes it.
 */
#include "planner.h"
#include "stage.h"

#include <stdlib.h>
#include <string.h>

/* The most that an op or an operand adds to a plan, of each kind of thing. */
#define STEPS_EACH 3
#define BUFFERS_EACH 16
#define REFERENCES_EACH 24
#define WEIGHTS_EACH 3

#define FOREVER SIZE_MAX

/* Has the operand encoded, if it is not yet, and returns the buffers that hold it. */
static struct value_state encode(struct planner *p, const struct tenon_operand *x)
{
    struct value_state part = {0};
    struct value_state *state = is_whole(p, x) ? &p->values[x->value] : &part;
    size_t n_rows = max_rows_of(p, x->value);

    if (state->halves)
        return *state;

    if (!state->writer) {
        new_row_step(p, ROW_ENCODE, *x);
        state->writer = &p->plan->steps[p->plan->n_steps - 1];
    }

    struct step *writer = state->writer;
    struct encoded *to = writer->kind == STEP_ROWS ? &writer->row.encoded : &writer->attend.encoded;

    state->halves = new_scratch(p, n_rows * padded(x->width, SPAN_COLUMNS) * sizeof(uint16_t));
    state->scales = new_scratch(p, n_rows * sizeof(float));
    plan_refer(p->plan, writer - p->plan->steps, &to->halves, state->halves, 0);
    plan_refer(p->plan, writer - p->plan->steps, &to->scales, state->scales, 0);
    return *state;
}

static bool can_join_last_step(const struct planner *p, const struct tenon_op *op)
{
    const struct tenon_linear *linear = op->attributes;
    const struct tenon_operand *x = op->inputs[0];
    const struct step *last = &p->plan->steps[larger(p->plan->n_steps, 1) - 1];

    return last->kind == STEP_LINEAR && last->linear.n_parts < MAX_PARTS &&
           last->linear.parts[0].weight.type == linear->weight->type &&
           p->last_x.value == x->value && p->last_x.first_column == x->first_column &&
           p->last_x.width == x->width;
}

/* With an `add`, its a may be a result of the last step, so that step cannot be joined. */
static void plan_product(struct planner *p, const struct tenon_op *op, const struct tenon_op *add)
{
    const struct tenon_linear *linear = op->attributes;

    if (add || !can_join_last_step(p, op)) {
        struct value_state x = encode(p, op->inputs[0]);
        struct step *step = new_step(p, STEP_LINEAR, rows_of(p, op->output));

        refer(p, &step->linear.x.halves, x.halves);
        refer(p, &step->linear.x.scales, x.scales);
        p->last_x = *op->inputs[0];
    }

    struct linear_args *args = &p->plan->steps[p->plan->n_steps - 1].linear;
    struct linear_part *part = &args->parts[args->n_parts++];

    plan_refer_matrix(p->plan, &part->weight, linear->weight, 1);
    plan_refer_vector(p->plan, &part->bias, linear->bias);
    view(p, &part->out, all_of(p, add ? add->output : op->output));

    if (add) {
        view(p, &part->residual, *add->inputs[0]);
        part->scale = ((const struct tenon_add *)add->attributes)->scale;
    }

    /* A thread reads an element's delta before it writes that element, so they share memory. */
    if (p->plan->bounds->n_slots > 0 && (part->site = p->values[op->output].site) != 0)
        view(p, &part->deltas, all_of(p, add ? add->output : op->output));
}

static void plan_linear(struct planner *p, const struct tenon_op *op)
{
    plan_product(p, op, NULL);
}

static void plan_add(struct planner *p, const struct tenon_op *op)
{
    const struct value_state *b = &p->values[op->inputs[1]->value];

    if (b->is_fused)
        plan_product(p, b->op, op);
    else
        new_op_step(p, ROW_ADD, op)->scale = ((const struct tenon_add *)op->attributes)->scale;
}

static void plan_embed(struct planner *p, const struct tenon_op *op)
{
    const struct tenon_embed *embed = op->attributes;
    struct row_args *args = new_op_step(p, ROW_EMBED, op);

    args->variant = embed->index;
    args->scale = embed->scale;
    plan_refer_matrix(p->plan, &args->table, embed->table, 1);
    refer(p, &args->drawn, p->drawn);
}

static void plan_norm(struct planner *p, const struct tenon_op *op)
{
    const struct tenon_norm *norm = op->attributes;
    struct row_args *args = new_op_step(p, ROW_NORM, op);

    args->variant = norm->kind;
    args->run = norm->group_width;
    args->scale = norm->weight_offset;
    args->epsilon = norm->epsilon;
    plan_refer_vector(p->plan, &args->weight, norm->weight);
    plan_refer_vector(p->plan, &args->bias, norm->bias);
}

static void plan_act(struct planner *p, const struct tenon_op *op)
{
    struct row_args *args = new_op_step(p, ROW_ACT, op);

    args->variant = ((const struct tenon_act *)op->attributes)->activation;
    args->run = op->n_inputs > 1 ? op->inputs[1]->width : 0;
}

/* CONCAT, and PICK. */
static void plan_copies(struct planner *p, const struct tenon_op *op)
{
    struct tenon_operand out = {.value = op->output};

    for (uint32_t i = 0; i < op->n_inputs; i++) {
        out.first_column += out.width;
        out.width = op->inputs[i]->width;

        struct row_args *args = new_row_step(p, ROW_COPY, out);

        args->variant = rows_of(p, op->inputs[i]->value);
        view(p, &args->a, *op->inputs[i]);
    }
}

/* They are computed once a batch for all the ROPEs that agree. NULL for no op. */
static struct buffer *find_angles(struct planner *p, const struct tenon_op *op)
{
    if (!op)
        return NULL;

    const struct tenon_rope *rope = op->attributes;
    size_t n_pairs = rope->rotated_width / 2;

    for (const struct value_state *at = p->values; at < p->values + p->program->n_values; at++) {
        const struct tenon_rope *other = at->angles ? at->op->attributes : NULL;

        if (other && other->rotated_width == rope->rotated_width && other->scale == rope->scale &&
            memcmp(other->frequencies, rope->frequencies, n_pairs * sizeof(float)) == 0)
            return at->angles;
    }

    struct row_args *args = &new_step(p, STEP_ROWS, TENON_ROWS_ALL)->row;
    size_t n_floats = p->plan->bounds->max_rows[TENON_ROWS_ALL] * rope->rotated_width;
    struct buffer *angles = p->values[op->output].angles = new_scratch(p, n_floats * sizeof(float));

    args->op = ROW_ANGLES;
    args->width = args->out.stride = rope->rotated_width;
    args->scale = rope->scale;
    plan_refer_floats(p->plan, &args->weight, rope->frequencies, n_pairs);
    refer(p, &args->out.data, angles);
    return angles;
}

static void set_rope(struct planner *p, struct rope *to, const struct tenon_op *op,
                     struct buffer *angles)
{
    const struct tenon_rope *rope = op->attributes;

    *to = (struct rope){
        {NULL, rope->rotated_width}, rope->pairing, rope->head_width, rope->rotated_width};
    refer(p, &to->angles.data, angles);
}

static void plan_rope(struct planner *p, const struct tenon_op *op)
{
    struct buffer *angles = find_angles(p, op);

    set_rope(p, &new_op_step(p, ROW_ROPE, op)->rope, op, angles);
}

static uint32_t find_shape(struct plan *plan, struct attend_shape shape)
{
    size_t i = 0;

    plan->shapes[plan->n_shapes] = shape;
    while (memcmp(&plan->shapes[i], &shape, sizeof(shape)) != 0)
        i++;

    plan->n_shapes = larger(plan->n_shapes, i + 1);
    return i;
}

static void plan_attend(struct planner *p, const struct tenon_op *op)
{
    const struct tenon_attend *attend = op->attributes;
    const struct tenon_op *ropes[2];
    struct buffer *angles[2];

    for (size_t i = 0; i < 2; i++) {
        const struct value_state *state = &p->values[op->inputs[i]->value];

        ropes[i] = state->is_fused ? state->op : NULL;
        angles[i] = find_angles(p, ropes[i]);
    }

    uint32_t rows = rows_of(p, op->output);
    struct step *step = p->values[op->output].writer = new_step(p, STEP_ATTEND, rows);
    struct attend_args *args = &step->attend;
    size_t n_queries = max_rows_of(p, op->output) * attend->n_heads;
    size_t n_shares = schedule_max_shares(p->plan->bounds, rows) * attend->n_heads;

    for (size_t i = 0; i < 2; i++) {
        view(p, i ? &args->k : &args->q, ropes[i] ? *ropes[i]->inputs[0] : *op->inputs[i]);
        if (ropes[i])
            set_rope(p, i ? &args->k_rope : &args->q_rope, ropes[i], angles[i]);
    }
    view(p, &args->v, *op->inputs[2]);
    view(p, &args->out, all_of(p, op->output));
    refer(p, &args->queries,
          new_scratch(p, n_queries * padded(attend->key_width, UNIT_COLUMNS) * sizeof(uint16_t)));
    refer(p, &args->shares,
          new_scratch(p, n_shares * share_floats(attend->value_width) * sizeof(float)));

    args->op = *attend;
    args->schedule =
        find_shape(p->plan, (struct attend_shape){rows, attend->n_heads / attend->n_kv_heads,
                                                  attend->window, attend->bidirectional});

    claim_room(p, &args->pages, attend->cache_group,
               attend->n_kv_heads * sizeof(uint16_t) *
                   head_halves(attend->key_width, attend->value_width));
}

static bool can_fuse(const struct planner *p, const struct tenon_op *op, uint32_t input)
{
    const struct value_state *state = &p->values[op->inputs[input]->value];

    if (!state->op || state->n_readers != 1 || !is_whole(p, op->inputs[input]))
        return false;
    if (op->kind == TENON_OP_ADD)
        return input == 1 && state->op->kind == TENON_OP_LINEAR;

    return op->kind == TENON_OP_ATTEND && input < 2 && state->op->kind == TENON_OP_ROPE &&
           ((const struct tenon_rope *)state->op->attributes)->head_width ==
               ((const struct tenon_attend *)op->attributes)->key_width;
}

static void study_values(struct planner *p)
{
    const struct tenon_program *program = p->program;
    uint32_t n_sites = 0;

    for (uint32_t i = 0; i < program->n_values; i++)
        p->values[i].floats =
            new_scratch(p, max_rows_of(p, i) * program->values[i]->width * sizeof(float));
    for (uint32_t i = 0; i < program->n_outputs; i++)
        p->values[program->outputs[i]].n_readers++;

    for (uint32_t i = 0; i < program->n_ops; i++) {
        const struct tenon_op *op = p->values[program->ops[i]->output].op = program->ops[i];

        if (op->kind == TENON_OP_LINEAR &&
            ((const struct tenon_linear *)op->attributes)->adapter_site != 0)
            p->values[op->output].site = ++n_sites;
        for (uint32_t j = 0; j < op->n_inputs; j++)
            p->values[op->inputs[j]->value].n_readers++;
    }

    for (uint32_t i = 0; i < program->n_ops; i++) {
        for (uint32_t j = 0; j < program->ops[i]->n_inputs; j++)
            p->values[program->ops[i]->inputs[j]->value].is_fused = can_fuse(p, program->ops[i], j);
    }
}

/* Its contents last from one batch to the next. */
static struct buffer *new_lasting(struct planner *p, void *field, size_t n_bytes)
{
    struct buffer *buffer = new_scratch(p, n_bytes);

    plan_refer(p->plan, 0, field, buffer, 0);
    buffer->last_step = FOREVER;
    return buffer;
}

static void plan_ends(struct planner *p)
{
    const struct tenon_program *program = p->program;
    struct plan *plan = p->plan;
    struct pick_args *picks = &plan->picks;
    size_t n_wanted = plan->bounds->max_rows[TENON_ROWS_WANTED];

    for (uint32_t i = 0; i < program->n_inputs; i++) {
        plan->inputs[i].rows = rows_of(p, program->inputs[i]);
        view_at(p, 0, &plan->inputs[i].floats, all_of(p, program->inputs[i]));
    }
    for (uint32_t i = 0; i < program->n_outputs; i++) {
        plan->outputs[i].rows = rows_of(p, program->outputs[i]);
        view_at(p, FOREVER, &plan->outputs[i].floats, all_of(p, program->outputs[i]));
    }

    if (program->n_outputs > 0 && plan->outputs[0].rows == TENON_ROWS_WANTED) {
        struct buffer *logits = p->values[program->outputs[0]].floats;

        picks->width = plan->outputs[0].floats.stride;
        plan_refer(plan, FOREVER, &picks->batch, p->batch, 0);
        plan_refer(plan, FOREVER, &picks->logits, logits, 0);
        plan_refer(plan, FOREVER, &picks->edited, new_scratch(p, logits->n_bytes), 0);
        plan_refer(plan, FOREVER, &picks->picked,
                   new_scratch(p, n_wanted * sizeof(struct batch_picked)), 0);
    }

    plan->batch_bytes = stage_max_bytes(plan);
    p->batch->n_bytes = round_up(plan->batch_bytes, BUFFER_ALIGNMENT);
}

static void plan_program(struct planner *p)
{
    static void (*const planners[])(struct planner *, const struct tenon_op *) = {
        [TENON_OP_EMBED] = plan_embed,
        [TENON_OP_NORM] = plan_norm,
        [TENON_OP_LINEAR] = plan_linear,
        [TENON_OP_ROPE] = plan_rope,
        [TENON_OP_ATTEND] = plan_attend,
        [TENON_OP_ACT] = plan_act,
        [TENON_OP_ADD] = plan_add,
        [TENON_OP_CONCAT] = plan_copies,
        [TENON_OP_PICK] = plan_copies,
        [TENON_OP_ROUTE] = plan_route,
        [TENON_OP_EXPERTS] = plan_experts,
        [TENON_OP_CONV1D] = plan_conv,
        [TENON_OP_DELTA_RULE] = plan_delta_rule,
    };
    struct plan *plan = p->plan;
    size_t n_wanted = plan->bounds->max_rows[TENON_ROWS_WANTED];

    p->batch = new_lasting(p, &plan->batch, 0);
    p->drawn = new_lasting(p, &plan->picks.drawn, n_wanted * sizeof(uint32_t));
    new_lasting(p, &plan->adapters, plan->bounds->n_slots * sizeof(struct adapter));
    study_values(p);

    for (uint32_t i = 0; i < p->program->n_ops; i++) {
        const struct tenon_op *op = p->program->ops[i];

        if (!p->values[op->output].is_fused)
            planners[op->kind](p, op);
    }
    plan_ends(p);
}

int plan_init(struct plan *plan, const struct tenon_program *program, const struct bounds *bounds,
              struct tenon_error *err)
{
    size_t n = 1 + program->n_ops;
    size_t n_ports = (size_t)program->n_inputs + program->n_outputs;
    int status = plan_check_recurrent(program, err);

    *plan = (struct plan){0};
    if (status != TENON_OK)
        return status;

    for (uint32_t i = 0; i < program->n_ops; i++)
        n += program->ops[i]->kind == TENON_OP_CONCAT ? program->ops[i]->n_inputs : 0;

    *plan = (struct plan){
        .bounds = bounds,
        .page_bytes = calloc(program->n_cache_groups + 1, sizeof(*plan->page_bytes)),
        .steps = calloc(n * STEPS_EACH, sizeof(*plan->steps)),
        .buffers = calloc(n * BUFFERS_EACH + program->n_values, sizeof(*plan->buffers)),
        .references = calloc(n * REFERENCES_EACH + n_ports, sizeof(*plan->references)),
        .weights = calloc(n * WEIGHTS_EACH, sizeof(*plan->weights)),
        .shapes = calloc(n, sizeof(*plan->shapes)),
        .inputs = calloc(program->n_inputs + 1, sizeof(*plan->inputs)),
        .outputs = calloc(program->n_outputs + 1, sizeof(*plan->outputs)),
        .n_outputs = program->n_outputs,
    };

    struct value_state *values = calloc(program->n_values + 1, sizeof(*values));
    bool has_memory = values && plan->page_bytes && plan->steps && plan->buffers &&
                      plan->references && plan->weights && plan->shapes && plan->inputs &&
                      plan->outputs;

    if (has_memory)
        plan_program(&(struct planner){.program = program, .plan = plan, .values = values});
    free(values);
    return has_memory ? plan_place(plan, err) : fail_memory(err);
}

void plan_destroy(struct plan *plan)
{
    free(plan->page_bytes);
    free(plan->steps);
    free(plan->buffers);
    free(plan->references);
    free(plan->weights);
    free(plan->shapes);
    free(plan->inputs);
    free(plan->outputs);
}
