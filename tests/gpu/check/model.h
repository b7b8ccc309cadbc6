/* model.h: models with random weights, for timing. */
#ifndef CHECK_MODEL_H
#define CHECK_MODEL_H

#include "verify/backend/sketch.h"

struct shape {
    uint32_t n_layers;
    uint32_t width;
    uint32_t n_heads;
    uint32_t n_kv_heads;
    uint32_t head_width;
    uint32_t hidden_width; /* of the MLP, or of an expert */
    uint32_t n_tokens;

    uint32_t n_experts; /* if not 0, they take the place of the MLP */
    uint32_t n_chosen;

    uint32_t n_state_heads; /* if not 0, three layers of each four are recurrent */
    uint32_t state_width;   /* of a head's keys and values; two heads share a key */
};

enum product { QUERY, KEY, VALUE, OUT, GATE, UP, DOWN, N_PRODUCTS };

struct size {
    uint32_t n_channels;
    uint32_t n_columns;
};

struct size model_product_size(const struct shape *shape, enum product product);

/* Its first op is the embedding, whose table is not the head's. */
struct sketch *model_new(const struct shape *shape, enum tenon_type type);

/* The stored bytes that decoding one token leaves unread: the table, and the other experts. */
double model_idle_bytes(const struct sketch *s);

#endif
