/* factors.h: reads a unit's scales and mins into lanes, for the channels from `first` on.
 *
 * Include a set's lanes first. The set also defines the two functions that are declared here.
 */
#ifndef CPU_FACTORS_H
#define CPU_FACTORS_H

#include "shapes.h"

/* The low (0) or high (1) nibble of each byte. */
SPECIALIZED lanes load_nibbles(const uint8_t *from, int which);

/* 2^(e - 128) for each byte e. Its bits are (e - 1) << 23, but (e + 1) << 21 for the two that are
 * subnormal: in either case, the greater as a signed integer. */
SPECIALIZED lanes load_powers(const uint8_t *from);

SPECIALIZED lanes load_d(struct place at, size_t offset, size_t first)
{
    return lanes_load_halves((const uint16_t *)(at.block + offset) + first);
}

SPECIALIZED lanes load_multiples(struct place at, size_t offset, size_t first)
{
    return lanes_load_bytes((const int8_t *)at.block + offset + first);
}

SPECIALIZED lanes unpack_scales(enum type_index type, struct place at, size_t first)
{
    if (shapes[type].scaling == SCALE_POWER)
        return load_powers(at.block + first);

    lanes d = load_d(at, 0, first);

    if (shapes[type].scaling == SCALE_UNITS)
        return lanes_multiply(d, load_multiples(at, scales_offset(type, at.unit, 0), first));
    return shapes[type].bits == 3 ? lanes_multiply(d, lanes_all(THREE_BITS_FACTOR)) : d;
}

/* For SCALE_HALVES: the integers that multiply the sum over half of the unit. */
SPECIALIZED lanes unpack_half_scales(enum type_index type, struct place at, int half, size_t first)
{
    size_t offset = scales_offset(type, at.unit, half);

    if (shapes[type].minimum == MIN_HALVES)
        return load_nibbles(at.block + offset + first, 0);
    return load_multiples(at, offset, first);
}

/* `which` is below count_mins(type). */
SPECIALIZED lanes unpack_mins(enum type_index type, struct place at, int which, size_t first)
{
    lanes d_min = load_d(at, D_MIN_OFFSET, first);

    if (shapes[type].minimum == MIN_HALVES)
        return lanes_multiply(
            d_min, load_nibbles(at.block + scales_offset(type, at.unit, which) + first, 1));
    if (shapes[type].minimum == MIN_UNITS)
        return lanes_multiply(d_min, load_multiples(at, mins_offset(type, at.unit), first));
    return d_min;
}

/* What those mins multiply. */
SPECIALIZED float min_multiplier(enum type_index type, const struct byte_unit *x, int which)
{
    return shapes[type].minimum == MIN_HALVES ? x->half_sums[which] : x->sum;
}

#endif
