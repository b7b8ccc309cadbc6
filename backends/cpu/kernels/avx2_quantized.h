/* avx2_quantized.h: products with quantized panels, for the table in avx2.c. */
#ifndef CPU_AVX2_QUANTIZED_H
#define CPU_AVX2_QUANTIZED_H

#include "kernels.h"
#include "shapes.h"

#define TILE_ROWS 4

/* For up to one tile of rows, and for more. */
product_kernel avx2_multiply_few_rows;
product_kernel avx2_multiply_many_rows;

#endif
