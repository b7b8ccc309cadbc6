#include "sketch.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

uint32_t sketch_below(uint64_t *state, uint32_t n)
{
    uint64_t x = *state += 0x9e3779b97f4a7c15U;

    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9U;
    x = (x ^ x >> 27) * 0x94d049bb133111ebU;
    return (uint32_t)((x >> 32) * n >> 32);
}

float sketch_signed(uint64_t *state)
{
    return (float)sketch_below(state, 1 << 24) * 0x1p-23F - 1;
}

struct sketch *sketch_new(uint64_t seed)
{
    struct sketch *s = trial_alloc(1, sizeof(*s));

    for (size_t i = 0; i < SKETCH_CAPACITY; i++) {
        s->op_list[i] = &s->ops[i].abi;
        s->value_list[i] = &s->values[i];
    }
    for (uint32_t i = 0; i < SKETCH_GROUPS; i++) {
        s->groups[i] =
            (struct tenon_cache_group){TENON_CACHE_GROUP_SIZE, i, i == TENON_CACHE_WINDOWED};
        s->group_list[i] = &s->groups[i];
    }

    s->random = seed;
    s->program = (struct tenon_program){
        .size = TENON_PROGRAM_SIZE,
        .n_cache_groups = 2,
        .values = s->value_list,
        .ops = s->op_list,
        .cache_groups = s->group_list,
        .inputs = s->inputs,
        .outputs = s->outputs,
    };
    return s;
}

static int32_t read_rows(const struct tenon_tensor *tensor, uint64_t first_row, uint64_t n_rows,
                         void *out, struct tenon_error *err)
{
    const struct sketch_tensor *self = (const struct sketch_tensor *)tensor;

    if (first_row + n_rows > tensor->n_rows) {
        snprintf(err->message, sizeof(err->message), "it read past the end of a tensor");
        return err->status = TENON_EINVAL;
    }

    memcpy(out, self->bytes + first_row * tensor->row_bytes, n_rows * tensor->row_bytes);
    return TENON_OK;
}

static struct sketch_tensor *new_tensor(struct sketch *s, enum tenon_type stored_as,
                                        uint32_t n_rows, uint32_t n_columns, double magnitude)
{
    const struct sketch_type *type = sketch_types;

    while (type->type != stored_as)
        type++;
    trial_expect(s->n_tensors < SKETCH_CAPACITY);

    struct sketch_tensor *tensor = &s->tensors[s->n_tensors++];
    size_t row_bytes = (size_t)n_columns / type->block_columns * type->block_bytes;
    size_t n_blocks = (size_t)n_rows * n_columns / type->block_columns;

    tensor->abi = (struct tenon_tensor){TENON_TENSOR_SIZE, stored_as, n_rows,   n_columns,
                                        row_bytes,         "random",  read_rows};
    tensor->type = type;
    tensor->bytes = trial_alloc(n_rows, row_bytes);
    sketch_fill(type, tensor->bytes, n_blocks, magnitude, &s->random);
    return tensor;
}

const struct tenon_tensor *sketch_matrix(struct sketch *s, enum tenon_type type, uint32_t n_rows,
                                         uint32_t n_columns)
{
    return &new_tensor(s, type, n_rows, n_columns, sqrt(3.0 / n_columns))->abi;
}

const struct tenon_tensor *sketch_vector(struct sketch *s, uint32_t width)
{
    return &new_tensor(s, TENON_TYPE_F32, 1, width, 1)->abi;
}

static operand new_value(struct sketch *s, uint32_t width, enum tenon_rows rows)
{
    trial_expect(s->program.n_values < SKETCH_CAPACITY);
    s->values[s->program.n_values] = (struct tenon_value){TENON_VALUE_SIZE, width, rows};
    return (operand){TENON_OPERAND_SIZE, s->program.n_values++, 0, width};
}

operand sketch_input(struct sketch *s, uint32_t width, enum tenon_rows rows)
{
    operand x = new_value(s, width, rows);

    s->inputs[s->program.n_inputs++] = x.value;
    return x;
}

void sketch_output(struct sketch *s, operand x)
{
    s->outputs[s->program.n_outputs++] = x.value;
}

operand sketch_columns(operand x, uint32_t first, uint32_t width)
{
    x.first_column += first;
    x.width = width;
    return x;
}

static struct sketch_op *next_op(struct sketch *s)
{
    trial_expect(s->program.n_ops < SKETCH_CAPACITY);
    return &s->ops[s->program.n_ops];
}

/* Finishes next_op(), whose attributes are set but for their size. */
static operand add_op(struct sketch *s, enum tenon_op_kind kind, uint32_t attributes_size,
                      uint32_t width, const operand *inputs, uint32_t n_inputs)
{
    struct sketch_op *op = next_op(s);
    uint32_t rows = n_inputs ? s->values[inputs[0].value].rows : TENON_ROWS_ALL;
    operand out = new_value(s, width, kind == TENON_OP_PICK ? TENON_ROWS_WANTED : rows);

    for (uint32_t i = 0; i < n_inputs; i++) {
        op->operands[i] = inputs[i];
        op->operand_list[i] = &op->operands[i];
    }

    op->add.size = attributes_size;
    op->abi = (struct tenon_op){
        .size = TENON_OP_SIZE,
        .kind = kind,
        .output = out.value,
        .n_inputs = n_inputs,
        .inputs = op->operand_list,
        .attributes = attributes_size ? &op->add : NULL,
    };
    s->program.n_ops++;
    return out;
}

operand sketch_embed(struct sketch *s, struct tenon_embed embed)
{
    next_op(s)->embed = embed;
    return add_op(s, TENON_OP_EMBED, TENON_EMBED_SIZE, embed.table->n_columns, NULL, 0);
}

operand sketch_norm(struct sketch *s, operand x, struct tenon_norm norm)
{
    next_op(s)->norm = norm;
    return add_op(s, TENON_OP_NORM, TENON_NORM_SIZE, x.width, &x, 1);
}

operand sketch_linear(struct sketch *s, operand x, const struct tenon_tensor *weight, bool has_bias)
{
    next_op(s)->linear.adapter_site = s->program.n_ops + 1;
    next_op(s)->linear.weight = weight;
    next_op(s)->linear.bias = has_bias ? sketch_vector(s, weight->n_rows) : NULL;
    return add_op(s, TENON_OP_LINEAR, TENON_LINEAR_SIZE, weight->n_rows, &x, 1);
}

operand sketch_rope(struct sketch *s, operand x, struct tenon_rope rope)
{
    struct sketch_op *op = next_op(s);

    for (uint32_t i = 0; i < rope.rotated_width / 2; i++)
        op->frequencies[i] = (float)pow(10000, -2.0 * i / rope.rotated_width);

    op->rope = rope;
    op->rope.frequencies = op->frequencies;
    return add_op(s, TENON_OP_ROPE, TENON_ROPE_SIZE, x.width, &x, 1);
}

operand sketch_attend(struct sketch *s, operand q, operand k, operand v, struct tenon_attend attend)
{
    if (attend.cache_group == 1 && attend.window > s->groups[1].window)
        s->groups[1].window = attend.window;

    next_op(s)->attend = attend;
    return add_op(s, TENON_OP_ATTEND, TENON_ATTEND_SIZE, attend.n_heads * attend.value_width,
                  (operand[]){q, k, v}, 3);
}

operand sketch_act(struct sketch *s, operand x, const operand *m, enum tenon_activation activation)
{
    next_op(s)->act.activation = activation;
    return add_op(s, TENON_OP_ACT, TENON_ACT_SIZE, x.width, (operand[]){x, m ? *m : x}, m ? 2 : 1);
}

operand sketch_add(struct sketch *s, operand a, operand b, float scale)
{
    next_op(s)->add.scale = scale;
    return add_op(s, TENON_OP_ADD, TENON_ADD_SIZE, a.width, (operand[]){a, b}, 2);
}

operand sketch_concat(struct sketch *s, operand a, operand b)
{
    return add_op(s, TENON_OP_CONCAT, 0, a.width + b.width, (operand[]){a, b}, 2);
}

operand sketch_pick(struct sketch *s, operand x)
{
    return add_op(s, TENON_OP_PICK, 0, x.width, &x, 1);
}

operand sketch_route(struct sketch *s, operand scores, uint32_t n_chosen, bool over_chosen)
{
    next_op(s)->route = (struct tenon_route){0, n_chosen, over_chosen};
    return add_op(s, TENON_OP_ROUTE, TENON_ROUTE_SIZE, 2 * n_chosen, &scores, 1);
}

operand sketch_experts(struct sketch *s, operand x, operand route, struct sketch_experts experts)
{
    struct tenon_experts *op = &next_op(s)->experts;
    uint32_t n = experts.n_experts;

    op->n_experts = n;
    op->gate = sketch_matrix(s, experts.types[0], n * experts.inner_width, x.width);
    op->up = sketch_matrix(s, experts.types[1], n * experts.inner_width, x.width);
    op->down = sketch_matrix(s, experts.types[2], n * experts.width, experts.inner_width);
    op->activation = experts.activation;
    return add_op(s, TENON_OP_EXPERTS, TENON_EXPERTS_SIZE, experts.width, (operand[]){x, route}, 2);
}

operand sketch_conv1d(struct sketch *s, operand x, uint32_t n_taps,
                      enum tenon_activation activation)
{
    s->program.n_cache_groups = SKETCH_GROUPS;
    next_op(s)->conv1d =
        (struct tenon_conv1d){0, 2, sketch_matrix(s, TENON_TYPE_F32, x.width, n_taps), activation};
    return add_op(s, TENON_OP_CONV1D, TENON_CONV1D_SIZE, x.width, &x, 1);
}

operand sketch_delta_rule(struct sketch *s, const operand inputs[5], struct tenon_delta_rule rule)
{
    struct sketch_tensor *rates = new_tensor(s, TENON_TYPE_F32, 1, rule.n_value_heads, 1);

    /* So that the state fades. */
    for (uint32_t i = 0; i < rule.n_value_heads; i++)
        ((float *)rates->bytes)[i] = -fabsf(((float *)rates->bytes)[i]);

    rule.cache_group = 2;
    rule.rates = &rates->abi;
    rule.biases = sketch_vector(s, rule.n_value_heads);

    s->program.n_cache_groups = SKETCH_GROUPS;
    next_op(s)->delta_rule = rule;
    return add_op(s, TENON_OP_DELTA_RULE, TENON_DELTA_RULE_SIZE, inputs[2].width, inputs, 5);
}

static operand rms_norm(struct sketch *s, operand x)
{
    return sketch_norm(s, x,
                       (struct tenon_norm){.weight = sketch_vector(s, x.width),
                                           .group_width = x.width,
                                           .epsilon = 1e-5F});
}

static operand project(struct sketch *s, operand x, enum tenon_type type, uint32_t width)
{
    return sketch_linear(s, x, sketch_matrix(s, type, width, x.width), false);
}

static operand layer(struct sketch *s, operand x, enum tenon_type type, bool is_last)
{
    uint32_t head = x.width / 4;
    struct tenon_rope rope = {.head_width = head, .rotated_width = head, .scale = 1};
    struct tenon_attend attend = {
        .cache_group = is_last ? 0 : 1,
        .n_heads = 4,
        .n_kv_heads = 1,
        .key_width = head,
        .value_width = head,
        .scale = 0.5F,
        .window = is_last ? 0 : 37,
    };

    operand normed = rms_norm(s, x);
    operand k = sketch_rope(s, project(s, normed, type, head), rope);
    operand v = project(s, normed, type, head);

    if (is_last) {
        normed = sketch_pick(s, normed);
        x = sketch_pick(s, x);
    }

    operand q = sketch_rope(s, project(s, normed, type, x.width), rope);
    x = sketch_add(s, x, project(s, sketch_attend(s, q, k, v, attend), type, x.width), 1);

    normed = rms_norm(s, x);
    operand gate = project(s, normed, type, x.width);
    operand up = project(s, normed, type, x.width);

    return sketch_add(s, x, project(s, sketch_act(s, gate, &up, TENON_ACT_SILU), type, x.width), 1);
}

struct sketch *sketch_transformer(const struct sketch_type *type)
{
    struct sketch *s = sketch_new(type->type);
    uint32_t width = type->block_columns == 1 ? 40 : type->block_columns == 32 ? 96 : 256;
    const struct tenon_tensor *table = sketch_matrix(s, type->type, SKETCH_LOGITS, width);
    operand x = sketch_embed(s, (struct tenon_embed){.table = table, .scale = 4});

    x = layer(s, x, type->type, false);
    x = layer(s, x, type->type, true);
    sketch_output(s, sketch_linear(s, rms_norm(s, x), table, false));
    return s;
}

static operand delta_net(struct sketch *s, operand x, enum tenon_type type)
{
    struct tenon_delta_rule rule = {
        .n_key_heads = 2, .n_value_heads = 4, .key_width = 8, .value_width = 16, .scale = 0.5F};
    struct tenon_norm unit = {.kind = TENON_NORM_L2, .group_width = 8, .epsilon = 1e-6F};
    operand mixed = sketch_conv1d(s, project(s, x, type, 96), 4, TENON_ACT_SILU);
    operand qk = sketch_norm(s, sketch_columns(mixed, 0, 32), unit);
    operand a = project(s, x, type, 4);
    operand b = project(s, x, type, 4);
    operand inputs[] = {sketch_columns(qk, 0, 16), sketch_columns(qk, 16, 16),
                        sketch_columns(mixed, 32, 64), a, b};
    operand out = rms_norm(s, sketch_delta_rule(s, inputs, rule));

    return project(s, sketch_act(s, project(s, x, type, 64), &out, TENON_ACT_SILU), type, x.width);
}

struct sketch *sketch_hybrid(enum tenon_type type, bool attends)
{
    struct sketch *s = sketch_new(type);
    struct sketch_experts experts = {6, 32, 64, {type, type, type}, TENON_ACT_SILU};
    const struct tenon_tensor *table = sketch_matrix(s, type, SKETCH_LOGITS, 64);
    operand x = sketch_embed(s, (struct tenon_embed){.table = table, .scale = 4});

    x = sketch_add(s, x, delta_net(s, rms_norm(s, x), type), 1);

    operand normed = rms_norm(s, x);
    operand route = sketch_route(s, project(s, normed, TENON_TYPE_F32, experts.n_experts), 3, true);

    x = sketch_add(s, x, sketch_experts(s, normed, route, experts), 1);
    x = attends ? layer(s, layer(s, x, type, false), type, true) : sketch_pick(s, x);
    sketch_output(s, sketch_linear(s, rms_norm(s, x), table, false));
    return s;
}
