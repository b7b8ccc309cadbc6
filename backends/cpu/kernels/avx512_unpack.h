/* avx512_unpack.h: reads one unit of a quantized panel into vectors of all 16 channels.
 *
 * Every function takes the type as a constant, so all but one branch of it falls away.
 */
#ifndef CPU_AVX512_UNPACK_H
#define CPU_AVX512_UNPACK_H

#include "../types.h"
#include "lanes_avx512.h"

/* Of a ternary operation: the first operand's bits where the third has ones, else the second's. */
#define SELECT_BITS 0xe4

SPECIALIZED __m512i low_field(const struct nibbles *low, int group)
{
    __m512i twice = _mm512_broadcast_i64x4(_mm256_loadu_si256((const void *)low->words[group]));
    __m512i shifts = _mm512_setr_epi32(0, 0, 0, 0, 0, 0, 0, 0, 4, 4, 4, 4, 4, 4, 4, 4);

    return _mm512_and_si512(_mm512_srlv_epi32(twice, shifts), _mm512_set1_epi8(15));
}

/* Moves a field of each byte from first_bit to bit 4, above the low one. */
SPECIALIZED __m512i with_high_field(__m512i low, const void *words, int first_bit, int mask)
{
    __m512i bytes = _mm512_loadu_si512(words);

    if (first_bit < 4)
        bytes = _mm512_slli_epi32(bytes, 4 - first_bit);
    else if (first_bit > 4)
        bytes = _mm512_srli_epi32(bytes, first_bit - 4);
    return _mm512_ternarylogic_epi32(bytes, low, _mm512_set1_epi8((char)(mask << 4)), SELECT_BITS);
}

/* Unsigned bytes, 4 columns of each channel. */
SPECIALIZED __m512i unpack_codes(enum type_index type, const void *block, size_t unit, int group)
{
    const struct panel_q8_0 *q8_0 = block;
    const struct panel_q4_0 *q4_0 = block;
    const struct panel_q5_0 *q5_0 = block;
    const struct panel_q4_k *q4_k = block;
    const struct panel_q5_k *q5_k = block;
    const struct panel_q6_k *q6_k = block;

    switch (type) {
    case TYPE_Q8_0:
        return _mm512_loadu_si512(q8_0->words[group]);
    case TYPE_Q4_0:
        return low_field(&q4_0->low, group);
    case TYPE_Q5_0:
        return with_high_field(low_field(&q5_0->low, group), &q5_0->high, group, 1);
    case TYPE_Q4_K:
        return low_field(&q4_k->low[unit], group);
    case TYPE_Q5_K:
        return with_high_field(low_field(&q5_k->units[unit].low, group), &q5_k->units[unit].high,
                               group, 1);
    default:
        return with_high_field(low_field(&q6_k->units[unit].low, group),
                               q6_k->units[unit].high.words[group / 4], group % 4 * 2, 3);
    }
}

SPECIALIZED lanes k_factor(const uint16_t *d, const uint8_t *multiples)
{
    __m512i wide = _mm512_cvtepu8_epi32(_mm_loadu_si128((const void *)multiples));

    return lanes_multiply(lanes_load_halves(d), _mm512_cvtepi32_ps(wide));
}

/* Every block starts with its d. */
SPECIALIZED lanes unpack_scales(enum type_index type, const void *block, size_t unit)
{
    const struct k_factors *factors = block;

    if (type == TYPE_Q4_K || type == TYPE_Q5_K)
        return k_factor(factors->d, factors->scales[unit]);
    return lanes_load_halves(block);
}

/* Q4_K and Q5_K only. */
SPECIALIZED lanes unpack_mins(const void *block, size_t unit)
{
    const struct k_factors *factors = block;

    return k_factor(factors->d_min, factors->mins[unit]);
}

/* Q6_K only: each channel's integer scale for half of the unit. */
SPECIALIZED lanes unpack_half_scales(const void *block, size_t unit, int half)
{
    const struct panel_q6_k *q6_k = block;

    return lanes_load_bytes(q6_k->scales[unit][half]);
}

#endif
