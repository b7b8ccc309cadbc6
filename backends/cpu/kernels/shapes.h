/* shapes.h: how each quantized type lies in a panel, as constants to specialize a kernel on.
 *
 * A block has these parts, in this order, each for all 16 channels:
 *
 *     d       an F16, or for SCALE_POWER a byte
 *     d_min   an F16, if the type has a minimum
 *     scales  a byte for each unit, or each half of one, if the type has them
 *     mins    a byte for each unit, for MIN_UNITS
 *     codes   for each unit
 *
 * Codes are in words, which hold 4 adjacent columns of one channel, a byte each. A group is those 4
 * columns of all channels, and a side is channels 0 to 7, or 8 to 15.
 */
#ifndef CPU_SHAPES_H
#define CPU_SHAPES_H

#include "../types.h"
#include "common/stored.h"

/* The portable set has its own. */
#ifndef SPECIALIZED
#include "specialize.h"
#endif

#define SIDE_BYTES (PANEL_CHANNELS / 2 * sizeof(uint32_t))
#define GROUP_BYTES (2 * SIDE_BYTES)

/* weight = scale * (code - zero) - min. Where there are levels, the code first picks a level, and
 * zero is added to that to make it unsigned. */
enum scaling {
    SCALE_PLAIN,  /* d */
    SCALE_POWER,  /* 2^(d - 128) */
    SCALE_UNITS,  /* d * the unit's signed byte */
    SCALE_HALVES, /* d * the half's signed byte, which multiplies the sum while that is an integer
                   */
};

enum minimum {
    MIN_NONE,
    MIN_PLAIN,  /* d_min */
    MIN_UNITS,  /* d_min * the unit's signed byte */
    MIN_HALVES, /* d_min * the high nibble of the half's byte, whose low nibble is the scale */
};

/* A code of 3 bits is read as 8 times itself, which gives it the zero of one of 6. */
#define THREE_BITS_FACTOR 0.125F

static const int8_t iq4_levels[16] = {IQ4_LEVELS};
static const int8_t fp4_levels[16] = {FP4_LEVELS};

static const struct shape {
    size_t block_units;
    int bits;
    int zero;
    enum scaling scaling;
    enum minimum minimum;
    enum type_index family; /* once unpacked, its units are multiplied as this type's are */
    const int8_t *levels;
} shapes[N_TYPES] = {
    [TYPE_Q8_0] = {1, 8, 128, SCALE_PLAIN, MIN_NONE, TYPE_Q8_0, NULL},
    [TYPE_Q4_0] = {1, 4, 8, SCALE_PLAIN, MIN_NONE, TYPE_Q4_0, NULL},
    [TYPE_Q5_0] = {1, 5, 16, SCALE_PLAIN, MIN_NONE, TYPE_Q5_0, NULL},
    [TYPE_Q4_1] = {1, 4, 0, SCALE_PLAIN, MIN_PLAIN, TYPE_Q4_K, NULL},
    [TYPE_Q5_1] = {1, 5, 0, SCALE_PLAIN, MIN_PLAIN, TYPE_Q5_K, NULL},
    [TYPE_Q2_K] = {K_UNITS, 2, 0, SCALE_HALVES, MIN_HALVES, TYPE_Q2_K, NULL},
    [TYPE_Q3_K] = {K_UNITS, 3, 32, SCALE_HALVES, MIN_NONE, TYPE_Q6_K, NULL},
    [TYPE_Q4_K] = {K_UNITS, 4, 0, SCALE_UNITS, MIN_UNITS, TYPE_Q4_K, NULL},
    [TYPE_Q5_K] = {K_UNITS, 5, 0, SCALE_UNITS, MIN_UNITS, TYPE_Q5_K, NULL},
    [TYPE_Q6_K] = {K_UNITS, 6, 32, SCALE_HALVES, MIN_NONE, TYPE_Q6_K, NULL},
    [TYPE_IQ4_NL] = {1, 4, 128, SCALE_PLAIN, MIN_NONE, TYPE_IQ4_NL, iq4_levels},
    [TYPE_IQ4_XS] = {K_UNITS, 4, 128, SCALE_UNITS, MIN_NONE, TYPE_IQ4_NL, iq4_levels},
    [TYPE_MXFP4] = {1, 4, 16, SCALE_POWER, MIN_NONE, TYPE_Q5_0, fp4_levels},
};

#define EACH_FAMILY(X, f)                                                                          \
    X(Q8_0, f) X(Q4_0, f) X(Q5_0, f) X(Q2_K, f) X(Q4_K, f) X(Q5_K, f) X(Q6_K, f) X(IQ4_NL, f)
#define EACH_QUANTIZED(X, f)                                                                       \
    EACH_FAMILY(X, f) X(Q4_1, f) X(Q5_1, f) X(Q3_K, f) X(IQ4_XS, f) X(MXFP4, f)

/* Defines function_for[type](argument), as a copy of function(argument, type) for each of a list.
 */
#define VERSION_BODY(name, function)                                                               \
    static void function##_##name(const void *argument)                                            \
    {                                                                                              \
        function(argument, TYPE_##name);                                                           \
    }
#define VERSION_ROW(name, function) [TYPE_##name] = function##_##name,
#define VERSIONS(EACH, function)                                                                   \
    EACH(VERSION_BODY, function)                                                                   \
    static void (*const function##_for[N_TYPES])(const void *) = {EACH(VERSION_ROW, function)}

/* For the end of a struct kernels. */
#define MULTIPLY_ROW(name, function) .multiply[TYPE_##name] = (function),
#define QUANTIZED_KERNELS(function) EACH_QUANTIZED(MULTIPLY_ROW, function)

SPECIALIZED bool scales_halves(enum type_index type)
{
    return shapes[type].scaling == SCALE_HALVES;
}

/* How many a unit has. */
SPECIALIZED int count_mins(enum type_index type)
{
    return shapes[type].minimum == MIN_HALVES ? 2 : shapes[type].minimum != MIN_NONE;
}

/* Offsets in a block, which starts with d. */

#define D_MIN_OFFSET (PANEL_CHANNELS * sizeof(uint16_t))

SPECIALIZED size_t scales_offset(enum type_index type, size_t unit, size_t half)
{
    size_t d_bytes = shapes[type].scaling == SCALE_POWER ? 1 : count_mins(type) ? 4 : 2;
    size_t n_per_unit = scales_halves(type) ? 2 : shapes[type].scaling == SCALE_UNITS;

    return (d_bytes + unit * n_per_unit + half) * PANEL_CHANNELS;
}

SPECIALIZED size_t mins_offset(enum type_index type, size_t unit)
{
    return scales_offset(type, shapes[type].block_units, 0) +
           (shapes[type].minimum == MIN_UNITS ? unit * PANEL_CHANNELS : 0);
}

SPECIALIZED size_t codes_offset(enum type_index type, size_t unit)
{
    return mins_offset(type, shapes[type].block_units) + unit * shapes[type].bits * GROUP_BYTES;
}

SPECIALIZED size_t block_bytes(enum type_index type)
{
    return codes_offset(type, shapes[type].block_units);
}

/* A unit's share of its block. */
SPECIALIZED size_t unit_bytes(enum type_index type)
{
    return block_bytes(type) / shapes[type].block_units;
}

/* Some bits of a group's codes: n_bits from first_bit of each byte, which belong at to_bit. */
struct field {
    size_t offset; /* in the unit's codes, of [side][channel % 8] */
    int first_bit;
    int n_bits;
    int to_bit;
};

/* A group's codes are two fields, of which the second may have no bits. */
SPECIALIZED struct field low_field(enum type_index type, size_t group)
{
    switch (shapes[type].bits) {
    case 8:
        return (struct field){group * GROUP_BYTES, 0, 8, 0};
    case 2:
        return (struct field){group / 4 * GROUP_BYTES, (int)group % 4 * 2, 2, 0};
    case 3:
        /* Six groups lie whole, two to a byte, and the last two have the bits that are left. */
        return (struct field){group % 3 * GROUP_BYTES, (int)group / 3 * 3, group < 6 ? 3 : 2, 3};
    default:
        return (struct field){group * SIDE_BYTES, 0, 4, 0};
    }
}

SPECIALIZED struct field high_field(enum type_index type, size_t group)
{
    switch (shapes[type].bits) {
    case 3:
        return (struct field){2 * GROUP_BYTES, (int)group, group >= 6, 5};
    case 5:
        return (struct field){4 * GROUP_BYTES, (int)group, 1, 4};
    case 6:
        return (struct field){(4 + group / 4) * GROUP_BYTES, (int)group % 4 * 2, 2, 4};
    default:
        return (struct field){0, 0, 0, 0};
    }
}

/* In a field of nibbles the sides share their words, with side 1 in the high nibbles. */
SPECIALIZED bool is_nibbles(struct field field)
{
    return field.n_bits == 4;
}

SPECIALIZED struct field field_side(struct field field, size_t side)
{
    if (is_nibbles(field))
        field.first_bit = 4 * (int)side;
    else
        field.offset += side * SIDE_BYTES;
    return field;
}

/* Of a byte, once the field is where it belongs. */
SPECIALIZED uint8_t field_mask(struct field field)
{
    return ((1U << field.n_bits) - 1) << field.to_bit;
}

/* One unit of a panel. */
struct place {
    const uint8_t *block;
    size_t unit;
};

SPECIALIZED struct place place_of(enum type_index type, const uint8_t *panel, size_t unit)
{
    size_t n = shapes[type].block_units;

    return (struct place){panel + unit / n * block_bytes(type), unit % n};
}

SPECIALIZED const uint8_t *field_bytes(enum type_index type, struct place at, struct field field)
{
    return at.block + codes_offset(type, at.unit) + field.offset;
}

SPECIALIZED void prefetch_unit(enum type_index type, const uint8_t *from)
{
    UNROLLED
    for (size_t i = 0; i < unit_bytes(type); i += CACHE_LINE_BYTES)
        __builtin_prefetch(from + i);
}

#endif
