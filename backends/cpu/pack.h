/* pack.h: moves quantized blocks from a file's layout into a panel's. */
#ifndef CPU_PACK_H
#define CPU_PACK_H

#include "types.h"

/* Each adds one stored block to a panel's block that began as zeros. */
typedef void packer(uint8_t *block, uint32_t channel, const uint8_t *stored);

/* NULL for the float types. */
extern packer *const packers[N_TYPES];

#endif
