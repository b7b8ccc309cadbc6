/* weight.h: runs of stored tensors' rows, in the form in which a backend pulls them. */
#ifndef MODEL_WEIGHT_H
#define MODEL_WEIGHT_H

#include "model/stored.h"

#include <stdatomic.h>

/* Shared by all the weights of a program. */
struct weight_progress {
    void (*report)(void *context, uint64_t read_bytes, uint64_t total_bytes); /* or NULL */
    void *context;
    uint64_t total_bytes;
    _Atomic uint64_t read_bytes;

    bool digests;
    _Atomic uint64_t digest_sums[2]; /* over every row that was read */
};

/* Where rows start in a tensor, which is seen as rows of the weight's width whatever its shape. */
struct weight_run {
    const struct stored_tensor *stored;
    uint64_t first_row;
};

struct weight_view {
    const struct stored_tensor *stored; /* these two are the only run, unless there are `runs` */
    uint64_t first_row;
    bool transposed; /* the tensor is a matrix, and its columns are the weight's rows */

    /* Runs of n_rows / n_runs rows each, one under another, as experts are. */
    const struct weight_run *runs;
    size_t n_runs;

    uint64_t n_rows;
    uint64_t n_columns;
    enum tenon_type type; /* from weight_pick_type, or F32 if the tensors have no blocks */
    float (*map)(float);  /* or NULL; applied to each value, for which the type must be F32 */
};

/* The type in which to hand over a matrix. quantize_to is F32 to leave it as it is stored, if
 * backends take that. Runs that differ in type must have no blocks, as in safetensors. */
enum tenon_type weight_pick_type(const struct weight_view *view, enum tenon_type quantize_to);

/* NULL when memory runs out. Copies the runs, and adds its size to the progress's total. */
struct tenon_tensor *weight_new(const struct weight_view *view, struct weight_progress *progress);
void weight_free(struct tenon_tensor *tensor);

/* Reads all of its rows, and keeps none. */
int weight_read_through(const struct tenon_tensor *tensor, struct tenon_error *err);

#endif
