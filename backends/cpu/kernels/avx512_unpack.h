/* avx512_unpack.h: reads one unit of a quantized panel into vectors of all 16 channels.
 *
 * Every function takes the type as a constant, so all but one branch of it falls away.
 */
#ifndef CPU_AVX512_UNPACK_H
#define CPU_AVX512_UNPACK_H

#include "lanes_avx512.h"

#include "factors.h"

/* Of a ternary operation: the first operand's bits where the third has ones, else the second's. */
#define SELECT_BITS 0xe4

SPECIALIZED __m512i load_sixteen(const uint8_t *from)
{
    return _mm512_cvtepu8_epi32(_mm_loadu_si128((const void *)from));
}

SPECIALIZED lanes load_nibbles(const uint8_t *from, int which)
{
    __m512i bytes = load_sixteen(from);

    return _mm512_cvtepi32_ps(which ? _mm512_srli_epi32(bytes, 4)
                                    : _mm512_and_si512(bytes, _mm512_set1_epi32(15)));
}

SPECIALIZED lanes load_powers(const uint8_t *from)
{
    __m512i e = load_sixteen(from);
    __m512i one = _mm512_set1_epi32(1);

    return _mm512_castsi512_ps(_mm512_max_epi32(_mm512_slli_epi32(_mm512_sub_epi32(e, one), 23),
                                                _mm512_slli_epi32(_mm512_add_epi32(e, one), 21)));
}

/* Moves a field to where it belongs, among other bits. */
SPECIALIZED __m512i load_field(enum type_index type, struct place at, struct field field)
{
    const void *from = field_bytes(type, at, field);

    if (is_nibbles(field))
        return _mm512_srlv_epi32(_mm512_broadcast_i64x4(_mm256_loadu_si256(from)),
                                 _mm512_setr_epi32(0, 0, 0, 0, 0, 0, 0, 0, 4, 4, 4, 4, 4, 4, 4, 4));

    __m512i bytes = _mm512_loadu_si512(from);

    if (field.first_bit < field.to_bit)
        return _mm512_slli_epi32(bytes, field.to_bit - field.first_bit);
    if (field.first_bit > field.to_bit)
        return _mm512_srli_epi32(bytes, field.first_bit - field.to_bit);
    return bytes;
}

/* A table for a shuffle, which the compiler takes out of the loops. */
SPECIALIZED __m512i unsigned_levels(enum type_index type)
{
    __m128i levels = _mm_loadu_si128((const void *)shapes[type].levels);

    return _mm512_broadcast_i32x4(_mm_add_epi8(levels, _mm_set1_epi8((char)shapes[type].zero)));
}

/* Unsigned bytes, 4 columns of each channel. */
SPECIALIZED __m512i unpack_codes(enum type_index type, struct place at, int group)
{
    struct field low = low_field(type, group);
    struct field high = high_field(type, group);
    __m512i codes = load_field(type, at, low);

    if (low.n_bits < 8)
        codes = _mm512_and_si512(codes, _mm512_set1_epi8((char)field_mask(low)));

    if (high.n_bits > 0)
        return _mm512_ternarylogic_epi32(load_field(type, at, high), codes,
                                         _mm512_set1_epi8((char)field_mask(high)), SELECT_BITS);
    return shapes[type].levels ? _mm512_shuffle_epi8(unsigned_levels(type), codes) : codes;
}

/* With the intrinsic, GCC reorders and copies the sums until they outgrow the registers. It is for
 * builds that emulate the intrinsics. */
SPECIALIZED __m512i add_products(__m512i sums, __m512i codes, __m512i q)
{
#ifdef __AVX512VNNI__
    __asm__ volatile("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(codes), "v"(q));
    return sums;
#else
    return _mm512_dpbusd_epi32(sums, codes, q);
#endif
}

#endif
