/* plan.h: a program as a list of launches, and the device memory that they need. Making a plan
 * takes none of that memory: it notes each pointer, and plan_resolve() fills them in later. */
#ifndef GPU_PLAN_H
#define GPU_PLAN_H

#include "common/bounds.h"
#include "launch.h"

#define BUFFER_ALIGNMENT 256

enum region { REGION_WEIGHTS, REGION_SCRATCH, N_REGIONS };

/* Scratch buffers that are never in use together share memory. */
struct buffer {
    enum region region;
    size_t n_bytes;
    size_t offset;
    bool is_used;
    size_t first_step;
    size_t last_step;
};

struct reference {
    void *field;
    const struct buffer *buffer;
    size_t offset;
};

/* A matrix to repack, a vector to read, or floats to copy. The sources last only through load(). */
struct weight {
    const struct tenon_tensor *tensor;
    const float *floats;
    bool is_matrix;
    size_t n_bytes;    /* if it is no matrix */
    size_t n_channels; /* after each run of that many, a matrix starts a new tile */
    struct buffer *data;
    struct buffer *scales;
};

/* ATTEND ops that are alike in these have the same tasks in every batch. */
struct attend_shape {
    uint32_t rows;
    uint32_t group;
    uint32_t window;
    uint32_t bidirectional;
};

struct step {
    enum { STEP_ROWS, STEP_LINEAR, STEP_ATTEND, STEP_EXPERTS, STEP_CONV, STEP_DELTA_RULE } kind;
    struct room *room; /* among its arguments; NULL if it uses no cache group */
    uint32_t cache_group;
    size_t page_offset;
    union {
        struct row_args row;
        struct linear_args linear;
        struct attend_args attend;
        struct experts_args experts;
        struct conv_args conv;
        struct delta_rule_args delta_rule;
    };
};

/* An input or an output of the program. */
struct port {
    struct floats floats;
    uint32_t rows;
};

struct plan {
    const struct bounds *bounds;
    size_t region_bytes[N_REGIONS];
    size_t *page_bytes; /* [groups] */

    struct step *steps;
    size_t n_steps;
    struct buffer *buffers;
    size_t n_buffers;
    struct reference *references;
    size_t n_references;
    struct weight *weights;
    size_t n_weights;
    struct attend_shape *shapes;
    size_t n_shapes;

    struct port *inputs;
    struct port *outputs;
    size_t n_outputs;

    struct batch *batch;
    size_t batch_bytes;
    struct adapter *adapters; /* [slots] */
    struct pick_args picks;   /* its width is 0 if the first output is not of the wanted rows */
};

/* Takes a program that has been checked. Destroy the plan even if this fails. */
int plan_init(struct plan *plan, const struct tenon_program *program, const struct bounds *bounds,
              struct tenon_error *err);
void plan_destroy(struct plan *plan);

/* placement.c */

struct buffer *plan_buffer(struct plan *plan, enum region region, size_t n_bytes);

/* Notes that a step uses the buffer, and that the pointer at `field` is to point into it. */
void plan_refer(struct plan *plan, size_t step, void *field, struct buffer *buffer, size_t offset);

/* These store each source once. A matrix may be a stack of several. A vector may be NULL, or have
 * several rows. */
void plan_refer_matrix(struct plan *plan, struct matrix *matrix, const struct tenon_tensor *tensor,
                       size_t n_stacked);
void plan_refer_vector(struct plan *plan, const float **field, const struct tenon_tensor *tensor);
void plan_refer_floats(struct plan *plan, const float **field, const float *floats, size_t n);

/* Where a row of a matrix lies, if it starts a tile. */
size_t weight_row_offset(const struct weight *weight, size_t row);

int plan_place(struct plan *plan, struct tenon_error *err);
void plan_resolve(const struct plan *plan, uint8_t *const regions[N_REGIONS]);

#endif
