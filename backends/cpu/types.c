#include "types.h"

#include "common/half.h"

#define EACH_BYTE(byte) (0x01010101U * (byte))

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

/* Codes move four at a time, one in each byte of a word. This takes a field from each byte. */
static uint32_t fields(uint32_t word, uint32_t first_bit, uint32_t mask)
{
    return word >> first_bit & EACH_BYTE(mask);
}

static void put_nibbles(struct nibbles *to, uint32_t channel, uint32_t group, uint32_t codes)
{
    to->words[group][channel % 8] |= codes << (channel / 8 * 4);
}

static void put_fifth_bits(struct fifth_bits *to, uint32_t channel, uint32_t group, uint32_t bits)
{
    to->words[channel / 8][channel % 8] |= bits << group;
}

static void put_top_bits(struct top_bits *to, uint32_t channel, uint32_t group, uint32_t bits)
{
    to->words[group / 4][channel / 8][channel % 8] |= bits << (group % 4 * 2);
}

static uint32_t get_nibbles(const struct nibbles *from, uint32_t channel, uint32_t group)
{
    return fields(from->words[group][channel % 8], channel / 8 * 4, 15);
}

static uint32_t get_fifth_bits(const struct fifth_bits *from, uint32_t channel, uint32_t group)
{
    return fields(from->words[channel / 8][channel % 8], group, 1) << 4;
}

static uint32_t get_top_bits(const struct top_bits *from, uint32_t channel, uint32_t group)
{
    return fields(from->words[group / 4][channel / 8][channel % 8], group % 4 * 2, 3) << 4;
}

static void set_values(struct weight_unit *out, uint32_t group, uint32_t codes, int zero, int scale)
{
    for (uint32_t i = 0; i < 4; i++)
        out->values[group * 4 + i] = ((int)(codes >> 8 * i & 0xff) - zero) * scale;
}

/* Stored: d, then 32 signed bytes. */
static void pack_q8_0(void *block, uint32_t channel, const uint8_t *stored)
{
    struct panel_q8_0 *to = block;

    to->d[channel] = read_u16(stored);
    for (uint32_t group = 0; group < UNIT_GROUPS; group++)
        to->words[group][channel] = read_u32(stored + 2 + 4 * group) ^ EACH_BYTE(128);
}

static void unpack_q8_0(const void *block, uint32_t channel, uint32_t unit, struct weight_unit *out)
{
    const struct panel_q8_0 *from = block;

    (void)unit;
    out->scale = half_to_float(from->d[channel]);
    out->min = 0;
    for (uint32_t group = 0; group < UNIT_GROUPS; group++)
        set_values(out, group, from->words[group][channel], 128, 1);
}

/* 16 stored bytes, with columns 0 to 15 in their low nibbles and 16 to 31 in their high. */
static void pack_nibbles(struct nibbles *to, uint32_t channel, const uint8_t *stored)
{
    for (uint32_t group = 0; group < 8; group++)
        put_nibbles(to, channel, group,
                    fields(read_u32(stored + group % 4 * 4), group / 4 * 4, 15));
}

/* Stored: d, then the nibbles. */
static void pack_q4_0(void *block, uint32_t channel, const uint8_t *stored)
{
    struct panel_q4_0 *to = block;

    to->d[channel] = read_u16(stored);
    pack_nibbles(&to->low, channel, stored + 2);
}

static void unpack_q4_0(const void *block, uint32_t channel, uint32_t unit, struct weight_unit *out)
{
    const struct panel_q4_0 *from = block;

    (void)unit;
    out->scale = half_to_float(from->d[channel]);
    out->min = 0;
    for (uint32_t group = 0; group < 8; group++)
        set_values(out, group, get_nibbles(&from->low, channel, group), 8, 1);
}

/* Stored: d, a word with column i's fifth bit in bit i, then the nibbles. */
static void pack_q5_0(void *block, uint32_t channel, const uint8_t *stored)
{
    struct panel_q5_0 *to = block;

    to->d[channel] = read_u16(stored);
    pack_nibbles(&to->low, channel, stored + 6);

    for (uint32_t group = 0; group < 8; group++) {
        uint32_t bits = read_u32(stored + 2) >> 4 * group & 15;

        put_fifth_bits(&to->high, channel, group,
                       fields(bits | bits << 7 | bits << 14 | bits << 21, 0, 1));
    }
}

static void unpack_q5_0(const void *block, uint32_t channel, uint32_t unit, struct weight_unit *out)
{
    const struct panel_q5_0 *from = block;

    (void)unit;
    out->scale = half_to_float(from->d[channel]);
    out->min = 0;
    for (uint32_t group = 0; group < 8; group++) {
        uint32_t low = get_nibbles(&from->low, channel, group);

        set_values(out, group, low | get_fifth_bits(&from->high, channel, group), 16, 1);
    }
}

/* Stored: d, d_min, then 8 scales and 8 mins of 6 bits in 12 bytes. The first four of each are in
 * bytes 0 to 7, whose spare bits top up the nibbles of bytes 8 to 11 to make the other four. */
static void pack_k_factors(struct k_factors *to, uint32_t channel, const uint8_t *stored)
{
    const uint8_t *packed = stored + 4;

    to->d[channel] = read_u16(stored);
    to->d_min[channel] = read_u16(stored + 2);

    for (uint32_t i = 0; i < 4; i++) {
        to->scales[i][channel] = packed[i] & 63;
        to->mins[i][channel] = packed[i + 4] & 63;
        to->scales[i + 4][channel] = (packed[i + 8] & 15) | (packed[i] >> 6) << 4;
        to->mins[i + 4][channel] = packed[i + 8] >> 4 | (packed[i + 4] >> 6) << 4;
    }
}

static void unpack_k_factors(const struct k_factors *from, uint32_t channel, uint32_t unit,
                             struct weight_unit *out)
{
    out->scale = half_to_float(from->d[channel]) * (float)from->scales[unit][channel];
    out->min = half_to_float(from->d_min[channel]) * (float)from->mins[unit][channel];
}

/* Each 32 stored bytes hold an even unit in their low nibbles, and the next in their high. */
static uint32_t k_nibbles(const uint8_t *stored, uint32_t unit, uint32_t group)
{
    return fields(read_u32(stored + unit / 2 * 32 + group * 4), unit % 2 * 4, 15);
}

/* Stored: the factors, then the nibbles. */
static void pack_q4_k(void *block, uint32_t channel, const uint8_t *stored)
{
    struct panel_q4_k *to = block;

    pack_k_factors(&to->factors, channel, stored);
    for (uint32_t unit = 0; unit < K_UNITS; unit++) {
        for (uint32_t group = 0; group < 8; group++)
            put_nibbles(&to->low[unit], channel, group, k_nibbles(stored + 16, unit, group));
    }
}

static void unpack_q4_k(const void *block, uint32_t channel, uint32_t unit, struct weight_unit *out)
{
    const struct panel_q4_k *from = block;

    unpack_k_factors(&from->factors, channel, unit, out);
    for (uint32_t group = 0; group < 8; group++)
        set_values(out, group, get_nibbles(&from->low[unit], channel, group), 0, 1);
}

/* Stored: the factors, 32 bytes with unit u's fifth bits in bit u, then the nibbles. */
static void pack_q5_k(void *block, uint32_t channel, const uint8_t *stored)
{
    struct panel_q5_k *to = block;

    pack_k_factors(&to->factors, channel, stored);
    for (uint32_t unit = 0; unit < K_UNITS; unit++) {
        for (uint32_t group = 0; group < 8; group++) {
            uint32_t high = fields(read_u32(stored + 16 + group * 4), unit, 1);

            put_nibbles(&to->units[unit].low, channel, group, k_nibbles(stored + 48, unit, group));
            put_fifth_bits(&to->units[unit].high, channel, group, high);
        }
    }
}

static void unpack_q5_k(const void *block, uint32_t channel, uint32_t unit, struct weight_unit *out)
{
    const struct panel_q5_k *from = block;

    unpack_k_factors(&from->factors, channel, unit, out);
    for (uint32_t group = 0; group < 8; group++) {
        uint32_t low = get_nibbles(&from->units[unit].low, channel, group);
        uint32_t high = get_fifth_bits(&from->units[unit].high, channel, group);

        set_values(out, group, low | high, 0, 1);
    }
}

/* Stored: 128 bytes of nibbles, 64 of top bits, 16 signed scales, then d. Four units share 64 bytes
 * of nibbles (two in the low halves, then two in the high) and 32 bytes of top bits. */
static void pack_q6_k(void *block, uint32_t channel, const uint8_t *stored)
{
    struct panel_q6_k *to = block;

    to->d[channel] = read_u16(stored + 208);

    for (uint32_t unit = 0; unit < K_UNITS; unit++) {
        const uint8_t *low = stored + unit / 4 * 64 + unit % 2 * 32;
        const uint8_t *high = stored + 128 + unit / 4 * 32;

        to->scales[unit][0][channel] = (int8_t)stored[192 + 2 * unit];
        to->scales[unit][1][channel] = (int8_t)stored[193 + 2 * unit];

        for (uint32_t group = 0; group < 8; group++) {
            put_nibbles(&to->units[unit].low, channel, group,
                        fields(read_u32(low + group * 4), unit % 4 / 2 * 4, 15));
            put_top_bits(&to->units[unit].high, channel, group,
                         fields(read_u32(high + group * 4), unit % 4 * 2, 3));
        }
    }
}

static void unpack_q6_k(const void *block, uint32_t channel, uint32_t unit, struct weight_unit *out)
{
    const struct panel_q6_k *from = block;

    out->scale = half_to_float(from->d[channel]);
    out->min = 0;
    for (uint32_t group = 0; group < 8; group++) {
        uint32_t low = get_nibbles(&from->units[unit].low, channel, group);
        uint32_t high = get_top_bits(&from->units[unit].high, channel, group);

        set_values(out, group, low | high, 32, from->scales[unit][group / 4][channel]);
    }
}

const struct weight_type weight_types[N_TYPES] = {
    [TYPE_F32] = {"F32", TENON_TYPE_F32, CODING_FLOAT, 1, 4, 4 * PANEL_CHANNELS, false, NULL, NULL},
    [TYPE_F16] = {"F16", TENON_TYPE_F16, CODING_FLOAT, 1, 2, 2 * PANEL_CHANNELS, false, NULL, NULL},
    [TYPE_BF16] = {"BF16", TENON_TYPE_BF16, CODING_FLOAT, 1, 2, 2 * PANEL_CHANNELS, false, NULL,
                   NULL},
    [TYPE_Q8_0] = {"Q8_0", TENON_TYPE_Q8_0, CODING_BYTES, 32, 34, sizeof(struct panel_q8_0), false,
                   pack_q8_0, unpack_q8_0},
    [TYPE_Q4_0] = {"Q4_0", TENON_TYPE_Q4_0, CODING_BYTES, 32, 18, sizeof(struct panel_q4_0), false,
                   pack_q4_0, unpack_q4_0},
    [TYPE_Q5_0] = {"Q5_0", TENON_TYPE_Q5_0, CODING_BYTES, 32, 22, sizeof(struct panel_q5_0), false,
                   pack_q5_0, unpack_q5_0},
    [TYPE_Q4_K] = {"Q4_K", TENON_TYPE_Q4_K, CODING_BYTES, 256, 144, sizeof(struct panel_q4_k), true,
                   pack_q4_k, unpack_q4_k},
    [TYPE_Q5_K] = {"Q5_K", TENON_TYPE_Q5_K, CODING_BYTES, 256, 176, sizeof(struct panel_q5_k), true,
                   pack_q5_k, unpack_q5_k},
    [TYPE_Q6_K] = {"Q6_K", TENON_TYPE_Q6_K, CODING_BYTES, 256, 210, sizeof(struct panel_q6_k),
                   false, pack_q6_k, unpack_q6_k},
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

    for (size_t block = 0; block < n_blocks; block++) {
        for (size_t row = 0; row < n_rows; row++)
            type->pack(panel + block * type->block_bytes, row,
                       rows + (row * n_blocks + block) * type->stored_bytes);
    }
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

        type->unpack(panel + type_panel_bytes(type, column), channel,
                     column % type->block_columns / UNIT_COLUMNS, &unit);
        for (size_t i = 0; i < UNIT_COLUMNS; i++)
            out[column + i] = unit.scale * (float)unit.values[i] - unit.min;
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
