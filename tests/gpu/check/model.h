/* model.h: a Llama with random weights, for timing. */
#ifndef CHECK_MODEL_H
#define CHECK_MODEL_H

#include "verify/backend/sketch.h"

struct shape {
    uint32_t n_layers;
    uint32_t n_heads;
    uint32_t n_kv_heads;
    uint32_t head_width;
    uint32_t hidden_width; /* of the MLP */
    uint32_t n_tokens;
};

enum product { QUERY, KEY, VALUE, OUT, GATE, UP, DOWN, N_PRODUCTS };

struct size {
    uint32_t n_channels;
    uint32_t n_columns;
};

struct size model_product_size(const struct shape *shape, enum product product);

/* Its first op is the embedding, whose table is not the head's. */
struct sketch *model_new(const struct shape *shape, enum tenon_type type);

#endif
