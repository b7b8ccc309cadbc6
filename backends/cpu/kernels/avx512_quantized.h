/* avx512_quantized.h: products with quantized panels, for the table in avx512.c. */
#ifndef CPU_AVX512_QUANTIZED_H
#define CPU_AVX512_QUANTIZED_H

#include "kernels.h"
#include "shapes.h"

product_kernel avx512_multiply_quantized;

#endif
