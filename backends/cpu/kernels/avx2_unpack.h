/* avx2_unpack.h: reads one unit of a quantized panel into vectors, a side of 8 channels at a time.
 *
 * Every function takes the type as a constant, so all but one branch of it falls away.
 */
#ifndef CPU_AVX2_UNPACK_H
#define CPU_AVX2_UNPACK_H

#include "../types.h"
#include "lanes_avx2.h"

SPECIALIZED __m256i load_vector(const void *from)
{
    return _mm256_loadu_si256(from);
}

SPECIALIZED __m256i low_field(const struct nibbles *low, int group, int side)
{
    __m256i both = load_vector(low->words[group]);

    return _mm256_and_si256(side ? _mm256_srli_epi16(both, 4) : both, _mm256_set1_epi8(15));
}

/* Moves a field of each byte from first_bit to bit 4. */
SPECIALIZED __m256i high_field(const uint32_t *words, int first_bit, int mask)
{
    __m256i bytes = load_vector(words);

    if (first_bit < 4)
        bytes = _mm256_slli_epi16(bytes, 4 - first_bit);
    else if (first_bit > 4)
        bytes = _mm256_srli_epi16(bytes, first_bit - 4);
    return _mm256_and_si256(bytes, _mm256_set1_epi8((char)(mask << 4)));
}

/* Unsigned bytes, 4 columns of each channel. */
SPECIALIZED __m256i unpack_codes(enum type_index type, const void *block, size_t unit, int group,
                                 int side)
{
    const struct panel_q8_0 *q8_0 = block;
    const struct panel_q4_0 *q4_0 = block;
    const struct panel_q5_0 *q5_0 = block;
    const struct panel_q4_k *q4_k = block;
    const struct panel_q5_k *q5_k = block;
    const struct panel_q6_k *q6_k = block;

    switch (type) {
    case TYPE_Q8_0:
        return load_vector(&q8_0->words[group][side * LANES]);
    case TYPE_Q4_0:
        return low_field(&q4_0->low, group, side);
    case TYPE_Q5_0:
        return _mm256_or_si256(low_field(&q5_0->low, group, side),
                               high_field(q5_0->high.words[side], group, 1));
    case TYPE_Q4_K:
        return low_field(&q4_k->low[unit], group, side);
    case TYPE_Q5_K:
        return _mm256_or_si256(low_field(&q5_k->units[unit].low, group, side),
                               high_field(q5_k->units[unit].high.words[side], group, 1));
    default:
        return _mm256_or_si256(
            low_field(&q6_k->units[unit].low, group, side),
            high_field(q6_k->units[unit].high.words[group / 4][side], group % 4 * 2, 3));
    }
}

SPECIALIZED lanes k_factor(const uint16_t *d, const uint8_t *multiples, int side)
{
    __m128i bytes = _mm_loadl_epi64((const void *)(multiples + side * LANES));

    return lanes_multiply(lanes_load_halves(d + side * LANES),
                          _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(bytes)));
}

/* Every block starts with its d. */
SPECIALIZED lanes unpack_scales(enum type_index type, const void *block, size_t unit, int side)
{
    const struct k_factors *factors = block;

    if (type == TYPE_Q4_K || type == TYPE_Q5_K)
        return k_factor(factors->d, factors->scales[unit], side);
    return lanes_load_halves((const uint16_t *)block + side * LANES);
}

/* Q4_K and Q5_K only. */
SPECIALIZED lanes unpack_mins(const void *block, size_t unit, int side)
{
    const struct k_factors *factors = block;

    return k_factor(factors->d_min, factors->mins[unit], side);
}

/* Q6_K only: each channel's integer scale for half of the unit, twice, as words. */
SPECIALIZED __m256i unpack_half_scales(const void *block, size_t unit, int half, int side)
{
    const struct panel_q6_k *q6_k = block;
    __m128i bytes = _mm_loadl_epi64((const void *)(q6_k->scales[unit][half] + side * LANES));

    return _mm256_cvtepi8_epi16(_mm_unpacklo_epi8(bytes, bytes));
}

#endif
