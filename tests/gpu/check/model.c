#include "model.h"

#define N_TAPS 4

/* The first op to need a tensor of some shape makes it, and the others take twins of it. */
struct maker {
    struct sketch *s;
    const struct shape *shape;
    enum tenon_type type;
    const struct tenon_experts *experts;
};

struct size model_product_size(const struct shape *shape, enum product product)
{
    switch (product) {
    case QUERY:
        return (struct size){shape->n_heads * shape->head_width, shape->width};
    case KEY:
    case VALUE:
        return (struct size){shape->n_kv_heads * shape->head_width, shape->width};
    case OUT:
        return (struct size){shape->width, shape->n_heads * shape->head_width};
    case DOWN:
        return (struct size){shape->width, shape->hidden_width};
    default:
        return (struct size){shape->hidden_width, shape->width};
    }
}

/* The host has one copy of the bytes, but a backend sees another tensor, and stores it again. */
static const struct tenon_tensor *twin_of(const struct tenon_tensor *original)
{
    struct sketch_tensor *twin = trial_alloc(1, sizeof(*twin));

    *twin = *(const struct sketch_tensor *)original;
    return &twin->abi;
}

static operand project(struct maker *m, operand x, uint32_t width)
{
    struct sketch *s = m->s;

    for (const struct sketch_tensor *at = s->tensors; at < s->tensors + s->n_tensors; at++) {
        if (at->abi.type == m->type && at->abi.n_rows == width && at->abi.n_columns == x.width)
            return sketch_linear(s, x, twin_of(&at->abi), false);
    }
    return sketch_linear(s, x, sketch_matrix(s, m->type, width, x.width), false);
}

static operand norm(struct sketch *s, operand x)
{
    struct tenon_norm rms = {.group_width = x.width, .epsilon = 1e-5F};

    rms.weight = sketch_vector(s, x.width);
    return sketch_norm(s, x, rms);
}

static operand attention(struct maker *m, operand x)
{
    const struct shape *shape = m->shape;
    uint32_t head = shape->head_width;
    struct tenon_rope rope = {.head_width = head, .rotated_width = head, .scale = 1};
    struct tenon_attend attend = {0,    0,    shape->n_heads, shape->n_kv_heads,
                                  head, head, .scale = 0.1F};

    operand q = sketch_rope(m->s, project(m, x, shape->n_heads * head), rope);
    operand k = sketch_rope(m->s, project(m, x, shape->n_kv_heads * head), rope);
    operand v = project(m, x, shape->n_kv_heads * head);

    return project(m, sketch_attend(m->s, q, k, v, attend), x.width);
}

static operand recurrence(struct maker *m, operand x)
{
    struct sketch *s = m->s;
    uint32_t n_heads = m->shape->n_state_heads;
    uint32_t head = m->shape->state_width;
    uint32_t width = n_heads * head;
    struct tenon_norm unit = {.kind = TENON_NORM_L2, .group_width = head, .epsilon = 1e-6F};
    struct tenon_delta_rule rule = {
        .n_key_heads = n_heads / 2,
        .n_value_heads = n_heads,
        .key_width = head,
        .value_width = head,
        .scale = 0.1F,
    };

    operand qkv = project(m, x, 2 * width);
    operand gate = project(m, x, width);
    operand ab = project(m, x, 2 * n_heads);
    operand mixed = sketch_conv1d(s, qkv, N_TAPS, TENON_ACT_SILU);
    operand qk = sketch_norm(s, sketch_columns(mixed, 0, width), unit);
    operand inputs[] = {
        sketch_columns(qk, 0, width / 2),     sketch_columns(qk, width / 2, width / 2),
        sketch_columns(mixed, width, width),  sketch_columns(ab, 0, n_heads),
        sketch_columns(ab, n_heads, n_heads),
    };
    operand out = norm(s, sketch_delta_rule(s, inputs, rule));

    return project(m, sketch_act(s, gate, &out, TENON_ACT_SILU), x.width);
}

static operand mlp(struct maker *m, operand x)
{
    operand gate = project(m, x, m->shape->hidden_width);
    operand up = project(m, x, m->shape->hidden_width);

    return project(m, sketch_act(m->s, gate, &up, TENON_ACT_SILU), x.width);
}

static operand mixture(struct maker *m, operand x)
{
    const struct shape *shape = m->shape;
    operand route = sketch_route(m->s, project(m, x, shape->n_experts), shape->n_chosen, true);
    struct tenon_experts *op = &m->s->ops[m->s->program.n_ops].experts;
    struct sketch_experts full = {shape->n_experts,
                                  shape->hidden_width,
                                  x.width,
                                  {m->type, m->type, m->type},
                                  TENON_ACT_SILU};
    struct sketch_experts stand_in = {1, 1, .width = x.width};
    operand out = sketch_experts(m->s, x, route, m->experts ? stand_in : full);

    m->experts = m->experts ? m->experts : op;
    *op = *m->experts;
    op->gate = twin_of(op->gate);
    op->up = twin_of(op->up);
    op->down = twin_of(op->down);
    return out;
}

struct sketch *model_new(const struct shape *shape, enum tenon_type type)
{
    struct sketch *s = sketch_new(type);
    struct maker maker = {s, shape, type, NULL};
    const struct tenon_tensor *table = sketch_matrix(s, type, shape->n_tokens, shape->width);
    operand x = sketch_embed(s, (struct tenon_embed){.table = table, .scale = 1});

    for (uint32_t i = 0; i < shape->n_layers; i++) {
        bool attends = shape->n_state_heads == 0 || i % 4 == 3;

        x = sketch_add(s, x, (attends ? attention : recurrence)(&maker, norm(s, x)), 1);
        x = sketch_add(s, x, (shape->n_experts ? mixture : mlp)(&maker, norm(s, x)), 1);
    }

    sketch_output(s, project(&maker, norm(s, sketch_pick(s, x)), shape->n_tokens));
    return s;
}

static double bytes_of(const struct tenon_tensor *tensor)
{
    return (double)tensor->n_rows * (double)tensor->row_bytes;
}

double model_idle_bytes(const struct sketch *s)
{
    double total = bytes_of(s->ops[0].embed.table);

    for (const struct sketch_op *op = s->ops; op < s->ops + s->program.n_ops; op++) {
        const struct tenon_experts *experts = &op->experts;

        if (op->abi.kind == TENON_OP_EXPERTS)
            total += (bytes_of(experts->gate) + bytes_of(experts->up) + bytes_of(experts->down)) *
                     (1 - op->operands[1].width / 2.0 / experts->n_experts);
    }
    return total;
}
