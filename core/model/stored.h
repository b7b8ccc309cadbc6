/* stored.h: tensors as they lie in files, whatever the format. */
#ifndef MODEL_STORED_H
#define MODEL_STORED_H

#include "model/source.h"

#include <stdbool.h>
#include <tenon/program.h>

enum { STORED_MAX_DIMS = 8, STORED_MAX_TENSORS = 1 << 18 };

struct scaling;

struct stored_type {
    const char *name;
    uint32_t id; /* enum tenon_type, if supported */
    uint32_t block_width;
    uint32_t block_bytes;
    bool supported;
};

struct stored_tensor {
    const char *name;
    const struct stored_type *type;
    uint32_t n_dims;
    uint64_t shape[STORED_MAX_DIMS]; /* outermost first, as PyTorch gives it */

    const struct source *source;
    uint64_t offset;
    uint64_t n_bytes;
    uint64_t n_elements;

    const struct scaling *scaling; /* or NULL; with one, only scaled_read gives the values */
};

/* A zeroed table is empty. It borrows the names and the sources. */
struct stored_table {
    struct stored_tensor *tensors;
    size_t count;
    size_t capacity;
};

/* The type that GGUF gives this number, or NULL. A retired one has a name and no size. */
const struct stored_type *stored_type_by_id(uint32_t id);

/* The type that safetensors gives this name, or NULL. */
const struct stored_type *stored_type_by_name(const char *name);

/* An error that names the tensor, its type and the types that would do. */
int stored_refuse_type(const char *tensor_name, const char *type_name, struct tenon_error *err);

/* Sets n_elements and n_bytes from the type and the shape. */
int stored_measure(struct stored_tensor *tensor, struct tenon_error *err);

/* Copies in a measured tensor, after checking that it lies within its file. */
int stored_add(struct stored_table *table, const struct stored_tensor *tensor,
               struct tenon_error *err);

/* After the last stored_add: refuses overlaps and repeated names, and readies stored_find. */
int stored_finish(struct stored_table *table, struct tenon_error *err);

const struct stored_tensor *stored_find(const struct stored_table *table, const char *name);

void stored_free(struct stored_table *table);

#endif
