/* plan.h: a program turned into steps over buffers, once, at load.
 *
 * A step is one or more ops, and all threads finish it before any starts the next. Fusing never
 * changes a bit: a fused op runs the same kernel, on data that is still in the cache.
 */
#ifndef CPU_PLAN_H
#define CPU_PLAN_H

#include "kernels/kernels.h"
#include "weights.h"

#define MAX_PARTS 4 /* of one linear step */

/* A value in one coding, or a table of angles. It lives from its first step to its last. */
struct buffer {
    enum tenon_rows rows;
    size_t row_bytes;
    size_t first_step;
    size_t last_step;
    bool is_used;
    bool is_read;
    bool is_read_by_adapters;
    size_t offset; /* in the scratch region */
    uint8_t *data; /* once loaded */
};

/* Columns of a buffer of floats. */
struct view {
    struct buffer *buffer;
    size_t first_column;
    size_t width;
};

/* A value in each coding that some step wants, or NULL. Whoever computes it writes them all. */
struct codings {
    struct buffer *buffers[N_CODINGS];
    struct buffer *adapter_floats; /* which are among the buffers only in a batch with adapters */
};

/* What the angles of a ROPE op depend on. Ops that agree share a table, made once per batch, with
 * rotated_width cosines and then as many sines in each row. */
struct angles {
    struct buffer *table;
    float *frequencies;
    enum tenon_rope_pairing pairing;
    size_t rotated_width;
    float scale;
};

struct rope {
    const struct angles *angles; /* NULL for no rotation */
    size_t head_width;
};

/* A LINEAR op that takes adapters. */
struct site {
    uint32_t id;
    size_t index; /* in the plan's list */
    size_t input_width;
};

struct projection {
    const struct weight *matrix;
    const struct weight *bias;
    const struct site *site; /* or NULL */
};

/* out = residual + residual_scale * (activation(main) * multiplier), less whatever is absent. */
struct linear_part {
    struct projection main;
    struct projection multiplier;
    enum tenon_activation activation;
    struct view residual;
    float residual_scale;
    const struct codings *out;
};

/* Products that share an input. */
struct linear_step {
    const struct codings *x;
    size_t first_column; /* of x, if it is taken as floats */
    size_t n_parts;
    struct linear_part parts[MAX_PARTS];

    /* Those of the parts' projections, and x as they take it. */
    size_t n_sites;
    const struct site *sites[2 * MAX_PARTS];
    struct view floats;
};

/* Its inputs are q, k and v. */
struct attend_step {
    struct tenon_attend op;
    struct rope q_rope;
    struct rope k_rope;
    struct head_layout head;
    size_t page_offset; /* of this op's room in a page */
};

/* The experts' matrices, one under another. */
struct stack {
    const struct weight *matrix;
    size_t n_channels;  /* of one expert */
    enum coding coding; /* of its input */
};

/* Its inputs are x as `gate` takes it, x as `up` takes it, and the route. */
struct experts_step {
    size_t n_experts;
    size_t n_chosen;
    struct stack gate;
    struct stack up;
    struct stack down;
    enum tenon_activation activation;
};

/* Where an op keeps its state, in each slot of a recurrent group. */
struct room {
    uint32_t group;
    size_t offset;
};

struct conv_step {
    struct room room;
    const struct weight *weight;
    enum tenon_activation activation;
};

/* Its inputs are q, k, v, a and b. */
struct delta_step {
    struct room room;
    struct tenon_delta_rule op; /* whose tensors are gone after load() */
    const struct weight *rates;
    const struct weight *biases;
};

enum step_kind {
    STEP_EMBED,
    STEP_NORM,
    STEP_ENCODE,
    STEP_ANGLES,
    STEP_ROPE,
    STEP_ACT,
    STEP_ADD,
    STEP_COPY, /* PICK, or one input of CONCAT */
    STEP_ROUTE,
    STEP_LINEAR,
    STEP_ATTEND,
    STEP_EXPERTS,
    STEP_CONV1D,
    STEP_DELTA_RULE,
    N_STEP_KINDS,
};

struct step {
    enum step_kind kind;
    enum tenon_rows rows;
    struct view in[5];
    struct view out;               /* unless it has codings */
    const struct codings *codings; /* the output of NORM, ACT and ENCODE */

    union {
        struct {
            const struct weight *table;
            enum tenon_embed_index index;
            float scale;
        } embed;
        struct {
            struct norm settings; /* without the vectors' addresses */
            const struct weight *weight;
            const struct weight *bias;
        } norm;
        struct rope rope; /* and ANGLES */
        enum tenon_activation activation;
        float add_scale;
        struct linear_step linear;
        struct attend_step attend;
        struct tenon_route route;
        struct experts_step experts;
        struct conv_step conv;
        struct delta_step delta;
    };
};

struct cache_group {
    size_t page_bytes;
};

struct plan {
    const struct kernels *kernels;
    struct weights weights;

    struct step *steps;
    size_t n_steps;
    struct buffer *buffers;
    size_t n_buffers;
    struct codings *codings; /* of each value, and then of column ranges */
    size_t n_codings;
    struct angles *angles;
    size_t n_angles;
    struct site *sites; /* none, unless it takes adapters */
    size_t n_sites;

    struct cache_group *groups;
    size_t n_groups;
    struct buffer **inputs;
    size_t n_inputs;
    struct buffer **outputs;
    size_t n_outputs;
};

/* The program has passed check_program(). Reads no weights. */
int plan_init(struct plan *plan, const struct tenon_program *program, const struct kernels *kernels,
              const struct tenon_limits *limits, struct tenon_error *err);
void plan_destroy(struct plan *plan);

/* Gives every buffer an offset, so that those that are never alive together share memory. */
int plan_place_buffers(struct plan *plan, const size_t max_rows[2], size_t *n_bytes,
                       struct tenon_error *err);

/* Says whether steps are to write the floats that only adapters read. They begin by not. */
void plan_set_adapted(struct plan *plan, bool is_adapted);

static inline uint8_t *buffer_row(const struct buffer *buffer, size_t row)
{
    return buffer->data + row * buffer->row_bytes;
}

static inline float *view_row(const struct view *view, size_t row)
{
    return (float *)buffer_row(view->buffer, row) + view->first_column;
}

#endif
