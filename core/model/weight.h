/* weight.h: a stored tensor, or a run of its rows, in the form in which a backend pulls it. */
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

struct weight_view {
    const struct stored_tensor *stored; /* of one or two dimensions */
    bool transposed;                    /* its columns are the weight's rows */
    uint64_t first_row;
    uint64_t n_rows;
    uint64_t n_columns;
    enum tenon_type type; /* the stored type, or one that convert() can make from it */
};

/* NULL when memory runs out. Adds its size to the progress's total. */
struct tenon_tensor *weight_new(const struct weight_view *view, struct weight_progress *progress);
void weight_free(struct tenon_tensor *tensor);

/* Reads all of its rows, and keeps none. */
int weight_read_through(const struct tenon_tensor *tensor, struct tenon_error *err);

#endif
