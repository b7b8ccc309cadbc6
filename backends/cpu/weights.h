/* weights.h: a program's tensors, each stored once, in one region. */
#ifndef CPU_WEIGHTS_H
#define CPU_WEIGHTS_H

#include "pool.h"
#include "region.h"
#include "types.h"

/* A matrix is panels, of which the last is padded with zeros. A vector is plain floats. */
struct weight {
    const struct tenon_tensor *source; /* valid only until load() returns */
    bool is_matrix;
    const struct weight_type *type;
    size_t n_rows;
    size_t n_columns;
    size_t panel_bytes;
    size_t offset;
    uint8_t *data; /* once loaded */
};

struct weights {
    struct weight *list;
    size_t count;
    struct weight **index; /* open addressing, by source */
    size_t index_size;
    size_t n_bytes; /* saturates */
    struct region region;
};

int weights_init(struct weights *weights, size_t capacity, struct tenon_error *err);
void weights_destroy(struct weights *weights);

/* Each gives the same weight for the same tensor. A NULL vector gives NULL. */
const struct weight *weights_matrix(struct weights *weights, const struct tenon_tensor *tensor);
const struct weight *weights_vector(struct weights *weights, const struct tenon_tensor *tensor);

/* Reads and repacks everything, on all threads. */
int weights_load(struct weights *weights, struct pool *pool, struct tenon_error *err);

static inline const float *weight_floats(const struct weight *vector)
{
    return vector ? (const float *)vector->data : NULL;
}

#endif
