/* Ops become steps in order, but a LINEAR or a ROPE waits until something reads its value. Its only
 * reader may then take it over: that is all the fusing there is. */
#include "planner.h"

#include <stdlib.h>
#include <string.h>

#define NO_STEP SIZE_MAX

/* An op that has not been given a step yet. */
struct waiting {
    enum { NOTHING_WAITS, LINEAR_WAITS, ROPE_WAITS } kind;
    struct tenon_operand x; /* which has been computed */
    struct linear_part part;
    struct rope rope;
};

struct value_state {
    size_t n_readers;
    struct waiting waiting;
    size_t encoder; /* the step that can write it in more codings */
    size_t linear;  /* the latest linear step that reads all of it */
};

static struct buffer *new_buffer(struct plan *plan, enum tenon_rows rows, size_t row_bytes)
{
    struct buffer *buffer = &plan->buffers[plan->n_buffers++];

    *buffer = (struct buffer){.rows = rows, .row_bytes = row_bytes};
    return buffer;
}

static void use(struct buffer *buffer, size_t step)
{
    buffer->first_step = buffer->is_used ? smaller(buffer->first_step, step) : step;
    buffer->last_step = larger(buffer->last_step, step);
    buffer->is_used = true;
}

static void use_to_read(struct buffer *buffer, size_t step)
{
    use(buffer, step);
    buffer->is_read = true;
}

size_t planner_emit(struct plan *plan, struct step step)
{
    size_t index = plan->n_steps++;

    plan->steps[index] = step;
    for (size_t i = 0; i < COUNT_OF(step.in) && step.in[i].buffer; i++)
        use_to_read(step.in[i].buffer, index);
    if (step.out.buffer)
        use(step.out.buffer, index);
    return index;
}

static struct buffer *floats_of(const struct planner *p, uint32_t value)
{
    return p->plan->codings[value].buffers[CODING_FLOAT];
}

static struct view view_of(const struct planner *p, const struct tenon_operand *operand)
{
    return (struct view){floats_of(p, operand->value), operand->first_column, operand->width};
}

static bool is_whole(const struct planner *p, const struct tenon_operand *operand)
{
    return operand->width == p->program->values[operand->value]->width;
}

struct step planner_step(const struct planner *p, enum step_kind kind, uint32_t value)
{
    struct buffer *out = floats_of(p, value);

    return (struct step){
        .kind = kind,
        .rows = out->rows,
        .out = {out, 0, p->program->values[value]->width},
    };
}

/* Where the operand will be found in this coding. The step that computes a value encodes it too, if
 * it can. If not, an ENCODE step does. */
static const struct codings *encode(struct planner *p, const struct tenon_operand *x,
                                    enum coding coding)
{
    struct value_state *state = &p->values[x->value];
    enum tenon_rows rows = floats_of(p, x->value)->rows;
    bool whole = is_whole(p, x);

    if (coding == CODING_FLOAT || (whole && p->plan->codings[x->value].buffers[coding]))
        return &p->plan->codings[x->value];

    struct codings *codings = &p->plan->codings[whole ? x->value : p->plan->n_codings++];
    size_t encoder = whole ? state->encoder : NO_STEP;

    if (encoder == NO_STEP) {
        struct step step = {STEP_ENCODE, rows, {view_of(p, x)}, .codings = codings};

        encoder = planner_emit(p->plan, step);
    }
    if (whole)
        state->encoder = encoder;

    codings->buffers[coding] = new_buffer(p->plan, rows, coding_bytes(coding, x->width));
    use(codings->buffers[coding], encoder);
    return codings;
}

static void use_site(struct planner *p, const struct site *site, const struct tenon_operand *x,
                     size_t index)
{
    struct linear_step *step = &p->plan->steps[index].linear;

    if (!site)
        return;

    step->sites[step->n_sites++] = site;
    step->floats = view_of(p, x);
    step->floats.buffer->is_read_by_adapters = true;
    use(step->floats.buffer, index);
}

/* Joins an earlier step with the same input, unless the part needs a residual, which that step
 * might come too early for. */
static void emit_linear(struct planner *p, const struct waiting *linear, uint32_t value)
{
    struct plan *plan = p->plan;
    struct linear_part part = linear->part;
    struct value_state *source = &p->values[linear->x.value];
    enum coding coding = kernels_coding(plan->kernels, part.main.matrix->type);
    const struct codings *x = encode(p, &linear->x, coding);
    bool whole = is_whole(p, &linear->x);
    size_t index = whole ? source->linear : NO_STEP;

    if (index == NO_STEP || part.residual.buffer ||
        plan->steps[index].linear.n_parts == MAX_PARTS || x->buffers[coding]->first_step >= index) {
        struct step step = {STEP_LINEAR, floats_of(p, value)->rows,
                            .linear = {.x = x, .first_column = linear->x.first_column}};

        index = planner_emit(plan, step);
        if (whole)
            source->linear = index;
    }

    use_to_read(x->buffers[coding], index);
    use(floats_of(p, value), index);
    if (part.residual.buffer)
        use_to_read(part.residual.buffer, index);
    use_site(p, part.main.site, &linear->x, index);
    use_site(p, part.multiplier.site, &linear->x, index);

    struct linear_step *step = &plan->steps[index].linear;

    part.out = &plan->codings[value];
    step->parts[step->n_parts++] = part;
    p->values[value].encoder = index;
}

static void use_angles(const struct rope *rope, size_t step)
{
    if (rope->angles)
        use_to_read(rope->angles->table, step);
}

/* Gives the value's op its step, if it is still waiting for one. */
static void compute(struct planner *p, uint32_t value)
{
    struct waiting *waiting = &p->values[value].waiting;

    if (waiting->kind == LINEAR_WAITS)
        emit_linear(p, waiting, value);

    if (waiting->kind == ROPE_WAITS) {
        struct step step = planner_step(p, STEP_ROPE, value);

        step.in[0] = view_of(p, &waiting->x);
        step.rope = waiting->rope;
        use_angles(&step.rope, planner_emit(p->plan, step));
    }
    waiting->kind = NOTHING_WAITS;
}

struct view planner_floats(struct planner *p, const struct tenon_operand *operand)
{
    compute(p, operand->value);
    return view_of(p, operand);
}

struct view planner_coded(struct planner *p, const struct tenon_operand *operand,
                          enum coding coding)
{
    struct view floats = planner_floats(p, operand);

    if (coding == CODING_FLOAT)
        return floats;
    return (struct view){encode(p, operand, coding)->buffers[coding], 0, operand->width};
}

/* The op behind the operand, if its reader may take it over. */
static const struct waiting *fusible(const struct planner *p, const struct tenon_operand *operand)
{
    static const struct waiting nothing = {NOTHING_WAITS};
    const struct value_state *state = &p->values[operand->value];

    return state->n_readers == 1 && is_whole(p, operand) ? &state->waiting : &nothing;
}

static bool is_bare_linear(const struct waiting *waiting)
{
    return waiting->kind == LINEAR_WAITS && waiting->part.activation == TENON_ACT_IDENTITY &&
           !waiting->part.multiplier.matrix;
}

static int plan_embed(struct planner *p, const struct tenon_op *op)
{
    const struct tenon_embed *embed = op->attributes;
    struct step step = planner_step(p, STEP_EMBED, op->output);

    step.embed.table = weights_matrix(&p->plan->weights, embed->table);
    step.embed.index = embed->index;
    step.embed.scale = embed->scale;

    planner_emit(p->plan, step);
    return TENON_OK;
}

static int plan_norm(struct planner *p, const struct tenon_op *op)
{
    const struct tenon_norm *norm = op->attributes;
    struct step step = planner_step(p, STEP_NORM, op->output);

    step.in[0] = planner_floats(p, op->inputs[0]);
    step.codings = &p->plan->codings[op->output];
    step.norm.settings = (struct norm){norm->kind, norm->group_width, norm->epsilon,
                                       .weight_offset = norm->weight_offset};
    step.norm.weight = weights_vector(&p->plan->weights, norm->weight);
    step.norm.bias = weights_vector(&p->plan->weights, norm->bias);

    p->values[op->output].encoder = planner_emit(p->plan, step);
    return TENON_OK;
}

static const struct site *new_site(struct planner *p, const struct tenon_linear *linear)
{
    if (!p->takes_adapters || linear->adapter_site == 0)
        return NULL;

    size_t index = p->plan->n_sites++;

    p->plan->sites[index] = (struct site){linear->adapter_site, index, linear->weight->n_columns};
    return &p->plan->sites[index];
}

static int plan_linear(struct planner *p, const struct tenon_op *op)
{
    const struct tenon_linear *linear = op->attributes;
    struct weights *weights = &p->plan->weights;

    compute(p, op->inputs[0]->value);
    p->values[op->output].waiting = (struct waiting){
        .kind = LINEAR_WAITS,
        .x = *op->inputs[0],
        .part.main = {weights_matrix(weights, linear->weight),
                      weights_vector(weights, linear->bias), new_site(p, linear)},
    };
    return TENON_OK;
}

/* Models have one or two tables, so only the latest few are searched. */
static const struct angles *find_angles(struct plan *plan, const struct tenon_rope *rope)
{
    size_t n_bytes = rope->rotated_width / 2 * sizeof(float);

    for (size_t i = plan->n_angles - smaller(plan->n_angles, 8); i < plan->n_angles; i++) {
        const struct angles *angles = &plan->angles[i];

        if (angles->pairing == rope->pairing && angles->rotated_width == rope->rotated_width &&
            angles->scale == rope->scale &&
            memcmp(angles->frequencies, rope->frequencies, n_bytes) == 0)
            return angles;
    }

    float *frequencies = malloc(n_bytes);
    if (!frequencies)
        return NULL;
    memcpy(frequencies, rope->frequencies, n_bytes);

    size_t width = 2 * (size_t)rope->rotated_width;
    struct buffer *table = new_buffer(plan, TENON_ROWS_ALL, width * sizeof(float));
    struct angles *angles = &plan->angles[plan->n_angles++];

    *angles = (struct angles){table, frequencies, rope->pairing, rope->rotated_width, rope->scale};
    planner_emit(plan, (struct step){STEP_ANGLES, .out = {table, 0, width}, .rope.angles = angles});
    return angles;
}

static int plan_rope(struct planner *p, const struct tenon_op *op)
{
    const struct tenon_rope *rope = op->attributes;
    const struct angles *angles = find_angles(p->plan, rope);

    compute(p, op->inputs[0]->value);
    p->values[op->output].waiting = (struct waiting){
        .kind = ROPE_WAITS,
        .x = *op->inputs[0],
        .rope = {angles, rope->head_width},
    };
    return angles ? TENON_OK : TENON_ENOMEM;
}

/* Attention rotates queries as it gathers them, and keys as it stores them. */
static struct view before_rope(struct planner *p, const struct tenon_operand *operand,
                               size_t head_width, struct rope *rope)
{
    const struct waiting *waiting = fusible(p, operand);

    if (waiting->kind != ROPE_WAITS || waiting->rope.head_width != head_width)
        return planner_floats(p, operand);

    *rope = waiting->rope;
    return view_of(p, &waiting->x);
}

static int plan_attend(struct planner *p, const struct tenon_op *op)
{
    const struct tenon_attend *attributes = op->attributes;
    struct cache_group *group = &p->plan->groups[attributes->cache_group];
    struct step step = planner_step(p, STEP_ATTEND, op->output);
    struct attend_step *attend = &step.attend;

    *attend = (struct attend_step){.op = *attributes, .page_offset = group->page_bytes};
    attend->head = head_layout_of(p->kv_type, attributes->key_width, attributes->value_width);

    group->page_bytes += attributes->n_kv_heads * attend->head.n_bytes;

    step.in[0] = before_rope(p, op->inputs[0], attributes->key_width, &attend->q_rope);
    step.in[1] = before_rope(p, op->inputs[1], attributes->key_width, &attend->k_rope);
    step.in[2] = planner_floats(p, op->inputs[2]);

    size_t index = planner_emit(p->plan, step);
    use_angles(&attend->q_rope, index);
    use_angles(&attend->k_rope, index);
    return TENON_OK;
}

static bool can_multiply(const struct kernels *kernels, const struct waiting *gate,
                         const struct waiting *up)
{
    return is_bare_linear(up) && up->x.value == gate->x.value &&
           up->x.first_column == gate->x.first_column && up->x.width == gate->x.width &&
           up->part.main.matrix->n_rows == gate->part.main.matrix->n_rows &&
           kernels_coding(kernels, up->part.main.matrix->type) ==
               kernels_coding(kernels, gate->part.main.matrix->type);
}

static int plan_act(struct planner *p, const struct tenon_op *op)
{
    const struct tenon_act *act = op->attributes;
    const struct waiting *gate = fusible(p, op->inputs[0]);
    const struct waiting *up = op->n_inputs == 2 ? fusible(p, op->inputs[1]) : NULL;

    if (is_bare_linear(gate) && (!up || can_multiply(p->plan->kernels, gate, up))) {
        struct waiting *fused = &p->values[op->output].waiting;

        *fused = *gate;
        fused->part.activation = act->activation;
        if (up)
            fused->part.multiplier = up->part.main;
        return TENON_OK;
    }

    struct step step = planner_step(p, STEP_ACT, op->output);

    for (uint32_t i = 0; i < op->n_inputs; i++)
        step.in[i] = planner_floats(p, op->inputs[i]);
    step.codings = &p->plan->codings[op->output];
    step.activation = act->activation;

    p->values[op->output].encoder = planner_emit(p->plan, step);
    return TENON_OK;
}

static int plan_add(struct planner *p, const struct tenon_op *op)
{
    const struct tenon_add *add = op->attributes;
    struct view a = planner_floats(p, op->inputs[0]);
    struct waiting b = *fusible(p, op->inputs[1]);

    if (b.kind == LINEAR_WAITS) {
        b.part.residual = a;
        b.part.residual_scale = add->scale;
        emit_linear(p, &b, op->output);
        return TENON_OK;
    }

    struct step step = planner_step(p, STEP_ADD, op->output);

    step.in[0] = a;
    step.in[1] = planner_floats(p, op->inputs[1]);
    step.add_scale = add->scale;

    planner_emit(p->plan, step);
    return TENON_OK;
}

static int plan_copies(struct planner *p, const struct tenon_op *op)
{
    struct step step = planner_step(p, STEP_COPY, op->output);

    for (uint32_t i = 0; i < op->n_inputs; i++) {
        step.in[0] = planner_floats(p, op->inputs[i]);
        step.out.width = step.in[0].width;
        planner_emit(p->plan, step);
        step.out.first_column += step.out.width;
    }
    return TENON_OK;
}

static int (*const op_planners[])(struct planner *p, const struct tenon_op *op) = {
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
    [TENON_OP_CONV1D] = plan_conv1d,
    [TENON_OP_DELTA_RULE] = plan_delta_rule,
};

/* Beside its own step, an op adds at most two others (ENCODE or ANGLES), two buffers and three
 * weights, except that CONCAT has a step for each input. So nothing grows or moves while planning.
 */
static int allocate(struct plan *plan, const struct tenon_program *program, struct tenon_error *err)
{
    size_t n_ops = program->n_ops;
    size_t n_buffers = program->n_values + 2 * n_ops;
    size_t n_steps = 0;

    for (size_t i = 0; i < n_ops; i++)
        n_steps += program->ops[i]->kind == TENON_OP_CONCAT ? program->ops[i]->n_inputs : 3;

    plan->steps = calloc(n_steps + 1, sizeof(*plan->steps));
    plan->buffers = calloc(n_buffers + 1, sizeof(*plan->buffers));
    plan->codings = calloc(n_buffers + 1, sizeof(*plan->codings));
    plan->angles = calloc(n_ops + 1, sizeof(*plan->angles));
    plan->sites = calloc(n_ops + 1, sizeof(*plan->sites));
    plan->groups = calloc(program->n_cache_groups + 1, sizeof(*plan->groups));
    plan->inputs = calloc(program->n_inputs + 1, sizeof(*plan->inputs));
    plan->outputs = calloc(program->n_outputs + 1, sizeof(*plan->outputs));

    if (!plan->steps || !plan->buffers || !plan->codings || !plan->angles || !plan->sites ||
        !plan->groups || !plan->inputs || !plan->outputs)
        return fail_memory(err);
    return weights_init(&plan->weights, 3 * n_ops, err);
}

static void declare_values(struct planner *p)
{
    const struct tenon_program *program = p->program;
    struct plan *plan = p->plan;

    for (uint32_t i = 0; i < program->n_values; i++) {
        const struct tenon_value *value = program->values[i];
        struct codings *codings = &plan->codings[plan->n_codings++];

        codings->buffers[CODING_FLOAT] =
            new_buffer(plan, value->rows, coding_bytes(CODING_FLOAT, value->width));
        p->values[i] = (struct value_state){.encoder = NO_STEP, .linear = NO_STEP};
    }

    for (uint32_t i = 0; i < program->n_ops; i++) {
        for (uint32_t j = 0; j < program->ops[i]->n_inputs; j++)
            p->values[program->ops[i]->inputs[j]->value].n_readers++;
    }
    for (uint32_t i = 0; i < program->n_outputs; i++)
        p->values[program->outputs[i]].n_readers++;

    for (uint32_t i = 0; i < program->n_inputs; i++) {
        plan->inputs[plan->n_inputs++] = floats_of(p, program->inputs[i]);
        use(plan->inputs[i], 0);
    }
}

static int plan_ops(struct planner *p, struct tenon_error *err)
{
    const struct tenon_program *program = p->program;
    struct plan *plan = p->plan;

    for (uint32_t i = 0; i < program->n_ops; i++) {
        if (op_planners[program->ops[i]->kind](p, program->ops[i]) != TENON_OK)
            return fail_memory(err);
    }

    for (uint32_t i = 0; i < program->n_outputs; i++)
        compute(p, program->outputs[i]);

    for (uint32_t i = 0; i < program->n_outputs; i++) {
        plan->outputs[plan->n_outputs++] = floats_of(p, program->outputs[i]);
        use_to_read(plan->outputs[i], plan->n_steps);
    }
    return TENON_OK;
}

int plan_init(struct plan *plan, const struct tenon_program *program, const struct kernels *kernels,
              const struct tenon_limits *limits, struct tenon_error *err)
{
    *plan = (struct plan){.kernels = kernels, .n_groups = program->n_cache_groups};

    int status = allocate(plan, program, err);
    if (status != TENON_OK)
        return status;

    struct planner p = {program, plan, calloc(program->n_values + 1, sizeof(*p.values)),
                        limits->n_adapter_slots > 0, limits->kv_type};
    if (!p.values)
        return fail_memory(err);

    declare_values(&p);
    status = plan_ops(&p, err);

    free(p.values);
    return status;
}

void plan_destroy(struct plan *plan)
{
    for (size_t i = 0; i < plan->n_angles; i++)
        free(plan->angles[i].frequencies);

    weights_destroy(&plan->weights);
    free(plan->steps);
    free(plan->buffers);
    free(plan->codings);
    free(plan->angles);
    free(plan->sites);
    free(plan->groups);
    free(plan->inputs);
    free(plan->outputs);
}
