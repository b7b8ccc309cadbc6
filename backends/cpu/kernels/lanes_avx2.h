/* lanes_avx2.h: the operations of lanes_portable.h in AVX2, FMA and F16C. */
#ifndef CPU_LANES_AVX2_H
#define CPU_LANES_AVX2_H

#include "specialize.h"

#include <immintrin.h>
#include <stddef.h>
#include <stdint.h>

#define LANES 8
#define N_REGISTERS 16

typedef __m256 lanes;

SPECIALIZED __m256i first_lanes(size_t n)
{
    return _mm256_cmpgt_epi32(_mm256_set1_epi32((int)n), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

SPECIALIZED lanes lanes_all(float value)
{
    return _mm256_set1_ps(value);
}

SPECIALIZED lanes lanes_load(const float *from)
{
    return _mm256_loadu_ps(from);
}

SPECIALIZED lanes lanes_load_some(const float *from, size_t n)
{
    if (__builtin_expect(n >= LANES, 1))
        return _mm256_loadu_ps(from);
    return _mm256_maskload_ps(from, first_lanes(n));
}

SPECIALIZED lanes lanes_load_halves(const uint16_t *from)
{
    return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)from));
}

SPECIALIZED lanes lanes_load_bfloats(const uint16_t *from)
{
    __m256i words = _mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i *)from));

    return _mm256_castsi256_ps(_mm256_slli_epi32(words, 16));
}

SPECIALIZED lanes lanes_load_bytes(const int8_t *from)
{
    return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64((const __m128i *)from)));
}

SPECIALIZED void lanes_store(float *to, lanes a)
{
    _mm256_storeu_ps(to, a);
}

SPECIALIZED void lanes_store_some(float *to, lanes a, size_t n)
{
    if (__builtin_expect(n >= LANES, 1))
        _mm256_storeu_ps(to, a);
    else
        _mm256_maskstore_ps(to, first_lanes(n), a);
}

SPECIALIZED void lanes_store_halves(uint16_t *to, lanes a)
{
    _mm_storeu_si128((__m128i *)to, _mm256_cvtps_ph(a, _MM_FROUND_TO_NEAREST_INT));
}

SPECIALIZED lanes lanes_add(lanes a, lanes b)
{
    return _mm256_add_ps(a, b);
}

SPECIALIZED lanes lanes_subtract(lanes a, lanes b)
{
    return _mm256_sub_ps(a, b);
}

SPECIALIZED lanes lanes_multiply(lanes a, lanes b)
{
    return _mm256_mul_ps(a, b);
}

SPECIALIZED lanes lanes_divide(lanes a, lanes b)
{
    return _mm256_div_ps(a, b);
}

SPECIALIZED lanes lanes_fma(lanes a, lanes b, lanes c)
{
    return _mm256_fmadd_ps(a, b, c);
}

SPECIALIZED lanes lanes_min(lanes a, lanes b)
{
    return _mm256_min_ps(a, b);
}

SPECIALIZED lanes lanes_max(lanes a, lanes b)
{
    return _mm256_max_ps(a, b);
}

SPECIALIZED lanes lanes_zero_below(lanes a, lanes x, lanes limit)
{
    return _mm256_andnot_ps(_mm256_cmp_ps(x, limit, _CMP_LT_OQ), a);
}

SPECIALIZED lanes lanes_to_exponent(lanes a)
{
    return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_castps_si256(a), 23));
}

SPECIALIZED lanes lanes_swap_1(lanes a)
{
    return _mm256_permute_ps(a, 0xb1);
}

SPECIALIZED lanes lanes_swap_2(lanes a)
{
    return _mm256_permute_ps(a, 0x4e);
}

SPECIALIZED lanes lanes_swap_4(lanes a)
{
    return _mm256_permute2f128_ps(a, a, 1);
}

SPECIALIZED float lanes_first(lanes a)
{
    return _mm256_cvtss_f32(a);
}

#endif
