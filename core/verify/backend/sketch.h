/* sketch.h: small programs with random weights, for testing a backend through the ABI. */
#ifndef VERIFY_BACKEND_SKETCH_H
#define VERIFY_BACKEND_SKETCH_H

#include "trial.h"

#define SKETCH_CAPACITY 512
#define SKETCH_GROUPS 3
#define SKETCH_LOGITS 77 /* of a whole model */

typedef struct tenon_operand operand;

struct sketch_tensor {
    struct tenon_tensor abi;
    uint64_t later; /* room for it to grow in place, since its read() needs the rest */
    const struct sketch_type *type;
    uint8_t *bytes;
    float *decoded;
};

struct sketch_op {
    struct tenon_op abi;
    operand operands[5];
    const operand *operand_list[5];
    float frequencies[128];
    union {
        struct tenon_embed embed;
        struct tenon_norm norm;
        struct tenon_linear linear;
        struct tenon_rope rope;
        struct tenon_attend attend;
        struct tenon_act act;
        struct tenon_add add;
        struct tenon_route route;
        struct tenon_experts experts;
        struct tenon_conv1d conv1d;
        struct tenon_delta_rule delta_rule;
    };
};

struct sketch {
    struct tenon_program program;
    uint64_t random;
    uint32_t n_tensors;
    struct sketch_tensor tensors[SKETCH_CAPACITY];
    struct sketch_op ops[SKETCH_CAPACITY];
    struct tenon_value values[SKETCH_CAPACITY];
    struct tenon_cache_group groups[SKETCH_GROUPS];

    const struct tenon_op *op_list[SKETCH_CAPACITY];
    const struct tenon_value *value_list[SKETCH_CAPACITY];
    const struct tenon_cache_group *group_list[SKETCH_GROUPS];
    uint32_t inputs[SKETCH_CAPACITY];
    uint32_t outputs[SKETCH_CAPACITY];
};

struct sketch_type {
    const char *name;
    enum tenon_type type;
    uint32_t block_columns;
    uint32_t block_bytes;
    uint32_t d_offset; /* of the block's floating-point scales */
    uint32_t d_bytes;  /* 2 for each F16, or 1 for an exponent */
    double typical;    /* weight, when d is 1 */
    float (*decode)(const uint8_t *block, uint32_t column);
};

extern const struct sketch_type sketch_types[16];

uint32_t sketch_below(uint64_t *state, uint32_t n);
float sketch_signed(uint64_t *state); /* from -1 to 1 */

/* Random blocks, whose weights are up to about that magnitude. */
void sketch_fill(const struct sketch_type *type, uint8_t *blocks, size_t n_blocks, double magnitude,
                 uint64_t *random);

/* [n_rows][n_columns] of a sketch's tensor, as its bytes were when this was first called. */
const float *sketch_weights(const struct tenon_tensor *tensor);

/* It lasts as long as the trial. Group 0 is full. Group 1 is windowed, with the widest window of
 * the ops that use it. Group 2 is recurrent, and is there only if an op uses it. */
struct sketch *sketch_new(uint64_t seed);

/* Scaled so that a product is about as large as its input. */
const struct tenon_tensor *sketch_matrix(struct sketch *s, enum tenon_type type, uint32_t n_rows,
                                         uint32_t n_columns);
const struct tenon_tensor *sketch_vector(struct sketch *s, uint32_t width);

operand sketch_input(struct sketch *s, uint32_t width, enum tenon_rows rows);
void sketch_output(struct sketch *s, operand x);
operand sketch_columns(operand x, uint32_t first, uint32_t width);

/* These fill in the attributes' size, ROPE's frequencies and LINEAR's site, which is
 * the op's index plus 1. */
operand sketch_embed(struct sketch *s, struct tenon_embed embed);
operand sketch_norm(struct sketch *s, operand x, struct tenon_norm norm);
operand sketch_linear(struct sketch *s, operand x, const struct tenon_tensor *weight,
                      bool has_bias);
operand sketch_rope(struct sketch *s, operand x, struct tenon_rope rope);
operand sketch_attend(struct sketch *s, operand q, operand k, operand v,
                      struct tenon_attend attend);
operand sketch_act(struct sketch *s, operand x, const operand *m, enum tenon_activation activation);
operand sketch_add(struct sketch *s, operand a, operand b, float scale);
operand sketch_concat(struct sketch *s, operand a, operand b);
operand sketch_pick(struct sketch *s, operand x);
operand sketch_route(struct sketch *s, operand scores, uint32_t n_chosen, bool over_chosen);

struct sketch_experts {
    uint32_t n_experts;
    uint32_t inner_width;
    uint32_t width;           /* of the output */
    enum tenon_type types[3]; /* of gate, up and down */
    enum tenon_activation activation;
};

/* These make their own tensors. The inputs of the last are q, k, v, a and b. */
operand sketch_experts(struct sketch *s, operand x, operand route, struct sketch_experts experts);
operand sketch_conv1d(struct sketch *s, operand x, uint32_t n_taps,
                      enum tenon_activation activation);
operand sketch_delta_rule(struct sketch *s, const operand inputs[5], struct tenon_delta_rule rule);

/* Two layers with a tied head, the first with a window, as the core would emit them. */
struct sketch *sketch_transformer(const struct sketch_type *type);

/* A recurrent layer with experts. If it attends, those two layers follow. Blocks of the type have
 * at most 32 columns. */
struct sketch *sketch_hybrid(enum tenon_type type, bool attends);

#endif
