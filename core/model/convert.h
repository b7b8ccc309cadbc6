/* convert.h: changing the type of weights as they are loaded. */
#ifndef MODEL_CONVERT_H
#define MODEL_CONVERT_H

#include "model/stored.h"

enum { CONVERT_BLOCK = 32 };

/* From F32, F16 or BF16 to F32, Q8_0 or Q4_0, with the same bytes as the gguf Python package gives.
 * To quantize, count must be a multiple of CONVERT_BLOCK. False if a value cannot be quantized: it
 * is NaN, or too large for a block's scale. Neither buffer needs any alignment. */
bool convert(const struct stored_type *from, const void *in, const struct stored_type *to,
             void *out, size_t count);

#endif
