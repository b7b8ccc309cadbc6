/* avx512.c: the kernels for AVX-512 with VNNI. Nothing here may run before the CPU is checked. */
#include "lanes_avx512.h"

#include "avx512_quantized.h"
#include "avx512_unpack.h"
#include "floating.h"

#include <float.h>

SPECIALIZED __m512i magnitude_bits(lanes x)
{
    return _mm512_and_si512(_mm512_castps_si512(x), _mm512_set1_epi32(0x7fffffff));
}

/* As in portable.c, with the integers left in a vector. */
SPECIALIZED float quantize(__m256i *q, const float *x)
{
    lanes front = lanes_load(x);
    lanes back = lanes_load(x + LANES);
    float largest = float_from_bits(
        _mm512_reduce_max_epi32(_mm512_max_epi32(magnitude_bits(front), magnitude_bits(back))));

    if (!(largest >= SMALLEST_ENCODED && largest <= FLT_MAX)) {
        *q = _mm256_setzero_si256();
        return largest < SMALLEST_ENCODED ? 0 : NAN;
    }

    lanes factor = lanes_all(INT8_MAX / largest);
    *q = _mm256_setr_m128i(_mm512_cvtepi32_epi8(_mm512_cvtps_epi32(lanes_multiply(front, factor))),
                           _mm512_cvtepi32_epi8(_mm512_cvtps_epi32(lanes_multiply(back, factor))));
    return largest / INT8_MAX;
}

static void encode_bytes(void *out, const float *x, size_t n)
{
    struct byte_unit *unit = out;

    for (size_t i = 0; i < n; i += UNIT_COLUMNS, unit++) {
        __m256i q;
        float scale = quantize(&q, x + i);
        __m256i sums = _mm256_dpbusd_epi32(_mm256_setzero_si256(), _mm256_set1_epi8(1), q);

        sums = _mm256_add_epi32(sums, _mm256_shuffle_epi32(sums, 0x4e));
        sums = _mm256_add_epi32(sums, _mm256_shuffle_epi32(sums, 0xb1));

        _mm256_storeu_si256((__m256i *)unit->q, q);
        byte_unit_finish(unit, scale, _mm256_extract_epi32(sums, 0), _mm256_extract_epi32(sums, 4));
    }
}

static uint64_t spin_integers(size_t n_rounds)
{
    __m512i sums[SPIN_CHAINS] = {0};
    __m512i ones = _mm512_set1_epi8(1);

    for (size_t round = 0; round < n_rounds; round++) {
        UNROLLED
        for (size_t i = 0; i < SPIN_CHAINS; i++)
            sums[i] = add_products(sums[i], ones, ones);
    }
    return n_rounds * SPIN_CHAINS * sizeof(ones) * 2;
}

const struct kernels kernels_avx512 = {FLOATING_KERNELS, .encode[CODING_BYTES] = encode_bytes,
                                       .spin_integers = spin_integers,
                                       QUANTIZED_KERNELS(avx512_multiply_quantized)};
