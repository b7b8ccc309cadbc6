/* repack.h: from the stored types to the tiles of layout.h. No quantized weight changes. */
#ifndef GPU_KERNELS_REPACK_H
#define GPU_KERNELS_REPACK_H

#include "share.h"

/* What a file holds for one weight. A float has only `value`. */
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

/* d, for 5 bits a word of high bits, and then 16 bytes: columns 0 to 15 low, and 16 to 31 high. */
DEVICE void read_plain(Stored &out, uint32_t bits, const uint8_t *block, uint32_t i)
{
    out.d = read_16(block);
    if (bits == 8)
        out.code = block[2 + i] ^ 0x80;
    else
        out.code = block[(bits == 5 ? 6 : 2) + i % 16] >> i / 16 * 4 & 15;

    if (bits == 5)
        out.code |= (block[2 + i / 8] >> i % 8 & 1) << 4;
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

    out.code = low | (block[128 + unit / 4 * 32 + i % 32] >> unit % 4 * 2 & 3) << 4;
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

    if (format.factors == FACTORS_PLAIN)
        read_plain(out, bits, row + column / 32 * (2 + 4 * bits), column % 32);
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

    for (uint32_t column = lane_index(); column < args.matrix.n_columns; column += LANES)
        largest = fmaxf(largest, fabsf(read_stored(args, blockIdx.x, column).value));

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
    uint32_t high[2];

    DEVICE uint32_t &word(uint32_t vector, uint32_t i) const
    {
        return ((uint32_t *)span)[(vector * LANES + lane) * 4 + i];
    }

    DEVICE void put_float(uint32_t piece, uint32_t i, float value) const
    {
        uint16_t first = narrow(value);

        ((uint16_t *)&word(piece, 0))[i] = first;
        if (format.bits == 32)
            ((uint16_t *)&word(SPAN_PIECES + piece, 0))[i] = narrow(value - widen(first));
    }

    /* Columns come in order. */
    DEVICE void put_code(uint32_t piece, uint32_t i, uint32_t code)
    {
        uint32_t pair = i / 2;
        uint32_t half = i % 2 * 16;

        if (format.bits == 8) {
            ((uint8_t *)&word(piece / 2, piece % 2 * 2 + pair / 2))[i % 2 * 2 + pair % 2] = code;
            return;
        }

        word(0, piece) = (i == 0 ? 0 : word(0, piece)) | (code & 15) << (half + 4 * pair);
        if (format.bits == 5)
            high[0] |= code >> 4 << (half + 4 * piece + pair);
        else
            high[piece / 2] |= code >> 4 << (half + 2 * (piece % 2 * 4 + pair));
    }

    DEVICE void put_factors(uint32_t piece, const Stored &stored, bool starts_block) const
    {
        uint8_t *factors = span + format_code_bytes(format) + lane / 4 * 8;
        uint32_t channel = lane / 4 * 2 + piece % 2;
        uint32_t t = lane % 4;

        if (format.factors == FACTORS_PLAIN && t == 0)
            ((uint16_t *)factors)[piece] = stored.d;

        if (format.factors == FACTORS_WITH_MIN && t == 0) {
            factors[piece] = stored.scale;
            factors[SPAN_PIECES + piece] = stored.min;
            if (starts_block)
                ((uint32_t *)head)[channel] = stored.d | stored.d_min << 16;
        }

        if (format.factors == FACTORS_SIXTEENS && t % 2 == 0) {
            factors[t / 2 * SPAN_PIECES + piece] = stored.scale;
            if (starts_block && t == 0)
                ((uint16_t *)head)[channel] = stored.d;
        }
    }
};

/* A group for each span (x) of each tile (y). */
KERNEL(LANES) repack_spans(ARGUMENT(repack_args) args)
{
    const matrix &matrix = args.matrix;
    const format format = format_of(matrix.type);
    uint8_t *tile = tile_of(matrix, blockIdx.y);
    uint32_t span = blockIdx.x;
    uint32_t lane = lane_index();
    Packer packer = {tile + format_span_offset(format, span),
                     tile + format_head_offset(format, span),
                     format,
                     lane,
                     {0, 0}};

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
            if (i == 0)
                packer.put_factors(piece, stored, span % BLOCK_SPANS == 0 && piece < 2);
        }
    }

    for (uint32_t i = 0; format.bits < 8 && i < format.bits - 4; i++)
        ((uint32_t *)packer.span)[4 * LANES + lane * (format.bits - 4) + i] = packer.high[i];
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
