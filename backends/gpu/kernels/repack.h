/* repack.h: from the stored types to the tiles of layout.h. No quantized weight changes. */
#ifndef GPU_KERNELS_REPACK_H
#define GPU_KERNELS_REPACK_H

#include "share.h"

/* What a file holds for one weight. A float has only `value`. For MXFP4 that is the most that
 * its block could hold, and `scale` is the block's exponent. */
struct Stored {
    float value;
    uint32_t code;
    uint32_t d;
    uint32_t d_min;
    uint32_t scale;
    uint32_t min;
};

DEVICE uint32_t read_16(const uint8_t *bytes)
{
    return *(const uint16_t *)bytes;
}

/* Of 32 columns in 16 bytes: columns 0 to 15 are low, and 16 to 31 high. */
DEVICE uint32_t read_nibble(const uint8_t *bytes, uint32_t i)
{
    return bytes[i % 16] >> i / 16 * 4 & 15;
}

/* Of 256 columns in 64 bytes: each 128 share 32 bytes. */
DEVICE uint32_t read_two_bits(const uint8_t *bytes, uint32_t i)
{
    return bytes[i / 128 * 32 + i % 32] >> i % 128 / 32 * 2 & 3;
}

/* d, with an offset m, for 5 bits a word of high bits, and then the codes. */
DEVICE void read_plain(Stored &out, struct format format, const uint8_t *row, uint32_t column)
{
    uint32_t n_factor_bytes = format.factors == FACTORS_OFFSET ? 4 : 2;
    const uint8_t *block = row + column / 32 * (n_factor_bytes + 4 * format.bits);
    const uint8_t *codes = block + n_factor_bytes;
    uint32_t i = column % 32;

    out.d = read_16(block);
    if (format.factors == FACTORS_OFFSET)
        out.d_min = read_16(block + 2);

    if (format.bits == 8)
        out.code = codes[i] ^ 0x80;
    else if (format.bits == 5)
        out.code = read_nibble(codes + 4, i) | (codes[i / 8] >> i % 8 & 1) << 4;
    else
        out.code = read_nibble(codes, i);
}

/* An exponent, which is 128 for a scale of 1, then nibbles. */
DEVICE void read_powers(Stored &out, const uint8_t *block, uint32_t i)
{
    out.scale = block[0];
    out.value = fminf(ldexpf(12, (int)out.scale - 128), 0x1p127F);
    out.code = read_nibble(block + 1, i);
}

/* d, the high 2 bits of 8 scales, their low 4 bits, then nibbles. */
DEVICE void read_thirty_twos(Stored &out, const uint8_t *block, uint32_t i)
{
    uint32_t unit = i / 32;
    uint32_t low = block[4 + unit / 2] >> unit % 2 * 4 & 15;

    out.d = read_16(block);
    out.scale = (low | (read_16(block + 2) >> 2 * unit & 3) << 4) - 32;
    out.code = read_nibble(block + 8 + 16 * unit, i % 32);
}

/* 16 bytes with a scale and a min each, 64 of codes, d, then d_min. */
DEVICE void read_nibbles(Stored &out, const uint8_t *block, uint32_t i)
{
    out.scale = block[i / 16];
    out.code = read_two_bits(block + 16, i);
    out.d = read_16(block + 80);
    out.d_min = read_16(block + 82);
}

/* 32 bytes of high bits, 64 of low bits, the low 4 bits of 16 scales, their high 2 bits, then d. */
DEVICE void read_six_bits(Stored &out, const uint8_t *block, uint32_t i)
{
    uint32_t run = i / 16;
    uint32_t low = block[96 + run % 8] >> run / 8 * 4 & 15;

    out.code = read_two_bits(block + 32, i) | (block[i % 32] >> i / 32 & 1) << 2;
    out.scale = low | (block[104 + run % 4] >> run / 4 * 2 & 3) << 4;
    out.d = read_16(block + 108);
}

/* d, d_min, 12 bytes of 6-bit scales and mins, for 5 bits 32 bytes of high bits, then nibbles. */
DEVICE void read_with_min(Stored &out, uint32_t bits, const uint8_t *block, uint32_t i)
{
    const uint8_t *packed = block + 4;
    uint32_t unit = i / 32;

    out.d = read_16(block);
    out.d_min = read_16(block + 2);
    out.scale = unit < 4 ? packed[unit] & 63 : (packed[unit + 4] & 15) | packed[unit - 4] >> 6 << 4;
    out.min = unit < 4 ? packed[unit + 4] & 63 : packed[unit + 4] >> 4 | packed[unit] >> 6 << 4;

    out.code = block[(bits == 5 ? 48 : 16) + unit / 2 * 32 + i % 32] >> unit % 2 * 4 & 15;
    if (bits == 5)
        out.code |= (block[16 + i % 32] >> unit & 1) << 4;
}

/* 128 bytes of nibbles, 64 of high bits, 16 scales, then d. */
DEVICE void read_sixteens(Stored &out, const uint8_t *block, uint32_t i)
{
    uint32_t unit = i / 32;
    uint32_t low = block[unit / 4 * 64 + i % 64] >> unit % 4 / 2 * 4 & 15;

    out.code = low | read_two_bits(block + 128, i) << 4;
    out.scale = block[192 + i / 16];
    out.d = read_16(block + 208);
}

/* All zeros outside the matrix. */
static DEVICE Stored read_stored(const repack_args &args, uint32_t channel, uint32_t column)
{
    const format format = format_of(args.matrix.type);
    uint32_t bits = format.bits;
    Stored out = {};

    if (channel >= args.matrix.n_channels || column >= args.matrix.n_columns)
        return out;

    const uint8_t *row = args.stored + channel * args.row_bytes;

    if (format.factors == FACTORS_PLAIN || format.factors == FACTORS_OFFSET)
        read_plain(out, format, row, column);
    else if (format.factors == FACTORS_POWERS)
        read_powers(out, row + column / 32 * 17, column % 32);
    else if (format.factors == FACTORS_THIRTY_TWOS)
        read_thirty_twos(out, row + column / 256 * 136, column % 256);
    else if (format.factors == FACTORS_NIBBLES)
        read_nibbles(out, row + column / 256 * 84, column % 256);
    else if (format.factors == FACTORS_SIX_BITS)
        read_six_bits(out, row + column / 256 * 110, column % 256);
    else if (format.factors == FACTORS_WITH_MIN)
        read_with_min(out, bits, row + column / 256 * (16 + 32 * bits), column % 256);
    else if (format.factors == FACTORS_SIXTEENS)
        read_sixteens(out, row + column / 256 * 210, column % 256);
    else if (args.matrix.type == TENON_TYPE_F32)
        out.value = ((const float *)row)[column];
    else if (args.matrix.type == TENON_TYPE_BF16)
        out.value = __uint_as_float(read_16(row + 2 * column) << 16);
    else
        out.value = widen(read_16(row + 2 * column));
    return out;
}

/* A group for each channel. Scaled so, a BF16 fits an F16 unless it is 2^31 below the largest. */
KERNEL(LANES) scale_channels(ARGUMENT(repack_args) args)
{
    float largest = 0;

    for (uint32_t column = lane_index(); column < args.matrix.n_columns; column += LANES) {
        float size = fabsf(read_stored(args, blockIdx.x, column).value);

        largest = isfinite(size) ? fmaxf(largest, size) : largest;
    }

    largest = reduce_lanes(largest, Most());
    if (lane_index() == 0)
        args.matrix.scales[blockIdx.x] = scale_for_halves(largest);
}

/* Where one lane writes its share of one span. */
struct Packer {
    uint8_t *span;
    uint8_t *head;
    struct format format;
    uint32_t lane;
    uint32_t six_bit_scales;

    DEVICE uint32_t &word(uint32_t vector, uint32_t i) const
    {
        return ((uint32_t *)span)[(vector * LANES + lane) * 4 + i];
    }

    DEVICE void put_float(uint32_t piece, uint32_t i, float value) const
    {
        uint16_t first = narrow(value);

        ((uint16_t *)&word(piece, 0))[i] = first;
        if (format.bits == 32)
            ((uint16_t *)&word(SPAN_PIECES + piece, 0))[i] =
                isfinite(value) ? narrow(value - widen(first)) : 0;
    }

    /* Pieces and columns come in order, so a word's first field is the one with no shift. */
    DEVICE void put_in_plane(uint32_t n_bits, uint32_t piece, uint32_t i, uint32_t code) const
    {
        uint32_t *words = (uint32_t *)(span + format_plane_offset(format, n_bits)) + lane * n_bits;
        uint32_t at = (4 * piece + i / 2) * n_bits;
        uint32_t shift = i % 2 * 16 + at % 16;

        words[at / 16] = (shift == 0 ? 0 : words[at / 16]) | code % (1U << n_bits) << shift;
    }

    DEVICE void put_code(uint32_t piece, uint32_t i, uint32_t code) const
    {
        uint32_t pair = i / 2;

        if (format.bits == 8)
            ((uint8_t *)&word(piece / 2, piece % 2 * 2 + pair / 2))[i % 2 * 2 + pair % 2] = code;

        for (uint32_t n_bits = 4; n_bits > 0; n_bits /= 2) {
            if (format.bits & n_bits) {
                put_in_plane(n_bits, piece, i, code);
                code >>= n_bits;
            }
        }
    }

    /* Those that serve a unit's 32 columns. */
    DEVICE void put_unit_factors(uint32_t piece, const Stored &stored, float channel_scale) const
    {
        uint8_t *to = span + format_code_bytes(format) + lane / 4 * format_factor_bytes(format);

        if (format.factors == FACTORS_PLAIN)
            ((uint16_t *)to)[piece] = stored.d;
        if (format.factors == FACTORS_OFFSET)
            ((uint32_t *)to)[piece] = stored.d | stored.d_min << 16;
        if (format.factors == FACTORS_THIRTY_TWOS || format.factors == FACTORS_WITH_MIN)
            to[piece] = stored.scale;
        if (format.factors == FACTORS_WITH_MIN)
            to[SPAN_PIECES + piece] = stored.min;

        /* The exponent field of 2^(scale - 128) / channel_scale. */
        if (format.factors == FACTORS_POWERS)
            to[piece] = most(0, (int)(stored.scale + 126 - (__float_as_uint(channel_scale) >> 23)));
    }

    /* Those that serve 16 columns. */
    DEVICE void put_half_factors(uint32_t piece, const Stored &stored)
    {
        uint8_t *to = span + format_code_bytes(format);

        if (format.factors == FACTORS_SIXTEENS || format.factors == FACTORS_NIBBLES)
            to[lane / 2 * SPAN_PIECES + piece] = stored.scale;

        if (format.factors == FACTORS_SIX_BITS) {
            six_bit_scales |= stored.scale << 6 * piece;
            ((uint16_t *)to)[lane / 2] = six_bit_scales;
            to[LANES + lane / 2] = six_bit_scales >> 16;
        }
    }

    DEVICE void put_head(uint32_t piece, const Stored &stored) const
    {
        uint32_t channel = lane / 4 * 2 + piece;

        if (format.factors >= FACTORS_WITH_MIN)
            ((uint32_t *)head)[channel] = stored.d | stored.d_min << 16;
        else if (format.factors >= FACTORS_THIRTY_TWOS)
            ((uint16_t *)head)[channel] = stored.d;
    }
};

/* A group for each span (x) of each tile (y). */
KERNEL(LANES) repack_spans(ARGUMENT(repack_args) args)
{
    const matrix &matrix = args.matrix;
    const format format = format_of(matrix.type);
    uint8_t *tile = tile_of(matrix, format, blockIdx.y);
    uint32_t span = blockIdx.x;
    uint32_t lane = lane_index();
    Packer packer = {tile + format_span_offset(format, span),
                     tile + format_head_offset(format, span), format, lane, 0};

    for (uint32_t piece = 0; piece < SPAN_PIECES; piece++) {
        uint32_t channel = blockIdx.y * TILE_CHANNELS + piece % 2 * 8 + lane / 4;
        uint32_t first = span * SPAN_COLUMNS + piece / 2 * UNIT_COLUMNS + lane % 4 * 8;
        float scale = matrix.scales && channel < matrix.n_channels ? matrix.scales[channel] : 1;

        for (uint32_t i = 0; i < 8; i++) {
            Stored stored = read_stored(args, channel, first + i);

            if (format.factors == FACTORS_NONE)
                packer.put_float(piece, i, stored.value / scale);
            else
                packer.put_code(piece, i, stored.code);

            if (i == 0 && lane % 4 == 0)
                packer.put_unit_factors(piece, stored, scale);
            if (i == 0 && lane % 2 == 0)
                packer.put_half_factors(piece, stored);
            if (i == 0 && lane % 4 == 0 && span % BLOCK_SPANS == 0 && piece < 2)
                packer.put_head(piece, stored);
        }
    }
}

void launch_repack(gpu_stream *stream, const repack_args *args)
{
    const matrix &matrix = args->matrix;
    dim3 spans(count_spans(matrix), count_of(matrix.n_channels, TILE_CHANNELS));

    if (matrix.scales)
        LAUNCH(scale_channels, dim3(matrix.n_channels), LANES, stream, *args);
    LAUNCH(repack_spans, spans, LANES, stream, *args);
}

#endif
