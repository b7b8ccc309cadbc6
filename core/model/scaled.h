/* scaled.h: FP8 and NVFP4 weights in safetensors, whose scales are tensors of their own. */
#ifndef MODEL_SCALED_H
#define MODEL_SCALED_H

#include "base/arena.h"
#include "model/schemes.h"
#include "model/stored.h"

/* In a finished table, makes each such weight one supported tensor, with the name and the shape
 * that it had before it was quantized. Scales leave the table, those of activations too. */
int scaled_join(struct stored_table *table, const struct scheme *scheme, struct arena *arena,
                struct tenon_error *err);

/* Some of such a tensor's values, as F32. `out` needs no alignment. Any thread. */
int scaled_read(const struct stored_tensor *tensor, uint64_t first, uint64_t count, void *out,
                struct tenon_error *err);

#endif
