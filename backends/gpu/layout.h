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
};

/* How a type's codes become weights. */
enum factors {
    FACTORS_NONE,     /* w = the channel's scale * (an F16, or for 32 bits the sum of two) */
    FACTORS_PLAIN,    /* w = d * (code - zero), with an F16 d for each piece */
    FACTORS_WITH_MIN, /* w = d * scale * code - d_min * min, with two bytes for each piece */
    FACTORS_SIXTEENS, /* w = d * scale * (code - zero), with a signed byte for 16 columns */
};

/* A span holds, in this order:
 *  - vectors of 16 bytes, [vector][lane]. Floats: one a piece, and for 32 bits then the remainders.
 *    8 bits: one a unit. Fewer bits: one in all, with a word of nibbles for each piece.
 *  - for 5 and 6 bits, the high bits: [lane][word].
 *  - 8 bytes of factors for each g: [piece] of d; or [scale, min][piece]; or [t / 2][piece].
 * In a word of codes, the even columns are in the low half and the odd ones in the high half.
 * For a K type, each block of spans follows its F16 factors: [g][h] of d, or [g][h][d, d_min]. */
struct format {
    uint32_t bits;
    uint32_t factors;
};

ANYWHERE struct format format_of(uint32_t type)
{
    struct format format = {16, FACTORS_NONE};

    switch (type) {
    case TENON_TYPE_F32:
        format.bits = 32;
        break;
    case TENON_TYPE_Q8_0:
    case TENON_TYPE_Q4_0:
    case TENON_TYPE_Q5_0:
        format.bits = type == TENON_TYPE_Q8_0 ? 8 : type == TENON_TYPE_Q4_0 ? 4 : 5;
        format.factors = FACTORS_PLAIN;
        break;
    case TENON_TYPE_Q4_K:
    case TENON_TYPE_Q5_K:
        format.bits = type == TENON_TYPE_Q4_K ? 4 : 5;
        format.factors = FACTORS_WITH_MIN;
        break;
    case TENON_TYPE_Q6_K:
        format.bits = 6;
        format.factors = FACTORS_SIXTEENS;
        break;
    default:
        break;
    }
    return format;
}

ANYWHERE uint32_t format_zero(struct format format)
{
    return format.factors == FACTORS_WITH_MIN ? 0 : 1U << (format.bits - 1);
}

ANYWHERE uint32_t format_code_bytes(struct format format)
{
    return TILE_CHANNELS * SPAN_COLUMNS / 8 * format.bits;
}

ANYWHERE uint32_t format_span_bytes(struct format format)
{
    return format_code_bytes(format) + (format.factors == FACTORS_NONE ? 0 : 64);
}

ANYWHERE uint32_t format_head_bytes(struct format format)
{
    return format.factors == FACTORS_WITH_MIN ? 64 : format.factors == FACTORS_SIXTEENS ? 32 : 0;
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
