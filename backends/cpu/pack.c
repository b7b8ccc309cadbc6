#include "pack.h"

#include "kernels/shapes.h"

#include <string.h>

#define HALF_SIGN 0x8000

static uint32_t read_u32(const uint8_t *bytes)
{
    uint32_t value;

    memcpy(&value, bytes, sizeof(value));
    return value;
}

/* Codes move four at a time, one in each byte of a word. This takes a field from each byte. */
static uint32_t fields(const uint8_t *word, uint32_t first_bit, uint32_t mask)
{
    return read_u32(word) >> first_bit & EACH_BYTE(mask);
}

/* A channel of a block. */
struct target {
    enum type_index type;
    uint8_t *block;
    uint32_t channel;
};

SPECIALIZED void put_field(struct target to, size_t unit, struct field field, uint32_t codes)
{
    struct field side = field_side(field, to.channel / 8);
    uint32_t *words = (uint32_t *)(to.block + codes_offset(to.type, unit) + side.offset);

    if (field.n_bits > 0)
        words[to.channel % 8] |= (codes & EACH_BYTE(field_mask(field))) >> field.to_bit
                                                                               << side.first_bit;
}

SPECIALIZED void put_codes(struct target to, size_t unit, size_t group, uint32_t codes)
{
    put_field(to, unit, low_field(to.type, group), codes);
    put_field(to, unit, high_field(to.type, group), codes);
}

SPECIALIZED void put_d(struct target to, size_t offset, const uint8_t *stored, uint16_t sign)
{
    ((uint16_t *)(to.block + offset))[to.channel] = (stored[0] | stored[1] << 8) ^ sign;
}

SPECIALIZED void put_scale(struct target to, size_t unit, size_t half, int scale)
{
    to.block[scales_offset(to.type, unit, half) + to.channel] = (uint8_t)scale;
}

/* Stored: d, then 32 signed bytes. */
static void pack_q8_0(uint8_t *block, uint32_t channel, const uint8_t *stored)
{
    struct target to = {TYPE_Q8_0, block, channel};

    put_d(to, 0, stored, 0);
    for (size_t group = 0; group < UNIT_GROUPS; group++)
        put_codes(to, 0, group, read_u32(stored + 2 + 4 * group) ^ EACH_BYTE(128));
}

/* Of 16 bytes, with columns 0 to 15 in their low nibbles and 16 to 31 in their high. */
static uint32_t unit_nibbles(const uint8_t *stored, size_t group)
{
    return fields(stored + group % 4 * 4, group / 4 * 4, 15);
}

/* Stored: d, an F16 to add if the type has a minimum, a word with column i's fifth bit in bit i if
 * it has 5 bits, then the nibbles. */
SPECIALIZED void pack_plain(struct target to, const uint8_t *stored)
{
    const uint8_t *fifths = stored + (count_mins(to.type) ? 4 : 2);
    bool has_fifths = shapes[to.type].bits == 5;

    put_d(to, 0, stored, 0);
    if (count_mins(to.type))
        put_d(to, D_MIN_OFFSET, stored + 2, HALF_SIGN);

    UNROLLED
    for (size_t group = 0; group < UNIT_GROUPS; group++) {
        uint32_t bits = has_fifths ? read_u32(fifths) >> 4 * group & 15 : 0;
        uint32_t high = (bits | bits << 7 | bits << 14 | bits << 21) & EACH_BYTE(1);

        put_codes(to, 0, group, unit_nibbles(fifths + (has_fifths ? 4 : 0), group) | high << 4);
    }
}

static void pack_q4_0(uint8_t *block, uint32_t channel, const uint8_t *stored)
{
    pack_plain((struct target){TYPE_Q4_0, block, channel}, stored);
}

static void pack_q5_0(uint8_t *block, uint32_t channel, const uint8_t *stored)
{
    pack_plain((struct target){TYPE_Q5_0, block, channel}, stored);
}

static void pack_q4_1(uint8_t *block, uint32_t channel, const uint8_t *stored)
{
    pack_plain((struct target){TYPE_Q4_1, block, channel}, stored);
}

static void pack_q5_1(uint8_t *block, uint32_t channel, const uint8_t *stored)
{
    pack_plain((struct target){TYPE_Q5_1, block, channel}, stored);
}

/* Stored: the exponent, then the nibbles. */
static void pack_mxfp4(uint8_t *block, uint32_t channel, const uint8_t *stored)
{
    struct target to = {TYPE_MXFP4, block, channel};
    uint32_t magnitudes = 0;

    for (size_t group = 0; group < UNIT_GROUPS; group++) {
        put_codes(to, 0, group, unit_nibbles(stored + 1, group));
        magnitudes |= unit_nibbles(stored + 1, group) & EACH_BYTE(7);
    }

    /* A block of zeros may have any exponent. The least would make products subnormal, which is
     * slow, and the greatest would make them infinity times zero. */
    block[channel] = magnitudes ? stored[0] : 128;
}

/* Stored: d, the top 2 bits of each of 8 scales, their low nibbles, then each unit's nibbles. */
static void pack_iq4_xs(uint8_t *block, uint32_t channel, const uint8_t *stored)
{
    struct target to = {TYPE_IQ4_XS, block, channel};

    put_d(to, 0, stored, 0);
    for (size_t unit = 0; unit < K_UNITS; unit++) {
        int low = stored[4 + unit / 2] >> unit % 2 * 4 & 15;
        int high = stored[2 + unit / 4] >> unit % 4 * 2 & 3;

        put_scale(to, unit, 0, (low | high << 4) - 32);
        for (size_t group = 0; group < UNIT_GROUPS; group++)
            put_codes(to, unit, group, unit_nibbles(stored + 8 + 16 * unit, group));
    }
}

/* Each 32 stored bytes hold four units, the first in their lowest 2 bits. */
static uint32_t k_pairs(const uint8_t *stored, size_t unit, size_t group)
{
    return fields(stored + unit / 4 * 32 + group * 4, unit % 4 * 2, 3);
}

/* Stored: 16 bytes that each hold a scale and a min, the codes, d, then d_min. */
static void pack_q2_k(uint8_t *block, uint32_t channel, const uint8_t *stored)
{
    struct target to = {TYPE_Q2_K, block, channel};

    put_d(to, 0, stored + 80, 0);
    put_d(to, D_MIN_OFFSET, stored + 82, 0);

    for (size_t unit = 0; unit < K_UNITS; unit++) {
        put_scale(to, unit, 0, stored[2 * unit]);
        put_scale(to, unit, 1, stored[2 * unit + 1]);

        UNROLLED
        for (size_t group = 0; group < UNIT_GROUPS; group++)
            put_codes(to, unit, group, k_pairs(stored + 16, unit, group));
    }
}

/* Stored: 32 bytes with unit u's third bits in bit u, the low 2 bits, the low nibbles of 16 scales
 * in 8 bytes, their top 2 bits in 4 bytes, then d. */
static void pack_q3_k(uint8_t *block, uint32_t channel, const uint8_t *stored)
{
    struct target to = {TYPE_Q3_K, block, channel};

    put_d(to, 0, stored + 108, 0);
    for (size_t i = 0; i < 2 * K_UNITS; i++) {
        int low = stored[96 + i % 8] >> i / 8 * 4 & 15;
        int high = stored[104 + i % 4] >> i / 4 * 2 & 3;

        put_scale(to, i / 2, i % 2, (low | high << 4) - 32);
    }

    for (size_t unit = 0; unit < K_UNITS; unit++) {
        UNROLLED
        for (size_t group = 0; group < UNIT_GROUPS; group++) {
            uint32_t high = fields(stored + group * 4, unit, 1);

            put_codes(to, unit, group, (k_pairs(stored + 32, unit, group) | high << 2) << 3);
        }
    }
}

/* Stored: d, d_min, then 8 scales and 8 mins of 6 bits in 12 bytes. The first four of each are in
 * bytes 0 to 7, whose spare bits top up the nibbles of bytes 8 to 11 to make the other four. */
SPECIALIZED void pack_k_factors(struct target to, const uint8_t *stored)
{
    const uint8_t *packed = stored + 4;
    uint8_t *mins = to.block + to.channel;

    put_d(to, 0, stored, 0);
    put_d(to, D_MIN_OFFSET, stored + 2, 0);

    for (size_t i = 0; i < 4; i++) {
        put_scale(to, i, 0, packed[i] & 63);
        put_scale(to, i + 4, 0, (packed[i + 8] & 15) | (packed[i] >> 6) << 4);
        mins[mins_offset(to.type, i)] = packed[i + 4] & 63;
        mins[mins_offset(to.type, i + 4)] = packed[i + 8] >> 4 | (packed[i + 4] >> 6) << 4;
    }
}

/* Stored: the factors, for 5 bits 32 bytes with unit u's fifth bits in bit u, then the nibbles.
 * Each 32 bytes of those hold an even unit in their low halves, and the next in their high. */
SPECIALIZED void pack_with_k_factors(struct target to, const uint8_t *stored)
{
    bool has_fifths = shapes[to.type].bits == 5;
    const uint8_t *nibbles = stored + (has_fifths ? 48 : 16);

    pack_k_factors(to, stored);
    for (size_t unit = 0; unit < K_UNITS; unit++) {
        UNROLLED
        for (size_t group = 0; group < UNIT_GROUPS; group++) {
            uint32_t low = fields(nibbles + unit / 2 * 32 + group * 4, unit % 2 * 4, 15);
            uint32_t high = has_fifths ? fields(stored + 16 + group * 4, unit, 1) : 0;

            put_codes(to, unit, group, low | high << 4);
        }
    }
}

static void pack_q4_k(uint8_t *block, uint32_t channel, const uint8_t *stored)
{
    pack_with_k_factors((struct target){TYPE_Q4_K, block, channel}, stored);
}

static void pack_q5_k(uint8_t *block, uint32_t channel, const uint8_t *stored)
{
    pack_with_k_factors((struct target){TYPE_Q5_K, block, channel}, stored);
}

/* Stored: 128 bytes of nibbles, 64 of top bits, 16 signed scales, then d. Four units share 64 bytes
 * of nibbles: two in the low halves, then two in the high. */
static void pack_q6_k(uint8_t *block, uint32_t channel, const uint8_t *stored)
{
    struct target to = {TYPE_Q6_K, block, channel};

    put_d(to, 0, stored + 208, 0);
    for (size_t unit = 0; unit < K_UNITS; unit++) {
        const uint8_t *nibbles = stored + unit / 4 * 64 + unit % 2 * 32;

        put_scale(to, unit, 0, stored[192 + 2 * unit]);
        put_scale(to, unit, 1, stored[193 + 2 * unit]);

        UNROLLED
        for (size_t group = 0; group < UNIT_GROUPS; group++) {
            uint32_t low = fields(nibbles + group * 4, unit % 4 / 2 * 4, 15);

            put_codes(to, unit, group, low | k_pairs(stored + 128, unit, group) << 4);
        }
    }
}

/* IQ4_NL differs from Q4_0 only in what its codes stand for. */
packer *const packers[N_TYPES] = {
    [TYPE_Q8_0] = pack_q8_0,   [TYPE_Q4_0] = pack_q4_0,   [TYPE_Q5_0] = pack_q5_0,
    [TYPE_Q4_1] = pack_q4_1,   [TYPE_Q5_1] = pack_q5_1,   [TYPE_Q2_K] = pack_q2_k,
    [TYPE_Q3_K] = pack_q3_k,   [TYPE_Q4_K] = pack_q4_k,   [TYPE_Q5_K] = pack_q5_k,
    [TYPE_Q6_K] = pack_q6_k,   [TYPE_IQ4_NL] = pack_q4_0, [TYPE_IQ4_XS] = pack_iq4_xs,
    [TYPE_MXFP4] = pack_mxfp4,
};
