/* share.h: a lane's share of one span of weights, in registers, as layout.h describes it. */
#ifndef GPU_KERNELS_SHARE_H
#define GPU_KERNELS_SHARE_H

#include "lanes.h"

/* As an F16, this plus a code of up to 10 bits is 1024 + code. */
enum : uint32_t { BOTH = 0x00010001, HALF_1024 = 0x6400, HALF_ONE = 0x3c00, HALF_MINUS = 0x8000 };

ANYWHERE uint32_t count_spans(const matrix &matrix)
{
    return count_of(matrix.n_columns, SPAN_COLUMNS);
}

ANYWHERE uint8_t *tile_of(const matrix &matrix, struct format format, uint32_t tile)
{
    return matrix.tiles + tile * format_tile_bytes(format, count_spans(matrix));
}

/* Four entries of a table of levels, as codes whose zero is 128. */
ANYWHERE uint32_t level_codes(int a, int b, int c, int d)
{
    return (a + 128U) | (b + 128U) << 8 | (c + 128U) << 16 | (d + 128U) << 24;
}

/* Turns the four low nibbles into bytes. The table is in registers, eight entries to a permute().
 */
template <uint32_t LEVELS> DEVICE uint32_t look_up(uint32_t nibbles)
{
    const bool is_iq4 = LEVELS == LEVELS_IQ4;
    uint32_t first = permute(is_iq4 ? level_codes(-127, -104, -83, -65) : level_codes(0, 1, 2, 3),
                             is_iq4 ? level_codes(-49, -35, -22, -10) : level_codes(4, 6, 8, 12),
                             nibbles & 0x7777);
    uint32_t second = permute(is_iq4 ? level_codes(1, 13, 25, 38) : level_codes(0, -1, -2, -3),
                              is_iq4 ? level_codes(53, 69, 89, 113) : level_codes(-4, -6, -8, -12),
                              nibbles & 0x7777);

    return permute(first, second, 0x3210 | (nibbles & 0x8888) >> 1);
}

template <uint32_t BITS, uint32_t FACTORS, uint32_t LEVELS> struct Share {
    enum : uint32_t {
        N_VECTORS = BITS < 8 ? 1 : BITS / 4,
        N_TERMS = BITS == 32 ? 2 : 1, /* F16s that add up to one weight */
    };

    uint4 vectors[N_VECTORS];
    uint2 twos;
    uint32_t ones;
    uint4 factors;
    uint2 head;

    DEVICE static struct format format()
    {
        return {BITS, FACTORS, LEVELS};
    }

    DEVICE void load_factors(const uint8_t *from, uint32_t lane)
    {
        if (FACTORS == FACTORS_OFFSET)
            factors = ((const uint4 *)from)[lane / 4];
        if (FACTORS == FACTORS_POWERS || FACTORS == FACTORS_THIRTY_TWOS)
            factors.x = ((const uint32_t *)from)[lane / 4];
        if (FACTORS == FACTORS_SIXTEENS || FACTORS == FACTORS_NIBBLES)
            factors.x = ((const uint32_t *)from)[lane / 2];

        if (FACTORS == FACTORS_SIX_BITS) {
            factors.x = ((const uint16_t *)from)[lane / 2];
            factors.y = from[LANES + lane / 2];
        }

        if (FACTORS == FACTORS_PLAIN || FACTORS == FACTORS_WITH_MIN) {
            uint2 both = ((const uint2 *)from)[lane / 4];

            factors.x = both.x;
            factors.y = both.y;
        }
    }

    DEVICE void load(const uint8_t *tile, uint32_t span, uint32_t lane)
    {
        const uint8_t *codes = tile + format_span_offset(format(), span);
        const uint8_t *block = tile + format_head_offset(format(), span);

        UNROLL
        for (uint32_t i = 0; BITS >= 4 && i < N_VECTORS; i++)
            vectors[i] = load_streaming((const uint4 *)codes + i * LANES + lane);

        if (BITS & 2)
            twos = ((const uint2 *)(codes + format_plane_offset(format(), 2)))[lane];
        if (BITS & 1)
            ones = ((const uint32_t *)(codes + format_plane_offset(format(), 1)))[lane];

        load_factors(codes + format_code_bytes(format()), lane);
        if (FACTORS >= FACTORS_WITH_MIN)
            head = ((const uint2 *)block)[lane / 4];
        else if (FACTORS >= FACTORS_THIRTY_TWOS)
            head.x = ((const uint32_t *)block)[lane / 4];
    }

    /* Of columns 2 * pair and the next, in the halves of a word. */
    DEVICE uint32_t codes(uint32_t piece, uint32_t pair) const
    {
        uint32_t both = 0;

        if (BITS == 8)
            return word_of(vectors[piece / 2 % N_VECTORS], piece % 2 * 2 + pair / 2) >>
                       pair % 2 * 8 &
                   0xff * BOTH;

        if (LEVELS != LEVELS_EVEN) {
            uint32_t word = word_of(vectors[0], piece);

            return permute(look_up<LEVELS>(word), look_up<LEVELS>(word >> 16),
                           0x0400 + 0x0101 * pair) &
                   0xff * BOTH;
        }

        if (BITS & 4)
            both = word_of(vectors[0], piece) >> 4 * pair & 0xf * BOTH;
        if (BITS & 2)
            both |= ((piece < 2 ? twos.x : twos.y) >> 2 * (piece % 2 * 4 + pair) & 3 * BOTH)
                    << (BITS & 4);
        if (BITS & 1)
            both |= (ones >> (4 * piece + pair) & BOTH) << (BITS & 6);
        return both;
    }

    /* A weight is scale * (code - zero) - min. */
    DEVICE float scale(uint32_t piece) const
    {
        if (FACTORS == FACTORS_PLAIN)
            return widen(word_of(factors, piece / 2) >> piece % 2 * 16);
        if (FACTORS == FACTORS_OFFSET)
            return widen(word_of(factors, piece));

        uint32_t byte = factors.x >> 8 * piece & 0xff;

        if (FACTORS == FACTORS_POWERS)
            return __uint_as_float(byte << 23);
        if (FACTORS >= FACTORS_WITH_MIN)
            return widen(piece % 2 ? head.y : head.x) *
                   (float)(FACTORS == FACTORS_NIBBLES ? byte & 15 : byte);

        float d = widen(head.x >> piece % 2 * 16);

        if (FACTORS == FACTORS_SIX_BITS)
            return d * (float)((int)((factors.x | factors.y << 16) >> 6 * piece & 63) - 32);
        return d * (float)(int8_t)byte;
    }

    DEVICE float min(uint32_t piece) const
    {
        if (FACTORS == FACTORS_OFFSET)
            return -widen(word_of(factors, piece) >> 16);
        if (FACTORS < FACTORS_WITH_MIN)
            return 0;

        return widen((piece % 2 ? head.y : head.x) >> 16) *
               (float)(FACTORS == FACTORS_NIBBLES ? factors.x >> (8 * piece + 4) & 15
                                                  : factors.y >> 8 * piece & 0xff);
    }

    /* As F16s. No integer is converted: a code is put in the low bits of 1024, which is taken off.
     */
    DEVICE uint4 halves(uint32_t piece, uint32_t term) const
    {
        if (FACTORS == FACTORS_NONE)
            return vectors[(term * SPAN_PIECES + piece) % N_VECTORS];

        uint32_t offset = (HALF_MINUS | (HALF_1024 + format_zero(format()))) * BOTH;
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

        return scale(piece) * (float)(code - (int)format_zero(format())) - min(piece);
    }
};

/* Runs `statement` with S as the type's Share. */
#define WITH_SHARE(type, statement)                                                                \
    switch (type) {                                                                                \
        EACH_FORMAT(SHARE_CASE, statement)                                                         \
    }

#define SHARE_CASE(type, bits, factors, levels, statement)                                         \
    case type: {                                                                                   \
        typedef Share<bits, factors, levels> S;                                                    \
        statement;                                                                                 \
        break;                                                                                     \
    }

#endif
