/* schemes.h: what a folder's config.json says of how its weights were quantized. */
#ifndef MODEL_SCHEMES_H
#define MODEL_SCHEMES_H

#include "base/json.h"

enum { NVFP4_GROUP = 16 }; /* values that share a scale */

struct scheme {
    bool is_stated;

    /* FP8 values that share a scale, or 0. The last block each way may be cut short, so the shapes
     * of the scales do not always tell. */
    uint64_t block_rows;
    uint64_t block_columns;
};

/* Refuses, by its name, any method but those that store FP8 or NVFP4. `config` may be NULL. */
int scheme_read(const json_t *config, struct scheme *out, struct tenon_error *err);

#endif
