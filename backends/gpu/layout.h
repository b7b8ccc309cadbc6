/* layout.h: how weights, activations and KV pages lie in device memory. For host and kernels alike.
 *
 * Every product is a run of one step, mma(): 16 x 32 by 32 x 8, in 16-bit floats, summed in 32
 * bits. Lane 4g + t of a group of 32 brings columns 8t to 8t + 7 of rows g and g + 8 on the left,
 * and of row g on the right. All layouts here put those 8 columns side by side, for one 16-byte
 * load.
 */
#ifndef GPU_LAYOUT_H
#define GPU_LAYOUT_H

#include <tenon/program.h>

#ifndef ANYWHERE
#define ANYWHERE static inline
#endif

enum {
    LANES = 32,
    UNIT_COLUMNS = 32, /* of one mma() */
    TILE_CHANNELS = 16,
    TILE_ROWS = 8,

    /* A matrix is tiles of 16 channels, a tile is spans, and a span is two units. A lane's share of
     * a span is four pieces of 8 weights: piece 2u + h is in unit u, of channel g + 8h. */
    SPAN_COLUMNS = 64,
    SPAN_PIECES = 4,
    BLOCK_SPANS = 4, /* that share the factors of a K type */

    /* Each sum over a matrix's columns is this many partial sums, added in order. */
    N_SLICES = 8,

    PAGE_TOKENS = 32,
    SEGMENT_TOKENS = 256, /* attention is summed in segments fixed by position, merged in order */
    TILE_QUERIES = 16,
    MAX_PASS_WIDTH = 128, /* of a head, that attention takes at once */

    /* A state of the delta rule is [head][value column][key], with keys padded to whole runs. */
    STATE_RUN_KEYS = 32,
    MAX_STATE_KEYS = 256, /* a column is kept in the registers of 8 lanes */

    /* A convolution's state is [row][column], padded so that what follows it is aligned. */
    STATE_RUN_COLUMNS = 4,
};

/* How a type's codes become weights, and what a span holds for that, for each g. From
 * THIRTY_TWOS on they are K types, and from WITH_MIN on those have a d_min. */
enum factors {
    FACTORS_NONE,        /* w = the channel's scale * (an F16, or for 32 bits the sum of two) */
    FACTORS_PLAIN,       /* w = d * (code - zero); F16s, [piece] */
    FACTORS_OFFSET,      /* w = d * code + m; F16s, [piece][d, m] */
    FACTORS_POWERS,      /* w = the channel's scale * 2^(e - 127) * (code - zero); bytes, [piece] */
    FACTORS_THIRTY_TWOS, /* w = d * scale * (code - zero); signed bytes, [piece] */
    FACTORS_SIXTEENS,    /* likewise, with a scale for 16 columns: [t / 2][piece] */
    FACTORS_SIX_BITS,    /* likewise, in 6 bits each: all the low 16 bits, then all the high 8 */
    FACTORS_WITH_MIN,    /* w = d * scale * code - d_min * min; bytes, [scale, min][piece] */
    FACTORS_NIBBLES,     /* likewise, with both in one byte for 16 columns: [t / 2][piece] */
};

/* Where the levels are uneven, a table turns the 4 bits that are kept into a code of 8. */
enum levels { LEVELS_EVEN, LEVELS_IQ4, LEVELS_FP4 };

/* Calls X(type, bits, factors, levels, extra) for each type but BF16, which is kept as F16. */
#define EACH_FORMAT(X, extra)                                                                      \
    X(TENON_TYPE_F32, 32, FACTORS_NONE, LEVELS_EVEN, extra)                                        \
    X(TENON_TYPE_Q8_0, 8, FACTORS_PLAIN, LEVELS_EVEN, extra)                                       \
    X(TENON_TYPE_Q4_0, 4, FACTORS_PLAIN, LEVELS_EVEN, extra)                                       \
    X(TENON_TYPE_Q5_0, 5, FACTORS_PLAIN, LEVELS_EVEN, extra)                                       \
    X(TENON_TYPE_Q4_1, 4, FACTORS_OFFSET, LEVELS_EVEN, extra)                                      \
    X(TENON_TYPE_Q5_1, 5, FACTORS_OFFSET, LEVELS_EVEN, extra)                                      \
    X(TENON_TYPE_Q2_K, 2, FACTORS_NIBBLES, LEVELS_EVEN, extra)                                     \
    X(TENON_TYPE_Q3_K, 3, FACTORS_SIX_BITS, LEVELS_EVEN, extra)                                    \
    X(TENON_TYPE_Q4_K, 4, FACTORS_WITH_MIN, LEVELS_EVEN, extra)                                    \
    X(TENON_TYPE_Q5_K, 5, FACTORS_WITH_MIN, LEVELS_EVEN, extra)                                    \
    X(TENON_TYPE_Q6_K, 6, FACTORS_SIXTEENS, LEVELS_EVEN, extra)                                    \
    X(TENON_TYPE_IQ4_NL, 4, FACTORS_PLAIN, LEVELS_IQ4, extra)                                      \
    X(TENON_TYPE_IQ4_XS, 4, FACTORS_THIRTY_TWOS, LEVELS_IQ4, extra)                                \
    X(TENON_TYPE_MXFP4, 4, FACTORS_POWERS, LEVELS_FP4, extra)                                      \
    default:                                                                                       \
        X(TENON_TYPE_F16, 16, FACTORS_NONE, LEVELS_EVEN, extra)

/* A span holds its codes, and then its factors.
 *  - Floats and 8 bits are vectors of 16 bytes, [vector][lane]. Floats have one a piece, and for
 *    32 bits then the remainders. 8 bits have one a unit.
 *  - Fewer bits are planes of 4, 2 and 1, as many as add up to them, from a code's low end on. Each
 *    plane is [lane][word], with the pieces in order.
 * In a word of codes, the even columns are in the low half and the odd ones in the high half.
 * For a K type, each block of spans follows its F16 factors: [g][h] of d, or [g][h][d, d_min]. */
struct format {
    uint32_t bits;
    uint32_t factors;
    uint32_t levels;
};

#define FORMAT_CASE(type, bits, factors, levels, unused)                                           \
    case type: {                                                                                   \
        const struct format format = {bits, factors, levels};                                      \
        return format;                                                                             \
    }

ANYWHERE struct format format_of(uint32_t type)
{
    switch (type) {
        EACH_FORMAT(FORMAT_CASE, )
    }
}

ANYWHERE uint32_t format_zero(struct format format)
{
    if (format.factors == FACTORS_OFFSET || format.factors >= FACTORS_WITH_MIN)
        return 0;
    return format.levels == LEVELS_EVEN ? 1U << (format.bits - 1) : 128;
}

ANYWHERE uint32_t format_code_bytes(struct format format)
{
    return TILE_CHANNELS * SPAN_COLUMNS / 8 * format.bits;
}

/* Of the plane of that many bits, in a span. */
ANYWHERE uint32_t format_plane_offset(struct format format, uint32_t plane_bits)
{
    return TILE_CHANNELS * SPAN_COLUMNS / 8 * (format.bits & ~(2 * plane_bits - 1));
}

/* For one g, in a span. */
ANYWHERE uint32_t format_factor_bytes(struct format format)
{
    switch (format.factors) {
    case FACTORS_NONE:
        return 0;
    case FACTORS_POWERS:
    case FACTORS_THIRTY_TWOS:
        return 4;
    case FACTORS_SIX_BITS:
        return 6;
    case FACTORS_OFFSET:
        return 16;
    default:
        return 8;
    }
}

ANYWHERE uint32_t format_span_bytes(struct format format)
{
    return format_code_bytes(format) + 8 * format_factor_bytes(format);
}

ANYWHERE uint32_t format_head_bytes(struct format format)
{
    return format.factors >= FACTORS_WITH_MIN ? 64 : format.factors >= FACTORS_THIRTY_TWOS ? 32 : 0;
}

/* From the start of a tile. */
ANYWHERE size_t format_head_offset(struct format format, uint32_t span)
{
    return (size_t)(span / BLOCK_SPANS) *
           (format_head_bytes(format) + BLOCK_SPANS * format_span_bytes(format));
}

ANYWHERE size_t format_span_offset(struct format format, uint32_t span)
{
    return (size_t)(span / BLOCK_SPANS + 1) * format_head_bytes(format) +
           (size_t)span * format_span_bytes(format);
}

ANYWHERE size_t format_tile_bytes(struct format format, uint32_t n_spans)
{
    return format_span_offset(format, n_spans - 1) + format_span_bytes(format);
}

ANYWHERE uint32_t count_of(uint32_t n, uint32_t unit)
{
    return (n + unit - 1) / unit;
}

ANYWHERE uint32_t padded(uint32_t n, uint32_t unit)
{
    return count_of(n, unit) * unit;
}

/* One KV head's share of a page, in F16, padded with zeros: the keys as [unit][place][32 columns],
 * and then the values as [column][token]. */
ANYWHERE uint32_t head_halves(uint32_t key_width, uint32_t value_width)
{
    return (padded(key_width, UNIT_COLUMNS) + padded(value_width, TILE_ROWS)) * PAGE_TOKENS;
}

/* Keys are placed so that the four products of a page leave lane t the scores of tokens 8t to
 * 8t + 7, which is what it must bring to the product with the values. */
ANYWHERE uint32_t key_place(uint32_t token)
{
    return token % 8 / 2 * 8 + token / 8 * 2 + token % 2;
}

#endif
