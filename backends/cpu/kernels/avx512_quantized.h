/* avx512_quantized.h: products with quantized panels, for the table in avx512.c. */
#ifndef CPU_AVX512_QUANTIZED_H
#define CPU_AVX512_QUANTIZED_H

#include "kernels.h"

product_kernel avx512_multiply_q8_0;
product_kernel avx512_multiply_q4_0;
product_kernel avx512_multiply_q5_0;
product_kernel avx512_multiply_q4_k;
product_kernel avx512_multiply_q5_k;
product_kernel avx512_multiply_q6_k;

#endif
