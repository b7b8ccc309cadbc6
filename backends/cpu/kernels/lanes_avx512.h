/* lanes_avx512.h: the operations of lanes_portable.h on sixteen floats, in AVX-512. */
#ifndef CPU_LANES_AVX512_H
#define CPU_LANES_AVX512_H

#include "specialize.h"

#include <immintrin.h>
#include <stddef.h>
#include <stdint.h>

#define LANES 16
#define N_REGISTERS 32

typedef __m512 lanes;

SPECIALIZED __mmask16 first_lanes(size_t n)
{
    return (1U << n) - 1;
}

SPECIALIZED lanes lanes_all(float value)
{
    return _mm512_set1_ps(value);
}

SPECIALIZED lanes lanes_load(const float *from)
{
    return _mm512_loadu_ps(from);
}

SPECIALIZED lanes lanes_load_some(const float *from, size_t n)
{
    if (__builtin_expect(n >= LANES, 1))
        return _mm512_loadu_ps(from);
    return _mm512_maskz_loadu_ps(first_lanes(n), from);
}

SPECIALIZED lanes lanes_load_halves(const uint16_t *from)
{
    return _mm512_cvtph_ps(_mm256_loadu_si256((const __m256i *)from));
}

SPECIALIZED lanes lanes_load_bfloats(const uint16_t *from)
{
    __m512i words = _mm512_cvtepu16_epi32(_mm256_loadu_si256((const __m256i *)from));

    return _mm512_castsi512_ps(_mm512_slli_epi32(words, 16));
}

SPECIALIZED lanes lanes_load_bytes(const int8_t *from)
{
    return _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128((const __m128i *)from)));
}

SPECIALIZED void lanes_store(float *to, lanes a)
{
    _mm512_storeu_ps(to, a);
}

SPECIALIZED void lanes_store_some(float *to, lanes a, size_t n)
{
    if (__builtin_expect(n >= LANES, 1))
        _mm512_storeu_ps(to, a);
    else
        _mm512_mask_storeu_ps(to, first_lanes(n), a);
}

SPECIALIZED void lanes_store_halves(uint16_t *to, lanes a)
{
    _mm256_storeu_si256((__m256i *)to, _mm512_maskz_cvtps_ph(0xffff, a, _MM_FROUND_TO_NEAREST_INT));
}

SPECIALIZED lanes lanes_add(lanes a, lanes b)
{
    return _mm512_add_ps(a, b);
}

SPECIALIZED lanes lanes_subtract(lanes a, lanes b)
{
    return _mm512_sub_ps(a, b);
}

SPECIALIZED lanes lanes_multiply(lanes a, lanes b)
{
    return _mm512_mul_ps(a, b);
}

SPECIALIZED lanes lanes_divide(lanes a, lanes b)
{
    return _mm512_div_ps(a, b);
}

SPECIALIZED lanes lanes_fma(lanes a, lanes b, lanes c)
{
    return _mm512_fmadd_ps(a, b, c);
}

SPECIALIZED lanes lanes_min(lanes a, lanes b)
{
    return _mm512_min_ps(a, b);
}

SPECIALIZED lanes lanes_max(lanes a, lanes b)
{
    return _mm512_max_ps(a, b);
}

SPECIALIZED lanes lanes_zero_below(lanes a, lanes x, lanes limit)
{
    return _mm512_maskz_mov_ps(_mm512_cmp_ps_mask(x, limit, _CMP_NLT_UQ), a);
}

SPECIALIZED lanes lanes_to_exponent(lanes a)
{
    return _mm512_castsi512_ps(_mm512_slli_epi32(_mm512_castps_si512(a), 23));
}

SPECIALIZED lanes lanes_swap_1(lanes a)
{
    return _mm512_permute_ps(a, 0xb1);
}

SPECIALIZED lanes lanes_swap_2(lanes a)
{
    return _mm512_permute_ps(a, 0x4e);
}

SPECIALIZED lanes lanes_swap_4(lanes a)
{
    return _mm512_shuffle_f32x4(a, a, 0xb1);
}

SPECIALIZED lanes lanes_swap_8(lanes a)
{
    return _mm512_shuffle_f32x4(a, a, 0x4e);
}

SPECIALIZED float lanes_first(lanes a)
{
    return _mm512_cvtss_f32(a);
}

#endif
