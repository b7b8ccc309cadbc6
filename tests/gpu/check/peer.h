/* peer.h: the vendor's own matrix product, to compare with. */
#ifndef CHECK_PEER_H
#define CHECK_PEER_H

#include "gpu/runtime.h"

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Queues out = x * transpose(weight), all in F16 and summed in 32 bits. False if that fails, or if
 * this build has no cuBLAS. */
bool peer_multiply(struct gpu_stream *stream, void *out, const void *x, const void *weight,
                   int n_rows, int n_channels, int n_columns);

#ifdef __cplusplus
}
#endif

#endif
