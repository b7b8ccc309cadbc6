/* emulated_avx512.h: AVX-512's intrinsics on a processor with AVX2, FMA and F16C.
 *
 * SIMDe has most of them. The others are here, mostly as the processor's own on each half.
 */
#ifndef TESTS_EMULATED_AVX512_H
#define TESTS_EMULATED_AVX512_H

#include <immintrin.h>

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

union wide {
    __m512 floats;
    __m512i integers;
    __m256 float_halves[2];
    __m256i halves[2];
    __m128 quarters[4];
    float f32[16];
    int32_t i32[16];
};

static inline __m512 wide_floats(__m256 low, __m256 high)
{
    return (union wide){.float_halves = {low, high}}.floats;
}

static inline __m512i wide_integers(__m256i low, __m256i high)
{
    return (union wide){.halves = {low, high}}.integers;
}

#define FLOATS(a) ((union wide){.floats = (a)})
#define INTEGERS(a) ((union wide){.integers = (a)})

static inline __m128i emulated_cvtepi32_epi8(__m512i a)
{
    int8_t bytes[16];

    for (int i = 0; i < 16; i++)
        bytes[i] = (int8_t)INTEGERS(a).i32[i];
    return _mm_loadu_si128((const void *)bytes);
}

static inline int32_t emulated_reduce_max_epi32(__m512i a)
{
    int32_t most = INT32_MIN;

    for (int i = 0; i < 16; i++)
        most = INTEGERS(a).i32[i] > most ? INTEGERS(a).i32[i] : most;
    return most;
}

static inline __m512 emulated_maskz_loadu_ps(__mmask16 mask, const float *from)
{
    union wide out;

    for (int i = 0; i < 16; i++)
        out.f32[i] = mask >> i & 1 ? from[i] : 0;
    return out.floats;
}

static inline void emulated_mask_storeu_ps(float *to, __mmask16 mask, __m512 a)
{
    for (int i = 0; i < 16; i++) {
        if (mask >> i & 1)
            to[i] = FLOATS(a).f32[i];
    }
}

static inline __m512 emulated_shuffle_f32x4(__m512 a, __m512 b, int picks)
{
    union wide out;

    for (int i = 0; i < 4; i++)
        out.quarters[i] = FLOATS(i < 2 ? a : b).quarters[picks >> 2 * i & 3];
    return out.floats;
}

/* Some of these names are macros in the compiler's header, or in later versions of SIMDe. */
#undef _mm512_cvtepi32_epi8
#undef _mm512_cvtepi32_ps
#undef _mm512_cvtepi8_epi32
#undef _mm512_cvtepu16_epi32
#undef _mm512_cvtepu8_epi32
#undef _mm512_cvtph_ps
#undef _mm512_cvtps_epi32
#undef _mm512_cvtss_f32
#undef _mm512_mask_storeu_ps
#undef _mm512_maskz_cvtps_ph
#undef _mm512_maskz_loadu_ps
#undef _mm512_permute_ps
#undef _mm512_reduce_max_epi32
#undef _mm512_shuffle_f32x4

#define _mm512_cvtepi32_epi8 emulated_cvtepi32_epi8
#define _mm512_mask_storeu_ps emulated_mask_storeu_ps
#define _mm512_maskz_loadu_ps emulated_maskz_loadu_ps
#define _mm512_reduce_max_epi32 emulated_reduce_max_epi32
#define _mm512_shuffle_f32x4 emulated_shuffle_f32x4

#define _mm512_cvtss_f32(a) (FLOATS(a).f32[0])
#define _mm512_cvtepi32_ps(a)                                                                      \
    wide_floats(_mm256_cvtepi32_ps(INTEGERS(a).halves[0]),                                         \
                _mm256_cvtepi32_ps(INTEGERS(a).halves[1]))
#define _mm512_cvtps_epi32(a)                                                                      \
    wide_integers(_mm256_cvtps_epi32(FLOATS(a).float_halves[0]),                                   \
                  _mm256_cvtps_epi32(FLOATS(a).float_halves[1]))
#define _mm512_cvtepi8_epi32(a)                                                                    \
    wide_integers(_mm256_cvtepi8_epi32(a), _mm256_cvtepi8_epi32(_mm_srli_si128(a, 8)))
#define _mm512_cvtepu8_epi32(a)                                                                    \
    wide_integers(_mm256_cvtepu8_epi32(a), _mm256_cvtepu8_epi32(_mm_srli_si128(a, 8)))
#define _mm512_cvtepu16_epi32(a)                                                                   \
    wide_integers(_mm256_cvtepu16_epi32(_mm256_castsi256_si128(a)),                                \
                  _mm256_cvtepu16_epi32(_mm256_extracti128_si256(a, 1)))
#define _mm512_cvtph_ps(a)                                                                         \
    wide_floats(_mm256_cvtph_ps(_mm256_castsi256_si128(a)),                                        \
                _mm256_cvtph_ps(_mm256_extracti128_si256(a, 1)))
#define _mm512_permute_ps(a, picks)                                                                \
    wide_floats(_mm256_permute_ps(FLOATS(a).float_halves[0], picks),                               \
                _mm256_permute_ps(FLOATS(a).float_halves[1], picks))
#define _mm512_maskz_cvtps_ph(mask, a, rounding)                                                   \
    _mm256_setr_m128i(                                                                             \
        _mm256_cvtps_ph(FLOATS(_mm512_maskz_mov_ps(mask, a)).float_halves[0], rounding),           \
        _mm256_cvtps_ph(FLOATS(_mm512_maskz_mov_ps(mask, a)).float_halves[1], rounding))

#endif
