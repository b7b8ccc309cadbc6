#include "model.h"

struct size model_product_size(const struct shape *shape, enum product product)
{
    uint32_t width = shape->n_heads * shape->head_width;

    switch (product) {
    case KEY:
    case VALUE:
        return (struct size){shape->n_kv_heads * shape->head_width, width};
    case GATE:
    case UP:
        return (struct size){shape->hidden_width, width};
    case DOWN:
        return (struct size){width, shape->hidden_width};
    default:
        return (struct size){width, width};
    }
}

/* The host has one copy of the bytes, but a backend sees another tensor, and stores it again. */
static operand project(struct sketch *s, operand x, const struct tenon_tensor *original)
{
    struct sketch_tensor *twin = trial_alloc(1, sizeof(*twin));

    *twin = *(const struct sketch_tensor *)original;
    return sketch_linear(s, x, &twin->abi, false);
}

static operand norm(struct sketch *s, operand x)
{
    struct tenon_norm rms = {.group_width = x.width, .epsilon = 1e-5F};

    rms.weight = sketch_vector(s, x.width);
    return sketch_norm(s, x, rms);
}

static operand layer(struct sketch *s, operand x, const struct shape *shape,
                     const struct tenon_tensor *const *weights)
{
    uint32_t head = shape->head_width;
    struct tenon_rope rope = {.head_width = head, .rotated_width = head, .scale = 1};
    struct tenon_attend attend = {0,    0,    shape->n_heads, shape->n_kv_heads,
                                  head, head, .scale = 0.1F};

    operand normed = norm(s, x);
    operand q = sketch_rope(s, project(s, normed, weights[QUERY]), rope);
    operand k = sketch_rope(s, project(s, normed, weights[KEY]), rope);
    operand v = project(s, normed, weights[VALUE]);

    x = sketch_add(s, x, project(s, sketch_attend(s, q, k, v, attend), weights[OUT]), 1);
    normed = norm(s, x);

    operand gate = project(s, normed, weights[GATE]);
    operand up = project(s, normed, weights[UP]);

    return sketch_add(s, x, project(s, sketch_act(s, gate, &up, TENON_ACT_SILU), weights[DOWN]), 1);
}

struct sketch *model_new(const struct shape *shape, enum tenon_type type)
{
    struct sketch *s = sketch_new(type);
    const struct tenon_tensor *weights[N_PRODUCTS];
    const struct tenon_tensor *table =
        sketch_matrix(s, type, shape->n_tokens, shape->n_heads * shape->head_width);
    operand x = sketch_embed(s, (struct tenon_embed){.table = table, .scale = 1});

    for (enum product i = 0; i < N_PRODUCTS; i++) {
        struct size size = model_product_size(shape, i);

        weights[i] = sketch_matrix(s, type, size.n_channels, size.n_columns);
    }

    for (uint32_t i = 0; i < shape->n_layers; i++)
        x = layer(s, x, shape, weights);
    sketch_output(s, project(s, norm(s, sketch_pick(s, x)), table));
    return s;
}
