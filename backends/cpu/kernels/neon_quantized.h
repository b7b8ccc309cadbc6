/* neon_quantized.h: products with quantized panels, for the table in neon.c. */
#ifndef CPU_NEON_QUANTIZED_H
#define CPU_NEON_QUANTIZED_H

#include "kernels.h"
#include "shapes.h"

product_kernel neon_multiply_quantized;

#endif
