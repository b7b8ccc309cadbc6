/* halves.c: arithmetic on 16-bit floats. */
#include "emulator.h"

#include "common/half.h"

#include <math.h>

#ifdef __x86_64__
#include <immintrin.h>
#endif

static float wide[1 << 16];

__attribute__((constructor)) static void fill_table(void)
{
    for (uint32_t half = 0; half < 1 << 16; half++)
        wide[half] = half_to_float(half);
}

float emu_widen(uint16_t half)
{
    return wide[half];
}

uint16_t emu_narrow(float value)
{
    const float overflow = HALF_MAX + 16;

    if (fabsf(value) < overflow)
        return half_from_float(value);
    return isnan(value) ? 0x7fff : value > 0 ? 0x7c00 : 0xfc00;
}

#ifdef __x86_64__
__attribute__((target("f16c"))) static uint32_t fma_by_f16c(uint32_t a, uint32_t b, uint32_t c)
{
    __m128 product = _mm_cvtph_ps(_mm_cvtsi32_si128(a)) * _mm_cvtph_ps(_mm_cvtsi32_si128(b));

    return _mm_cvtsi128_si32(_mm_cvtps_ph(product + _mm_cvtph_ps(_mm_cvtsi32_si128(c)), 0));
}
#endif

/* A product of two F16s is exact in a float. */
uint32_t emu_fma_pairs(uint32_t a, uint32_t b, uint32_t c)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2"))
        return fma_by_f16c(a, b, c);
#endif
    return emu_narrow(wide[a & 0xffff] * wide[b & 0xffff] + wide[c & 0xffff]) |
           (uint32_t)emu_narrow(wide[a >> 16] * wide[b >> 16] + wide[c >> 16]) << 16;
}

/* The fragments are those of the PTX manual. With g = lane / 4 and t = lane % 4, word i of a holds
 * row g + 8 * (i % 2) at k = 2t + 8 * (i / 2) and the next; word i of b holds column g at
 * k = 2t + 8i and the next; and c[i] is row g + 8 * (i / 2), column 2t + i % 2. */
void emu_multiply(float *const c[32], const uint32_t *const operands[32])
{
    float a[16][16]; /* [k][row] */
    float b[8][16];  /* [column][k] */
    float sums[8][16] = {{0}};

    for (uint32_t lane = 0; lane < 32; lane++) {
        uint32_t g = lane / 4;
        uint32_t k = lane % 4 * 2;

        for (uint32_t i = 0; i < 4; i++) {
            a[k + i / 2 * 8][g + i % 2 * 8] = wide[operands[lane][i] & 0xffff];
            a[k + i / 2 * 8 + 1][g + i % 2 * 8] = wide[operands[lane][i] >> 16];
        }
        for (uint32_t i = 0; i < 2; i++) {
            b[g][k + 8 * i] = wide[operands[lane][4 + i] & 0xffff];
            b[g][k + 8 * i + 1] = wide[operands[lane][4 + i] >> 16];
        }
    }

    for (uint32_t k = 0; k < 16; k++) {
        for (uint32_t column = 0; column < 8; column++) {
            for (uint32_t row = 0; row < 16; row++)
                sums[column][row] += a[k][row] * b[column][k];
        }
    }

    for (uint32_t lane = 0; lane < 32; lane++) {
        for (uint32_t i = 0; i < 4; i++)
            c[lane][i] += sums[lane % 4 * 2 + i % 2][lane / 4 + i / 2 * 8];
    }
}
