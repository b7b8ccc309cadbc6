/* half.h: 16-bit floats in plain C, with the bits that hardware conversions give. */
#ifndef COMMON_HALF_H
#define COMMON_HALF_H

#include <stdint.h>
#include <string.h>

#define HALF_MAX 65504.0F

static inline float float_from_bits(uint32_t bits)
{
    float value;

    memcpy(&value, &bits, sizeof(value));
    return value;
}

static inline uint32_t float_bits(float value)
{
    uint32_t bits;

    memcpy(&bits, &value, sizeof(bits));
    return bits;
}

static inline float half_to_float(uint16_t half)
{
    uint32_t sign = (uint32_t)(half & 0x8000) << 16;
    uint32_t magnitude = half & 0x7fff;

    if (magnitude >= 0x7c00)
        return float_from_bits(sign | 0x7f800000 | magnitude << 13);
    if (magnitude < 0x400)
        return float_from_bits(sign | float_bits((float)magnitude * 0x1p-24F));
    return float_from_bits(sign | ((magnitude << 13) + ((127 - 15) << 23)));
}

/* Rounds to nearest, ties to even. The value is within HALF_MAX of zero, or NaN. */
static inline uint16_t half_from_float(float value)
{
    uint32_t sign = float_bits(value) >> 16 & 0x8000;
    uint32_t magnitude = float_bits(value) & 0x7fffffff;

    if (magnitude > 0x7f800000)
        return sign | 0x7e00;

    /* A float near 0.5 has the spacing of subnormal halves, so the addition does the rounding. */
    if (magnitude < float_bits(0x1p-14F))
        return sign | (float_bits(float_from_bits(magnitude) + 0.5F) - float_bits(0.5F));

    magnitude += 0xfff + (magnitude >> 13 & 1);
    return sign | (magnitude - ((127 - 15) << 23)) >> 13;
}

static inline float bfloat_to_float(uint16_t bfloat)
{
    return float_from_bits((uint32_t)bfloat << 16);
}

#endif
