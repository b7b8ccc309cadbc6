/* avx2.c: the kernels for AVX2, FMA and F16C. Nothing here may run before the CPU is checked. */
#include "lanes_avx2.h"

#include "avx2_quantized.h"
#include "floating.h"

#include <float.h>

/* As in portable.c, but the integers are left in four vectors. */
SPECIALIZED float quantize(__m256i q[4], const float *x)
{
    __m256i bits = _mm256_setzero_si256();

    UNROLLED
    for (size_t i = 0; i < 4; i++) {
        __m256i value = _mm256_castps_si256(lanes_load(x + i * LANES));

        bits = _mm256_max_epi32(bits, _mm256_and_si256(value, _mm256_set1_epi32(0x7fffffff)));
        q[i] = _mm256_setzero_si256();
    }

    __m128i top = _mm_max_epi32(_mm256_castsi256_si128(bits), _mm256_extracti128_si256(bits, 1));
    top = _mm_max_epi32(top, _mm_shuffle_epi32(top, 0x4e));
    top = _mm_max_epi32(top, _mm_shuffle_epi32(top, 0xb1));

    float largest = _mm_cvtss_f32(_mm_castsi128_ps(top));
    if (!(largest >= SMALLEST_ENCODED && largest <= FLT_MAX))
        return largest < SMALLEST_ENCODED ? 0 : NAN;

    lanes factor = lanes_all(INT8_MAX / largest);
    UNROLLED
    for (size_t i = 0; i < 4; i++)
        q[i] = _mm256_cvtps_epi32(lanes_multiply(lanes_load(x + i * LANES), factor));
    return largest / INT8_MAX;
}

static void encode_words(void *out, const float *x, size_t n)
{
    struct word_unit *unit = out;

    for (size_t i = 0; i < n; i += UNIT_COLUMNS, unit++) {
        __m256i q[4];
        __m256i pairs = _mm256_setzero_si256();

        unit->scale = quantize(q, x + i);

        UNROLLED
        for (size_t half = 0; half < 2; half++) {
            /* Packing works within each 128 bits, so the quarters need putting back in order. */
            __m256i words =
                _mm256_permute4x64_epi64(_mm256_packs_epi32(q[2 * half], q[2 * half + 1]), 0xd8);

            pairs = _mm256_add_epi32(pairs, _mm256_madd_epi16(words, _mm256_srli_epi32(words, 16)));
            words = _mm256_shufflehi_epi16(_mm256_shufflelo_epi16(words, 0xd8), 0xd8);
            _mm256_storeu_si256((__m256i *)unit->q + half, words);
        }

        __m256i sums = _mm256_add_epi32(_mm256_add_epi32(q[0], q[1]), _mm256_add_epi32(q[2], q[3]));

        /* The sum of q comes to be in lane 0, and that of the pairs in lane 1. */
        __m256i both = _mm256_add_epi32(_mm256_unpacklo_epi32(sums, pairs),
                                        _mm256_unpackhi_epi32(sums, pairs));
        __m128i totals =
            _mm_add_epi32(_mm256_castsi256_si128(both), _mm256_extracti128_si256(both, 1));

        totals = _mm_add_epi32(totals, _mm_shuffle_epi32(totals, 0x4e));
        unit->less_128 = -128 * _mm_cvtsi128_si32(totals);
        unit->less_128_and_pairs = unit->less_128 - _mm_extract_epi32(totals, 1);
    }
}

static void encode_bytes(void *out, const float *x, size_t n)
{
    struct byte_unit *unit = out;

    for (size_t i = 0; i < n; i += UNIT_COLUMNS, unit++) {
        __m256i q[4];
        float scale = quantize(q, x + i);

        __m256i bytes =
            _mm256_packs_epi16(_mm256_packs_epi32(q[0], q[1]), _mm256_packs_epi32(q[2], q[3]));
        bytes = _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
        _mm256_storeu_si256((__m256i *)unit->q, bytes);

        /* Every 32 bits of a half come to hold that half's two lane sums. */
        __m256i sums = _mm256_maddubs_epi16(_mm256_set1_epi8(1), bytes);
        sums = _mm256_add_epi16(sums, _mm256_shuffle_epi32(sums, 0x4e));
        sums = _mm256_add_epi16(sums, _mm256_shuffle_epi32(sums, 0xb1));

        __m128i front = _mm256_castsi256_si128(sums);
        __m128i back = _mm256_extracti128_si256(sums, 1);
        __m128i whole = _mm_add_epi16(front, back);
        __m128i starts = _mm_unpacklo_epi64(_mm_unpacklo_epi32(front, back), whole);

        starts = _mm_mullo_epi16(starts, _mm_setr_epi16(-32, -32, -32, -32, -16, -16, -8, -8));
        memcpy(&unit->paired, &starts, sizeof(starts));

        /* The last four fields are scale times: 1, the sum of all, of the front and of the back. */
        __m128i ones_and_whole = _mm_unpacklo_epi32(_mm_cvtsi32_si128(1), whole);
        __m128i pairs = _mm_unpacklo_epi64(ones_and_whole, _mm_unpacklo_epi32(front, back));
        __m128 totals = _mm_cvtepi32_ps(_mm_madd_epi16(pairs, _mm_set1_epi16(1)));

        _mm_storeu_ps(&unit->scale, _mm_mul_ps(totals, _mm_set1_ps(scale)));
    }
}

static void multiply_quantized(const struct product *product)
{
    if (product->n_rows <= TILE_ROWS)
        avx2_multiply_few_rows(product);
    else
        avx2_multiply_many_rows(product);
}

/* Only the multiplications. Their sums take other ports, on most processors. */
static uint64_t spin_integers(size_t n_rounds)
{
    __m256i ones = _mm256_set1_epi8(1);
    __m256i products;

    for (size_t round = 0; round < n_rounds; round++) {
        UNROLLED
        for (size_t i = 0; i < SPIN_CHAINS; i++)
            __asm__ volatile("vpmaddubsw %1, %1, %0" : "=&x"(products) : "x"(ones));
    }
    return n_rounds * SPIN_CHAINS * sizeof(ones) * 2;
}

const struct kernels kernels_avx2 = {
    FLOATING_KERNELS, .encode[CODING_WORDS] = encode_words, .encode[CODING_BYTES] = encode_bytes,
    .spin_integers = spin_integers, QUANTIZED_KERNELS(multiply_quantized)};
