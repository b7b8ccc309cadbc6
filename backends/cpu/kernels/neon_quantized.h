/* neon_quantized.h: products with quantized panels, for the table in neon.c. */
#ifndef CPU_NEON_QUANTIZED_H
#define CPU_NEON_QUANTIZED_H

#include "kernels.h"

product_kernel neon_multiply_q8_0;
product_kernel neon_multiply_q4_0;
product_kernel neon_multiply_q5_0;
product_kernel neon_multiply_q4_k;
product_kernel neon_multiply_q5_k;
product_kernel neon_multiply_q6_k;

#endif
