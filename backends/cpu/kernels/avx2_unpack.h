/* avx2_unpack.h: reads one unit of a quantized panel into vectors, a side of 8 channels at a time.
 *
 * Every function takes the type as a constant, so all but one branch of it falls away.
 */
#ifndef CPU_AVX2_UNPACK_H
#define CPU_AVX2_UNPACK_H

#include "lanes_avx2.h"

#include "factors.h"

SPECIALIZED __m128i load_eight(const uint8_t *from)
{
    return _mm_loadl_epi64((const void *)from);
}

SPECIALIZED lanes load_nibbles(const uint8_t *from, int which)
{
    __m256i bytes = _mm256_cvtepu8_epi32(load_eight(from));

    return _mm256_cvtepi32_ps(which ? _mm256_srli_epi32(bytes, 4)
                                    : _mm256_and_si256(bytes, _mm256_set1_epi32(15)));
}

SPECIALIZED lanes load_powers(const uint8_t *from)
{
    __m256i e = _mm256_cvtepu8_epi32(load_eight(from));
    __m256i one = _mm256_set1_epi32(1);

    return _mm256_castsi256_ps(_mm256_max_epi32(_mm256_slli_epi32(_mm256_sub_epi32(e, one), 23),
                                                _mm256_slli_epi32(_mm256_add_epi32(e, one), 21)));
}

SPECIALIZED __m256i load_field(enum type_index type, struct place at, struct field field)
{
    __m256i bytes = _mm256_loadu_si256((const void *)field_bytes(type, at, field));

    if (field.first_bit < field.to_bit)
        bytes = _mm256_slli_epi16(bytes, field.to_bit - field.first_bit);
    else if (field.first_bit > field.to_bit)
        bytes = _mm256_srli_epi16(bytes, field.first_bit - field.to_bit);
    return _mm256_and_si256(bytes, _mm256_set1_epi8((char)field_mask(field)));
}

/* A table for a shuffle, which folds to a constant. */
SPECIALIZED __m256i unsigned_levels(enum type_index type)
{
    __m256i levels = shapes[type].levels == iq4_levels ? _mm256_setr_epi8(IQ4_LEVELS, IQ4_LEVELS)
                                                       : _mm256_setr_epi8(FP4_LEVELS, FP4_LEVELS);

    return _mm256_add_epi8(levels, _mm256_set1_epi8((char)shapes[type].zero));
}

/* Unsigned bytes, 4 columns of each channel. */
SPECIALIZED __m256i unpack_codes(enum type_index type, struct place at, int group, int side)
{
    __m256i codes = load_field(type, at, field_side(low_field(type, group), side));
    struct field high = field_side(high_field(type, group), side);

    if (high.n_bits > 0)
        return _mm256_or_si256(codes, load_field(type, at, high));
    return shapes[type].levels ? _mm256_shuffle_epi8(unsigned_levels(type), codes) : codes;
}

/* As unpack_half_scales(), but each is two words. */
SPECIALIZED __m256i unpack_half_words(enum type_index type, struct place at, int half, int side)
{
    const uint8_t *from = at.block + scales_offset(type, at.unit, half) + side * LANES;
    __m128i bytes = load_eight(from);
    __m256i words = _mm256_cvtepi8_epi16(_mm_unpacklo_epi8(bytes, bytes));

    return shapes[type].minimum == MIN_HALVES ? _mm256_and_si256(words, _mm256_set1_epi16(15))
                                              : words;
}

#endif
