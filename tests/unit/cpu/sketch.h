/* sketch.h: small programs with random weights, for testing a backend through the ABI. */
#ifndef TESTS_CPU_SKETCH_H
#define TESTS_CPU_SKETCH_H

#include <tenon/backend.h>

#include <stdbool.h>

#define SKETCH_CAPACITY 128
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

typedef struct tenon_operand operand;

struct sketch_tensor {
    struct tenon_tensor abi;
    uint8_t *bytes;
    float *decoded; /* [n_rows][n_columns]; for a quantized type, NULL until rig_decode() */
};

struct sketch_op {
    struct tenon_op abi;
    operand operands[3];
    const operand *operand_list[3];
    float frequencies[128];
    union {
        struct tenon_embed embed;
        struct tenon_norm norm;
        struct tenon_linear linear;
        struct tenon_rope rope;
        struct tenon_attend attend;
        struct tenon_act act;
        struct tenon_add add;
    };
};

struct sketch {
    struct tenon_program program;
    uint64_t random;
    uint32_t n_tensors;
    struct sketch_tensor tensors[SKETCH_CAPACITY];
    struct sketch_op ops[SKETCH_CAPACITY];
    struct tenon_value values[SKETCH_CAPACITY];
    struct tenon_cache_group groups[2];

    const struct tenon_op *op_list[SKETCH_CAPACITY];
    const struct tenon_value *value_list[SKETCH_CAPACITY];
    const struct tenon_cache_group *group_list[2];
    uint32_t inputs[SKETCH_CAPACITY];
    uint32_t outputs[SKETCH_CAPACITY];
};

struct sketch_type {
    enum tenon_type type;
    uint32_t block_columns;
    uint32_t block_bytes;
    uint32_t d_offset; /* of the block's F16 scales */
    uint32_t n_ds;
    double typical; /* weight, when d is 1 */
};

extern const struct sketch_type sketch_types[9];

uint32_t random_below(uint64_t *state, uint32_t n);
float random_signed(uint64_t *state); /* from -1 to 1 */

/* Group 0 is full. Group 1 is windowed, with the widest window of the ops that use it. */
struct sketch *sketch_new(uint64_t seed);
void sketch_free(struct sketch *s);

/* Scaled so that a product is about as large as its input. */
const struct tenon_tensor *sketch_matrix(struct sketch *s, enum tenon_type type, uint32_t n_rows,
                                         uint32_t n_columns);
const struct tenon_tensor *sketch_vector(struct sketch *s, uint32_t width);

operand sketch_input(struct sketch *s, uint32_t width, enum tenon_rows rows);
void sketch_output(struct sketch *s, operand x);
operand columns(operand x, uint32_t first, uint32_t width);

/* These fill in the attributes' size, and ROPE's frequencies. */
operand op_embed(struct sketch *s, struct tenon_embed embed);
operand op_norm(struct sketch *s, operand x, struct tenon_norm norm);
operand op_linear(struct sketch *s, operand x, const struct tenon_tensor *weight, bool has_bias);
operand op_rope(struct sketch *s, operand x, struct tenon_rope rope);
operand op_attend(struct sketch *s, operand q, operand k, operand v, struct tenon_attend attend);
operand op_act(struct sketch *s, operand x, const operand *m, enum tenon_activation activation);
operand op_add(struct sketch *s, operand a, operand b, float scale);
operand op_concat(struct sketch *s, operand a, operand b);
operand op_pick(struct sketch *s, operand x);

/* Two layers with a tied head, the first with a window, as the core would emit them. */
struct sketch *sketch_transformer(const struct sketch_type *type);

#endif
