/* share.h: a lane's share of one span of weights, in registers, as layout.h describes it. */
#ifndef GPU_KERNELS_SHARE_H
#define GPU_KERNELS_SHARE_H

#include "lanes.h"

/* As an F16, this plus a code of up to 10 bits is 1024 + code. */
enum : uint32_t { BOTH = 0x00010001, HALF_1024 = 0x6400, HALF_ONE = 0x3c00, HALF_MINUS = 0x8000 };

template <uint32_t TYPE, uint32_t BITS, uint32_t FACTORS> struct Share {
    enum : uint32_t {
        N_VECTORS = BITS < 8 ? 1 : BITS / 4,
        N_TERMS = BITS == 32 ? 2 : 1, /* F16s that add up to one weight */
    };

    uint4 vectors[N_VECTORS];
    uint2 high;
    uint2 factors;
    uint2 head;

    DEVICE void load(const uint8_t *tile, uint32_t span, uint32_t lane)
    {
        const format format = format_of(TYPE);
        const uint8_t *codes = tile + format_span_offset(format, span);
        const uint8_t *block = tile + format_head_offset(format, span);

        UNROLL
        for (uint32_t i = 0; i < N_VECTORS; i++)
            vectors[i] = load_streaming((const uint4 *)codes + i * LANES + lane);

        if (BITS == 5)
            high.x = ((const uint32_t *)(codes + LANES * sizeof(uint4)))[lane];
        if (BITS == 6)
            high = ((const uint2 *)(codes + LANES * sizeof(uint4)))[lane];

        if (FACTORS == FACTORS_SIXTEENS) {
            factors.x = ((const uint32_t *)(codes + format_code_bytes(format)))[lane / 2];
            head.x = ((const uint32_t *)block)[lane / 4];
        } else if (FACTORS != FACTORS_NONE) {
            factors = ((const uint2 *)(codes + format_code_bytes(format)))[lane / 4];
        }
        if (FACTORS == FACTORS_WITH_MIN)
            head = ((const uint2 *)block)[lane / 4];
    }

    /* Of columns 2 * pair and the next, in the halves of a word. */
    DEVICE uint32_t codes(uint32_t piece, uint32_t pair) const
    {
        if (BITS == 8)
            return word_of(vectors[piece / 2 % N_VECTORS], piece % 2 * 2 + pair / 2) >>
                       pair % 2 * 8 &
                   0xff * BOTH;

        uint32_t low = word_of(vectors[0], piece) >> 4 * pair & 0xf * BOTH;

        if (BITS == 5)
            return low | (high.x >> (4 * piece + pair) & BOTH) << 4;
        if (BITS == 6)
            return low | ((piece < 2 ? high.x : high.y) >> 2 * (piece % 2 * 4 + pair) & 3 * BOTH)
                             << 4;
        return low;
    }

    /* A weight is scale * (code - zero) - min. */
    DEVICE float scale(uint32_t piece) const
    {
        if (FACTORS == FACTORS_PLAIN)
            return widen((piece < 2 ? factors.x : factors.y) >> piece % 2 * 16);
        if (FACTORS == FACTORS_SIXTEENS)
            return widen(head.x >> piece % 2 * 16) * (float)(int8_t)(factors.x >> 8 * piece);
        return widen(piece % 2 ? head.y : head.x) * (float)(factors.x >> 8 * piece & 0xff);
    }

    DEVICE float min(uint32_t piece) const
    {
        if (FACTORS != FACTORS_WITH_MIN)
            return 0;
        return widen((piece % 2 ? head.y : head.x) >> 16) * (float)(factors.y >> 8 * piece & 0xff);
    }

    /* As F16s. No integer is converted: a code is put in the low bits of 1024, which is taken off.
     */
    DEVICE uint4 halves(uint32_t piece, uint32_t term) const
    {
        if (FACTORS == FACTORS_NONE)
            return vectors[(term * SPAN_PIECES + piece) % N_VECTORS];

        uint32_t offset = (HALF_MINUS | (HALF_1024 + format_zero(format_of(TYPE)))) * BOTH;
        uint32_t scales = narrow(scale(piece)) * BOTH;
        uint32_t mins = narrow(-min(piece)) * BOTH;
        uint32_t words[4];

        UNROLL
        for (uint32_t pair = 0; pair < 4; pair++) {
            uint32_t exact =
                fma_pairs(codes(piece, pair) | HALF_1024 * BOTH, HALF_ONE * BOTH, offset);

            words[pair] = fma_pairs(exact, scales, mins);
        }
        return make_uint4(words[0], words[1], words[2], words[3]);
    }

    /* With no rounding to F16. */
    DEVICE float weight(uint32_t piece, uint32_t column) const
    {
        uint32_t shift = column % 2 * 16;
        auto term = [&](uint32_t i) {
            return widen(word_of(halves(piece, i), column / 2) >> shift);
        };

        if (FACTORS == FACTORS_NONE)
            return N_TERMS == 1 ? term(0) : term(0) + term(1);

        int code = (int)(codes(piece, column / 2) >> shift & 0xffff);

        return scale(piece) * (float)(code - (int)format_zero(format_of(TYPE))) - min(piece);
    }
};

/* Runs `statement` with S as the type's Share. */
#define WITH_SHARE(type, statement)                                                                \
    switch (type) {                                                                                \
        SHARE_CASE(TENON_TYPE_F32, 32, FACTORS_NONE, statement)                                    \
        SHARE_CASE(TENON_TYPE_Q8_0, 8, FACTORS_PLAIN, statement)                                   \
        SHARE_CASE(TENON_TYPE_Q4_0, 4, FACTORS_PLAIN, statement)                                   \
        SHARE_CASE(TENON_TYPE_Q5_0, 5, FACTORS_PLAIN, statement)                                   \
        SHARE_CASE(TENON_TYPE_Q4_K, 4, FACTORS_WITH_MIN, statement)                                \
        SHARE_CASE(TENON_TYPE_Q5_K, 5, FACTORS_WITH_MIN, statement)                                \
        SHARE_CASE(TENON_TYPE_Q6_K, 6, FACTORS_SIXTEENS, statement)                                \
    default: /* BF16 is kept as F16 */                                                             \
        SHARE_CASE(TENON_TYPE_F16, 16, FACTORS_NONE, statement)                                    \
    }

#define SHARE_CASE(type, bits, factors, statement)                                                 \
    case type: {                                                                                   \
        typedef Share<type, bits, factors> S;                                                      \
        statement;                                                                                 \
        break;                                                                                     \
    }

ANYWHERE uint32_t count_spans(const matrix &matrix)
{
    return count_of(matrix.n_columns, SPAN_COLUMNS);
}

ANYWHERE uint8_t *tile_of(const matrix &matrix, uint32_t tile)
{
    return matrix.tiles + tile * format_tile_bytes(format_of(matrix.type), count_spans(matrix));
}

#endif
