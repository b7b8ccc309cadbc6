#include "types.h"

#include "common/half.h"
#include "kernels/shapes.h"
#include "pack.h"

static uint16_t read_u16(const uint8_t *bytes)
{
    uint16_t value;

    memcpy(&value, bytes, sizeof(value));
    return value;
}

static uint32_t read_u32(const uint8_t *bytes)
{
    uint32_t value;

    memcpy(&value, bytes, sizeof(value));
    return value;
}

const struct weight_type weight_types[N_TYPES] = {
    [TYPE_F32] = {TENON_TYPE_F32, CODING_FLOAT, 1, 4, 4 * PANEL_CHANNELS},
    [TYPE_F16] = {TENON_TYPE_F16, CODING_FLOAT, 1, 2, 2 * PANEL_CHANNELS},
    [TYPE_BF16] = {TENON_TYPE_BF16, CODING_FLOAT, 1, 2, 2 * PANEL_CHANNELS},
    [TYPE_Q8_0] = {TENON_TYPE_Q8_0, CODING_WORDS, 32, 34, 34 * PANEL_CHANNELS},
    [TYPE_Q4_0] = {TENON_TYPE_Q4_0, CODING_BYTES, 32, 18, 18 * PANEL_CHANNELS},
    [TYPE_Q5_0] = {TENON_TYPE_Q5_0, CODING_BYTES, 32, 22, 22 * PANEL_CHANNELS},
    [TYPE_Q4_1] = {TENON_TYPE_Q4_1, CODING_BYTES, 32, 20, 20 * PANEL_CHANNELS},
    [TYPE_Q5_1] = {TENON_TYPE_Q5_1, CODING_BYTES, 32, 24, 24 * PANEL_CHANNELS},
    [TYPE_Q2_K] = {TENON_TYPE_Q2_K, CODING_BYTES, 256, 84, 84 * PANEL_CHANNELS},
    [TYPE_Q3_K] = {TENON_TYPE_Q3_K, CODING_BYTES, 256, 110, 114 * PANEL_CHANNELS},
    [TYPE_Q4_K] = {TENON_TYPE_Q4_K, CODING_BYTES, 256, 144, 148 * PANEL_CHANNELS},
    [TYPE_Q5_K] = {TENON_TYPE_Q5_K, CODING_BYTES, 256, 176, 180 * PANEL_CHANNELS},
    [TYPE_Q6_K] = {TENON_TYPE_Q6_K, CODING_BYTES, 256, 210, 210 * PANEL_CHANNELS},
    [TYPE_IQ4_NL] = {TENON_TYPE_IQ4_NL, CODING_WORDS, 32, 18, 18 * PANEL_CHANNELS},
    [TYPE_IQ4_XS] = {TENON_TYPE_IQ4_XS, CODING_WORDS, 256, 136, 138 * PANEL_CHANNELS},
    [TYPE_MXFP4] = {TENON_TYPE_MXFP4, CODING_BYTES, 32, 17, 17 * PANEL_CHANNELS},
};

const struct weight_type *type_find(uint32_t stored_as)
{
    for (size_t i = 0; i < N_TYPES; i++) {
        if (weight_types[i].stored_as == stored_as)
            return &weight_types[i];
    }
    return NULL;
}

/* Inlined with a constant size, so that each copy is one move. */
static inline void transpose(uint8_t *panel, const uint8_t *rows, size_t n_rows, size_t n_columns,
                             size_t size)
{
    for (size_t column = 0; column < n_columns; column++) {
        for (size_t row = 0; row < n_rows; row++)
            memcpy(panel + (column * PANEL_CHANNELS + row) * size,
                   rows + (row * n_columns + column) * size, size);
    }
}

void type_pack_panel(const struct weight_type *type, uint8_t *panel, const uint8_t *rows,
                     size_t n_rows, size_t n_columns)
{
    size_t n_blocks = n_columns / type->block_columns;

    if (type->coding == CODING_FLOAT) {
        if (type->stored_bytes == 4)
            transpose(panel, rows, n_rows, n_columns, 4);
        else
            transpose(panel, rows, n_rows, n_columns, 2);
        return;
    }

    packer *pack = packers[type - weight_types];

    for (size_t block = 0; block < n_blocks; block++) {
        for (size_t row = 0; row < n_rows; row++)
            pack(panel + block * type->block_bytes, row,
                 rows + (row * n_blocks + block) * type->stored_bytes);
    }
}

/* A request for one channel of a unit. */
struct unpacking {
    const uint8_t *panel;
    size_t index;
    uint32_t channel;
    struct weight_unit *out;
};

SPECIALIZED uint32_t get_field(enum type_index type, struct place at, struct field field,
                               uint32_t channel)
{
    struct field side = field_side(field, channel / 8);
    uint32_t word = read_u32(field_bytes(type, at, side) + channel % 8 * sizeof(word));

    return word >> side.first_bit << field.to_bit & EACH_BYTE(field_mask(field));
}

SPECIALIZED float get_scale(enum type_index type, struct place at, uint32_t channel)
{
    if (shapes[type].scaling == SCALE_POWER) {
        uint32_t e = at.block[channel];

        return float_from_bits(e < 2 ? (e + 1) << 21 : (e - 1) << 23);
    }

    float d = half_to_float(read_u16(at.block + channel * sizeof(uint16_t)));

    if (shapes[type].scaling == SCALE_UNITS)
        return d * (float)(int8_t)at.block[scales_offset(type, at.unit, 0) + channel];
    return shapes[type].bits == 3 ? d * THREE_BITS_FACTOR : d;
}

SPECIALIZED int get_half_scale(enum type_index type, struct place at, size_t half, uint32_t channel)
{
    if (!scales_halves(type))
        return 1;

    uint8_t byte = at.block[scales_offset(type, at.unit, half) + channel];

    return shapes[type].minimum == MIN_HALVES ? byte & 15 : (int8_t)byte;
}

SPECIALIZED float get_min(enum type_index type, struct place at, size_t half, uint32_t channel)
{
    if (shapes[type].minimum == MIN_NONE)
        return 0;

    float d_min = half_to_float(read_u16(at.block + D_MIN_OFFSET + channel * sizeof(uint16_t)));

    if (shapes[type].minimum == MIN_HALVES)
        return d_min * (float)(at.block[scales_offset(type, at.unit, half) + channel] >> 4);
    if (shapes[type].minimum == MIN_UNITS)
        return d_min * (float)(int8_t)at.block[mins_offset(type, at.unit) + channel];
    return d_min;
}

SPECIALIZED void unpack(const struct unpacking *job, enum type_index type)
{
    const int8_t *levels = shapes[type].levels;
    struct place at = place_of(type, job->panel, job->index);
    struct weight_unit *out = job->out;
    uint32_t channel = job->channel;

    out->scale = get_scale(type, at, channel);
    out->mins[0] = get_min(type, at, 0, channel);
    out->mins[1] = get_min(type, at, 1, channel);

    for (size_t group = 0; group < UNIT_GROUPS; group++) {
        int factor = get_half_scale(type, at, group / 4, channel);
        uint32_t codes = get_field(type, at, low_field(type, group), channel) |
                         get_field(type, at, high_field(type, group), channel);

        for (size_t i = 0; i < 4; i++) {
            int code = (int)(codes >> 8 * i & 0xff);

            out->values[group * 4 + i] =
                (levels ? levels[code] : code - shapes[type].zero) * factor;
        }
    }
}

VERSIONS(EACH_QUANTIZED, unpack);

void type_unpack(const struct weight_type *type, const uint8_t *panel, uint32_t channel,
                 size_t index, struct weight_unit *out)
{
    unpack_for[type - weight_types](&(struct unpacking){panel, index, channel, out});
}

static float decode_float(const struct weight_type *type, const uint8_t *element)
{
    if (type->stored_as == TENON_TYPE_F16)
        return half_to_float(read_u16(element));
    if (type->stored_as == TENON_TYPE_BF16)
        return bfloat_to_float(read_u16(element));
    return float_from_bits(read_u32(element));
}

void type_decode_channel(const struct weight_type *type, const uint8_t *panel, uint32_t channel,
                         size_t n_columns, float *out)
{
    if (type->coding == CODING_FLOAT) {
        for (size_t i = 0; i < n_columns; i++)
            out[i] =
                decode_float(type, panel + (i * PANEL_CHANNELS + channel) * type->stored_bytes);
        return;
    }

    for (size_t column = 0; column < n_columns; column += UNIT_COLUMNS) {
        struct weight_unit unit;

        type_unpack(type, panel, channel, column / UNIT_COLUMNS, &unit);
        for (size_t i = 0; i < UNIT_COLUMNS; i++)
            out[column + i] = unit.scale * (float)unit.values[i] - unit.mins[i / 16];
    }
}

size_t coding_bytes(enum coding coding, size_t n_columns)
{
    if (coding == CODING_WORDS)
        return n_columns / UNIT_COLUMNS * sizeof(struct word_unit);
    if (coding == CODING_BYTES)
        return n_columns / UNIT_COLUMNS * sizeof(struct byte_unit);
    return n_columns * sizeof(float);
}
