/* stored.c: random tensors of each stored type, and the weights that their bytes stand for. */
#include "sketch.h"

#include <math.h>
#include <string.h>

static float read_half(const uint8_t *bytes)
{
    int exponent = bytes[1] >> 2 & 31;
    int steps = (bytes[1] & 3) << 8 | bytes[0];
    float magnitude = exponent ? ldexpf(1024 + steps, exponent - 25) : ldexpf(steps, -24);

    return bytes[1] >> 7 ? -magnitude : magnitude;
}

/* Stores an F16 that is near the value. */
static void write_half(uint8_t *to, double value)
{
    int exponent = fabs(value) < 0x1p-14 ? -14 : ilogb(value);
    int steps = (int)ldexp(fabs(value), 10 - exponent);
    uint16_t bits = (value < 0 ? 0x8000 : 0) + ((exponent + 14) << 10) + steps;

    memcpy(to, &bits, sizeof(bits));
}

static float decode_f32(const uint8_t *block, uint32_t i)
{
    float value;

    memcpy(&value, block + 4 * i, sizeof(value));
    return value;
}

static float decode_f16(const uint8_t *block, uint32_t i)
{
    return read_half(block + 2 * i);
}

static float decode_bf16(const uint8_t *block, uint32_t i)
{
    return decode_f32((uint8_t[]){0, 0, block[2 * i], block[2 * i + 1]}, 0);
}

static int bit(const uint8_t *bytes, uint32_t i)
{
    return bytes[i / 8] >> i % 8 & 1;
}

/* Of a run of 2n codes: the first n are in the low halves of n bytes, and the rest in the high. */
static int nibble(const uint8_t *bytes, uint32_t n, uint32_t i)
{
    bytes += i / (2 * n) * n;
    return i % (2 * n) < n ? bytes[i % n] & 15 : bytes[i % n] >> 4;
}

/* Likewise for a run of 4n codes of two bits. */
static int bit_pair(const uint8_t *bytes, uint32_t n, uint32_t i)
{
    return bytes[i / (4 * n) * n + i % n] >> i / n % 4 * 2 & 3;
}

static float decode_q8_0(const uint8_t *block, uint32_t i)
{
    return read_half(block) * (int8_t)block[2 + i];
}

static float decode_q4_0(const uint8_t *block, uint32_t i)
{
    return read_half(block) * (nibble(block + 2, 16, i) - 8);
}

static float decode_q5_0(const uint8_t *block, uint32_t i)
{
    return read_half(block) * (nibble(block + 6, 16, i) + 16 * bit(block + 2, i) - 16);
}

static float scale_and_shift(const uint8_t *block, uint32_t i, int code)
{
    const uint8_t *packed = block + 4 + i / 32 % 4;
    int scale = i < 128 ? packed[0] % 64 : packed[0] / 64 * 16 + packed[8] % 16;
    int min = i < 128 ? packed[4] % 64 : packed[4] / 64 * 16 + packed[8] / 16;

    return read_half(block) * scale * code - read_half(block + 2) * min;
}

static float decode_q4_k(const uint8_t *block, uint32_t i)
{
    return scale_and_shift(block, i, nibble(block + 16, 32, i));
}

static float decode_q5_k(const uint8_t *block, uint32_t i)
{
    return scale_and_shift(block, i,
                           nibble(block + 48, 32, i) + 16 * bit(block + 16 + i % 32, i / 32));
}

static float decode_q6_k(const uint8_t *block, uint32_t i)
{
    return read_half(block + 208) * (int8_t)block[192 + i / 16] *
           (nibble(block, 64, i) + 16 * bit_pair(block + 128, 32, i) - 32);
}

static float decode_q4_1(const uint8_t *block, uint32_t i)
{
    return read_half(block) * nibble(block + 4, 16, i) + read_half(block + 2);
}

static float decode_q5_1(const uint8_t *block, uint32_t i)
{
    return read_half(block) * (nibble(block + 8, 16, i) + 16 * bit(block + 4, i)) +
           read_half(block + 2);
}

static float decode_q2_k(const uint8_t *block, uint32_t i)
{
    int factors = block[i / 16];

    return read_half(block + 80) * (factors & 15) * bit_pair(block + 16, 32, i) -
           read_half(block + 82) * (factors >> 4);
}

static float decode_q3_k(const uint8_t *block, uint32_t i)
{
    int scale = nibble(block + 96, 8, i / 16) + 16 * bit_pair(block + 104, 4, i / 16) - 32;

    return read_half(block + 108) * scale *
           (bit_pair(block + 32, 32, i) + 4 * bit(block + i % 32, i / 32) - 4);
}

static float iq4_level(int code)
{
    static const int8_t levels[16] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                      1,    13,   25,  38,  53,  69,  89,  113};

    return levels[code];
}

static float decode_iq4_nl(const uint8_t *block, uint32_t i)
{
    return read_half(block) * iq4_level(nibble(block + 2, 16, i));
}

static float decode_iq4_xs(const uint8_t *block, uint32_t i)
{
    int scale = nibble(block + 4, 1, i / 32) + 16 * bit_pair(block + 2, 1, i / 32) - 32;

    return read_half(block) * scale * iq4_level(nibble(block + 8, 16, i));
}

/* A code is a sign, two bits of exponent and one of fraction. As in GGUF's own readers, a block's
 * exponent of 255 is a number like the others. */
static float decode_mxfp4(const uint8_t *block, uint32_t i)
{
    static const float magnitudes[8] = {0, 0.5F, 1, 1.5F, 2, 3, 4, 6};
    int code = nibble(block + 1, 16, i);

    return ldexpf(code < 8 ? magnitudes[code] : 0 - magnitudes[code - 8], block[0] - 127);
}

const struct sketch_type sketch_types[16] = {
    {"F32", TENON_TYPE_F32, 1, 4, 0, 0, 1, decode_f32},
    {"F16", TENON_TYPE_F16, 1, 2, 0, 0, 1, decode_f16},
    {"BF16", TENON_TYPE_BF16, 1, 2, 0, 0, 1, decode_bf16},
    {"Q8_0", TENON_TYPE_Q8_0, 32, 34, 0, 2, 74, decode_q8_0},
    {"Q4_0", TENON_TYPE_Q4_0, 32, 18, 0, 2, 5, decode_q4_0},
    {"Q5_0", TENON_TYPE_Q5_0, 32, 22, 0, 2, 9, decode_q5_0},
    {"Q4_K", TENON_TYPE_Q4_K, 256, 144, 0, 4, 320, decode_q4_k},
    {"Q5_K", TENON_TYPE_Q5_K, 256, 176, 0, 4, 660, decode_q5_k},
    {"Q6_K", TENON_TYPE_Q6_K, 256, 210, 208, 2, 1400, decode_q6_k},
    {"Q4_1", TENON_TYPE_Q4_1, 32, 20, 0, 4, 9, decode_q4_1},
    {"Q5_1", TENON_TYPE_Q5_1, 32, 24, 0, 4, 18, decode_q5_1},
    {"Q2_K", TENON_TYPE_Q2_K, 256, 84, 80, 4, 19, decode_q2_k},
    {"Q3_K", TENON_TYPE_Q3_K, 256, 110, 108, 2, 43, decode_q3_k},
    {"IQ4_NL", TENON_TYPE_IQ4_NL, 32, 18, 0, 2, 68, decode_iq4_nl},
    {"IQ4_XS", TENON_TYPE_IQ4_XS, 256, 136, 0, 2, 1250, decode_iq4_xs},
    {"MXFP4", TENON_TYPE_MXFP4, 32, 17, 0, 1, 3, decode_mxfp4},
};

void sketch_fill(const struct sketch_type *type, uint8_t *blocks, size_t n_blocks, double magnitude,
                 uint64_t *random)
{
    for (uint8_t *block = blocks; n_blocks-- > 0; block += type->block_bytes) {
        float value = sketch_signed(random) * magnitude;

        if (type->type == TENON_TYPE_F16)
            write_half(block, value);
        else if (type->block_columns == 1)
            memcpy(block, (uint8_t *)&value + 4 - type->block_bytes, type->block_bytes);

        for (size_t i = 0; type->d_bytes && i < type->block_bytes; i++)
            block[i] = sketch_below(random, 256);
        for (size_t i = 0; i < type->d_bytes / 2; i++)
            write_half(block + type->d_offset + 2 * i,
                       sketch_signed(random) * magnitude / type->typical);
        if (type->d_bytes == 1)
            block[type->d_offset] =
                127 + ilogb(magnitude / type->typical) - sketch_below(random, 3);
    }
}

const float *sketch_weights(const struct tenon_tensor *tensor)
{
    struct sketch_tensor *self = (struct sketch_tensor *)tensor;
    const struct sketch_type *type = self->type;
    size_t n = tensor->n_rows * tensor->n_columns;

    if (self->decoded)
        return self->decoded;

    self->decoded = trial_alloc(n, sizeof(float));
    for (size_t i = 0; i < n; i++)
        self->decoded[i] = type->decode(self->bytes + i / type->block_columns * type->block_bytes,
                                        i % type->block_columns);
    return self->decoded;
}
