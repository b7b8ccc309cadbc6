/* program.h: a model as a backend sees it, a flat list of coarse ops over numbered values.
 *
 * A value is a float32 matrix [rows, width], assigned once, by one op or as an input. Ops are
 * listed in an order that can be run. A backend may fuse, reorder and repack as it likes, provided
 * that each row's result does not depend, in any bit, on the other rows of the batch.
 */
#ifndef TENON_PROGRAM_H
#define TENON_PROGRAM_H

#include <tenon/plugin.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Stored types. The numbers and the block layouts are those of GGUF. */
enum tenon_type {
    TENON_TYPE_F32 = 0,
    TENON_TYPE_F16 = 1,
    TENON_TYPE_Q4_0 = 2,
    TENON_TYPE_Q4_1 = 3,
    TENON_TYPE_Q5_0 = 6,
    TENON_TYPE_Q5_1 = 7,
    TENON_TYPE_Q8_0 = 8,
    TENON_TYPE_Q2_K = 10,
    TENON_TYPE_Q3_K = 11,
    TENON_TYPE_Q4_K = 12,
    TENON_TYPE_Q5_K = 13,
    TENON_TYPE_Q6_K = 14,
    TENON_TYPE_IQ4_NL = 20,
    TENON_TYPE_IQ4_XS = 23,
    TENON_TYPE_BF16 = 30,
    TENON_TYPE_MXFP4 = 39,
};

/* Weights [n_rows, n_columns], pulled by the backend while it loads. Two ops that share weights (a
 * tied embedding and head) point to the same tensor. Vectors are one row, and always F32. */
struct tenon_tensor {
    uint32_t size;
    uint32_t type; /* enum tenon_type */
    uint64_t n_rows;
    uint64_t n_columns;
    uint64_t row_bytes;
    const char *name; /* for messages; may be NULL */

    /* Copies n_rows * row_bytes bytes to out. Only during load(), on any thread, and from several
     * at once; blocks. It is cheapest in runs of some hundred kilobytes. */
    int32_t (*read)(const struct tenon_tensor *tensor, uint64_t first_row, uint64_t n_rows,
                    void *out, struct tenon_error *err);
};
#define TENON_TENSOR_SIZE TENON_SIZE(struct tenon_tensor, read)

enum tenon_rows {
    TENON_ROWS_ALL = 0,    /* one row for each row of the batch */
    TENON_ROWS_WANTED = 1, /* only the wanted rows, in order; they keep their positions */
};

struct tenon_value {
    uint32_t size;
    uint32_t width;
    uint32_t rows; /* enum tenon_rows */
};
#define TENON_VALUE_SIZE TENON_SIZE(struct tenon_value, rows)

/* A range of a value's columns. */
struct tenon_operand {
    uint32_t size;
    uint32_t value; /* index into the program's values */
    uint32_t first_column;
    uint32_t width;
};
#define TENON_OPERAND_SIZE TENON_SIZE(struct tenon_operand, width)

/* Unless it says otherwise, an op's inputs and output have the same rows. */
enum tenon_op_kind {
    TENON_OP_EMBED = 1,  /* ()        struct tenon_embed */
    TENON_OP_NORM = 2,   /* (x)       struct tenon_norm */
    TENON_OP_LINEAR = 3, /* (x)       struct tenon_linear */
    TENON_OP_ROPE = 4,   /* (x)       struct tenon_rope */
    TENON_OP_ATTEND = 5, /* (q, k, v) struct tenon_attend */
    TENON_OP_ACT = 6,    /* (x [, m]) struct tenon_act */
    TENON_OP_ADD = 7,    /* (a, b)    struct tenon_add */
    TENON_OP_CONCAT = 8, /* (a, b...) no attributes: the inputs' columns side by side */
    TENON_OP_PICK = 9,   /* (x)       no attributes: from all rows to the wanted rows */

    TENON_OP_ROUTE = 10,      /* (scores)        struct tenon_route */
    TENON_OP_EXPERTS = 11,    /* (x, route)      struct tenon_experts */
    TENON_OP_CONV1D = 12,     /* (x)             struct tenon_conv1d */
    TENON_OP_DELTA_RULE = 13, /* (q, k, v, a, b) struct tenon_delta_rule */
};

struct tenon_op {
    uint32_t size;
    uint32_t kind;   /* enum tenon_op_kind */
    uint32_t layer;  /* the embedding counts as the first layer, and the head as the last */
    uint32_t output; /* index into the program's values */
    uint32_t n_inputs;
    uint32_t reserved;
    const struct tenon_operand *const *inputs;

    /* The struct that its kind names. A kind with none has NULL, or a later struct to refuse if it
     * sets anything past its size field. */
    const void *attributes;
};
#define TENON_OP_SIZE TENON_SIZE(struct tenon_op, attributes)

enum tenon_embed_index {
    TENON_EMBED_BY_TOKEN = 0,
    TENON_EMBED_BY_POSITION = 1,
};

/* out = scale * table[index] */
struct tenon_embed {
    uint32_t size;
    uint32_t index; /* enum tenon_embed_index */
    const struct tenon_tensor *table;
    float scale;
};
#define TENON_EMBED_SIZE TENON_SIZE(struct tenon_embed, scale)

enum tenon_norm_kind {
    TENON_NORM_RMS = 0,   /* n = x / sqrt(mean(x^2) + epsilon) */
    TENON_NORM_LAYER = 1, /* n = (x - mean(x)) / sqrt(variance(x) + epsilon) */
    TENON_NORM_L2 = 2,    /* n = x / sqrt(sum(x^2) + epsilon) */
};

/* out = n * (weight_offset + weight) + bias, for each run of group_width columns. */
struct tenon_norm {
    uint32_t size;
    uint32_t kind;                     /* enum tenon_norm_kind */
    const struct tenon_tensor *weight; /* [group_width]; NULL leaves n unscaled */
    const struct tenon_tensor *bias;   /* [group_width], or NULL */
    uint32_t group_width;
    float epsilon;
    float weight_offset;
};
#define TENON_NORM_SIZE TENON_SIZE(struct tenon_norm, weight_offset)

/* out = x * transpose(weight) + bias */
struct tenon_linear {
    uint32_t size;
    uint32_t adapter_site;             /* from 1, for adapters to refer to; 0 takes no adapter */
    const struct tenon_tensor *weight; /* [output width, input width] */
    const struct tenon_tensor *bias;   /* [output width], or NULL */
};
#define TENON_LINEAR_SIZE TENON_SIZE(struct tenon_linear, bias)

enum tenon_rope_pairing {
    TENON_ROPE_HALVES = 0,   /* column i turns with column i + rotated_width / 2 */
    TENON_ROPE_ADJACENT = 1, /* column 2i turns with column 2i + 1 */
};

/* In each head, pair i = (a, b) becomes scale * (a cos t - b sin t, a sin t + b cos t), where t is
 * the float32 product of the position and frequencies[i]. Columns past rotated_width are copied. */
struct tenon_rope {
    uint32_t size;
    uint32_t pairing;         /* enum tenon_rope_pairing */
    const float *frequencies; /* [rotated_width / 2] */
    uint32_t head_width;
    uint32_t rotated_width;
    float scale;
};
#define TENON_ROPE_SIZE TENON_SIZE(struct tenon_rope, scale)

/* Stores k and v of all rows in the sequence's pages, then attends over what is stored. Each ATTEND
 * op has room of its own in every page of its group. q may have only the wanted rows, and the
 * output has the rows of q. Query head h reads KV head h / (n_heads / n_kv_heads). */
struct tenon_attend {
    uint32_t size;
    uint32_t cache_group;
    uint32_t n_heads;
    uint32_t n_kv_heads;
    uint32_t key_width; /* of one head */
    uint32_t value_width;
    float scale;            /* score = scale * dot(q, k) */
    float soft_cap;         /* if not 0, score = soft_cap * tanh(score / soft_cap) */
    uint32_t window;        /* if not 0, position p sees only keys after p - window */
    uint32_t bidirectional; /* if 1, a row also sees its sequence's later rows in the batch */
};
#define TENON_ATTEND_SIZE TENON_SIZE(struct tenon_attend, bidirectional)

enum tenon_activation {
    TENON_ACT_IDENTITY = 0,
    TENON_ACT_SILU = 1,
    TENON_ACT_GELU_TANH = 2,
    TENON_ACT_SIGMOID = 3,
    TENON_ACT_RELU = 4,
};

/* out = activation(x) * m. The optional m has the width of x, or width 1. */
struct tenon_act {
    uint32_t size;
    uint32_t activation; /* enum tenon_activation */
};
#define TENON_ACT_SIZE TENON_SIZE(struct tenon_act, activation)

/* out = a + scale * b */
struct tenon_add {
    uint32_t size;
    float scale;
};
#define TENON_ADD_SIZE TENON_SIZE(struct tenon_add, scale)

/* Chooses each row's experts from a score for each. The output has 2 * n_chosen columns: the
 * experts' numbers, from the highest score down, and then their weights. Ties go to the lowest
 * number. NaN ranks below every score, so the numbers are always valid and distinct.
 *
 * The weights are a softmax over all scores, or over only the chosen ones. */
struct tenon_route {
    uint32_t size;
    uint32_t n_chosen;
    uint32_t over_chosen; /* 0 or 1 */
};
#define TENON_ROUTE_SIZE TENON_SIZE(struct tenon_route, over_chosen)

/* Expert e gives (activation(x * transpose(gate_e)) * (x * transpose(up_e))) * transpose(down_e).
 * The output is the sum of the chosen experts' results times their weights, in the route's order.
 * `route` is the whole output of a ROUTE op over n_experts scores. No row is ever turned away.
 *
 * Each tensor holds the experts' matrices one under another. */
struct tenon_experts {
    uint32_t size;
    uint32_t n_experts;
    const struct tenon_tensor *gate; /* [n_experts * inner width, width of x] */
    const struct tenon_tensor *up;   /* likewise */
    const struct tenon_tensor *down; /* [n_experts * output width, inner width] */
    uint32_t activation;             /* enum tenon_activation */
};
#define TENON_EXPERTS_SIZE TENON_SIZE(struct tenon_experts, activation)

/* The next two ops take and give all rows, and carry a float32 state from each row of a sequence to
 * the next. Each has room of its own in every slot of its group, which is recurrent. */

/* A causal convolution of each column by itself. With n taps, at position p:
 *
 *     out[c] = activation(the sum over t of weight[c][t] * x[at position p - (n - 1) + t][c])
 *
 * Its state is the last n - 1 rows of x. */
struct tenon_conv1d {
    uint32_t size;
    uint32_t cache_group;
    const struct tenon_tensor *weight; /* [width, n], always F32 */
    uint32_t activation;               /* enum tenon_activation */
};
#define TENON_CONV1D_SIZE TENON_SIZE(struct tenon_conv1d, activation)

enum tenon_head_order {
    TENON_HEADS_GROUPED = 0, /* value head h has key head h / (n_value_heads / n_key_heads) */
    TENON_HEADS_TILED = 1,   /* value head h has key head h % n_key_heads */
};

/* The gated delta rule. q and k have n_key_heads heads, v and the output have n_value_heads, and a
 * and b have a column for each value head. Value head h has a state S [key_width, value_width]:
 *
 *     S = S * exp(rates[h] * softplus(a[h] + biases[h]))
 *     S = S + transpose(k) * (sigmoid(b[h]) * (v - k * S))
 *     out = scale * q * S
 */
struct tenon_delta_rule {
    uint32_t size;
    uint32_t cache_group;
    const struct tenon_tensor *rates;  /* [n_value_heads] */
    const struct tenon_tensor *biases; /* [n_value_heads] */
    uint32_t n_key_heads;
    uint32_t n_value_heads;
    uint32_t key_width; /* of one head */
    uint32_t value_width;
    uint32_t head_order; /* enum tenon_head_order */
    float scale;
};
#define TENON_DELTA_RULE_SIZE TENON_SIZE(struct tenon_delta_rule, scale)

enum tenon_cache_kind {
    TENON_CACHE_FULL = 0,
    TENON_CACHE_WINDOWED = 1, /* pages behind every op's window may be gone, and must not be read */
    TENON_CACHE_RECURRENT = 2, /* fixed-size state slots in place of pages */
};

/* Layers whose state is allocated together. Each group numbers its pages or slots from 0. A
 * group that no op uses has pages of no bytes. */
struct tenon_cache_group {
    uint32_t size;
    uint32_t kind;   /* enum tenon_cache_kind */
    uint32_t window; /* if it is windowed: no op of the group has a wider one */
};
#define TENON_CACHE_GROUP_SIZE TENON_SIZE(struct tenon_cache_group, window)

/* Valid only during the call that takes it: a backend copies what it keeps. It may be a drafter's
 * (tenon/models.h), and its structs then have the sizes that the drafter was built with. */
struct tenon_program {
    uint32_t size;
    uint32_t n_values;
    uint32_t n_ops;
    uint32_t n_cache_groups;
    uint32_t n_inputs;
    uint32_t n_outputs;
    const struct tenon_value *const *values;
    const struct tenon_op *const *ops;
    const struct tenon_cache_group *const *cache_groups;
    const uint32_t *inputs;  /* values that each batch supplies: hidden states from elsewhere */
    const uint32_t *outputs; /* values that each result holds; a whole model's first is logits */
};
#define TENON_PROGRAM_SIZE TENON_SIZE(struct tenon_program, outputs)

#ifdef __cplusplus
}
#endif

#endif
