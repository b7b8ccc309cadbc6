/* The loops have a fixed length and no branches, so that compilers vectorize them at -O2. */
#include "model/convert.h"

#include <math.h>
#include <string.h>

#define HALF_MAX 65504.0f

static float float_from_bits(uint32_t bits)
{
    float value;

    memcpy(&value, &bits, sizeof value);
    return value;
}

static uint32_t float_bits(float value)
{
    uint32_t bits;

    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float half_to_float(uint16_t half)
{
    int32_t magnitude = half & 0x7fff;
    uint32_t is_subnormal = -(uint32_t)(magnitude < 0x400);
    uint32_t is_not_finite = -(uint32_t)(magnitude >= 0x7c00);

    uint32_t normal = (((uint32_t)magnitude << 13) + (112u << 23)) | (is_not_finite & 0x7f800000);
    uint32_t subnormal = float_bits((float)magnitude * 0x1p-24f);
    uint32_t sign = (uint32_t)(half & 0x8000) << 16;

    return float_from_bits(sign | (subnormal & is_subnormal) | (normal & ~is_subnormal));
}

/* Rounds to nearest, ties to even. The value must be within HALF_MAX. */
static uint16_t float_to_half(float value)
{
    uint32_t sign = (float_bits(value) >> 16) & 0x8000;
    uint32_t bits = float_bits(fabsf(value));

    /* Beside 0.5, a float's last bit is worth a subnormal half's, so the addition rounds for us. */
    if (fabsf(value) < 0x1p-14f)
        return (uint16_t)(sign | (float_bits(fabsf(value) + 0.5f) - float_bits(0.5f)));

    bits += 0xfff + ((bits >> 13) & 1);
    return (uint16_t)(sign | ((bits - (112u << 23)) >> 13));
}

static void widen_block(uint32_t type, const void *in, float *restrict x)
{
    uint16_t narrow[CONVERT_BLOCK];

    if (type == TENON_TYPE_F32) {
        memcpy(x, in, CONVERT_BLOCK * sizeof *x);
        return;
    }

    memcpy(narrow, in, sizeof narrow);
    if (type == TENON_TYPE_BF16) {
        for (int i = 0; i < CONVERT_BLOCK; i++)
            x[i] = float_from_bits((uint32_t)narrow[i] << 16);
    } else {
        for (int i = 0; i < CONVERT_BLOCK; i++)
            x[i] = half_to_float(narrow[i]);
    }
}

/* Magnitudes order as their bits do, with NaN above all. */
static float largest_magnitude(const float *x)
{
    int32_t bits[CONVERT_BLOCK];
    int32_t largest = 0;

    memcpy(bits, x, sizeof bits);
    for (int i = 0; i < CONVERT_BLOCK; i++) {
        int32_t magnitude = bits[i] & INT32_MAX;

        largest = magnitude > largest ? magnitude : largest;
    }
    return float_from_bits((uint32_t)largest);
}

/* Writes the scale, and returns what the block's values must be multiplied by. */
static float store_scale(float scale, uint8_t *out)
{
    uint16_t half = float_to_half(scale);

    memcpy(out, &half, sizeof half);
    return fabsf(scale) > 0x1p-128f ? 1 / scale : 0;
}

static bool quantize_q8_0(const float *restrict x, uint8_t *restrict out)
{
    float scale = largest_magnitude(x) / 127;

    if (!(scale <= HALF_MAX))
        return false;

    /* Adding the float just below one half, then truncating, rounds ties away from zero. */
    float inverse = store_scale(scale, out);
    for (int i = 0; i < CONVERT_BLOCK; i++) {
        float level = x[i] * inverse;

        out[2 + i] = (uint8_t)(int32_t)(level + copysignf(0x1.fffffep-2f, level));
    }
    return true;
}

static bool quantize_q4_0(const float *restrict x, uint8_t *restrict out)
{
    float largest = largest_magnitude(x);
    uint8_t levels[CONVERT_BLOCK];
    int extreme = 0;

    if (!(largest / 8 <= HALF_MAX))
        return false;

    /* The first value of that magnitude becomes -8, the end that has no opposite. */
    while (extreme < CONVERT_BLOCK - 1 && fabsf(x[extreme]) != largest)
        extreme++;

    float inverse = store_scale(x[extreme] / -8, out);
    for (int i = 0; i < CONVERT_BLOCK; i++) {
        uint8_t level = (uint8_t)(int32_t)(x[i] * inverse + 8.5f);

        levels[i] = level < 15 ? level : 15;
    }

    for (int i = 0; i < CONVERT_BLOCK / 2; i++)
        out[2 + i] = (uint8_t)(levels[i] | levels[i + CONVERT_BLOCK / 2] << 4);
    return true;
}

static void widen(const struct stored_type *from, const uint8_t *in, uint8_t *out, size_t count)
{
    for (size_t at = 0; at < count; at += CONVERT_BLOCK) {
        size_t n = count - at < CONVERT_BLOCK ? count - at : CONVERT_BLOCK;
        uint8_t padded[CONVERT_BLOCK * sizeof(float)] = {0};
        float x[CONVERT_BLOCK];

        memcpy(padded, in + at * from->block_bytes, n * from->block_bytes);
        widen_block(from->id, padded, x);
        memcpy(out + at * sizeof *x, x, n * sizeof *x);
    }
}

bool convert(const struct stored_type *from, const void *in, const struct stored_type *to,
             void *out, size_t count)
{
    ASSERT(from->supported && from->block_width == 1);
    if (to->id == TENON_TYPE_F32) {
        widen(from, in, out, count);
        return true;
    }

    ASSERT(to->id == TENON_TYPE_Q8_0 || to->id == TENON_TYPE_Q4_0);
    ASSERT(count % CONVERT_BLOCK == 0);
    for (size_t i = 0; i < count / CONVERT_BLOCK; i++) {
        uint8_t *block = (uint8_t *)out + i * to->block_bytes;
        float x[CONVERT_BLOCK];

        widen_block(from->id, (const uint8_t *)in + i * CONVERT_BLOCK * from->block_bytes, x);
        if (!(to->id == TENON_TYPE_Q8_0 ? quantize_q8_0(x, block) : quantize_q4_0(x, block)))
            return false;
    }
    return true;
}
