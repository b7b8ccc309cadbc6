/* neon.c: the kernels for Arm's NEON with dot products. Nothing here may run before the CPU is
 * checked. */
#include "lanes_neon.h"

#include "floating.h"
#include "neon_quantized.h"

#include <float.h>

SPECIALIZED int16x8_t round_eight(const float *x, float factor)
{
    lanes scaled = lanes_multiply(lanes_load(x), lanes_all(factor));

    return vmovn_high_s32(vmovn_s32(vcvtnq_s32_f32(scaled.low)), vcvtnq_s32_f32(scaled.high));
}

/* As in portable.c, with the integers left in two vectors. */
SPECIALIZED float quantize(int8x16_t q[2], const float *x)
{
    uint32x4_t bits = vdupq_n_u32(0);

    UNROLLED
    for (size_t i = 0; i < UNIT_COLUMNS; i += 4)
        bits = vmaxq_u32(bits, vreinterpretq_u32_f32(vabsq_f32(vld1q_f32(x + i))));

    float largest = float_from_bits(vmaxvq_u32(bits));
    if (!(largest >= SMALLEST_ENCODED && largest <= FLT_MAX)) {
        q[0] = q[1] = vdupq_n_s8(0);
        return largest < SMALLEST_ENCODED ? 0 : NAN;
    }

    float factor = INT8_MAX / largest;
    UNROLLED
    for (size_t half = 0; half < 2; half++)
        q[half] = vmovn_high_s16(vmovn_s16(round_eight(x + 16 * half, factor)),
                                 round_eight(x + 16 * half + LANES, factor));
    return largest / INT8_MAX;
}

static void encode_bytes(void *out, const float *x, size_t n)
{
    struct byte_unit *unit = out;

    for (size_t i = 0; i < n; i += UNIT_COLUMNS, unit++) {
        int8x16_t q[2];
        float scale = quantize(q, x + i);

        vst1q_s8(unit->q, q[0]);
        vst1q_s8(unit->q + 16, q[1]);
        byte_unit_finish(unit, scale, vaddlvq_s8(q[0]), vaddlvq_s8(q[1]));
    }
}

static uint64_t spin_integers(size_t n_rounds)
{
    int32x4_t sums[2 * SPIN_CHAINS] = {0};
    int8x16_t ones = vdupq_n_s8(1);

    for (size_t round = 0; round < n_rounds; round++) {
        UNROLLED
        for (size_t i = 0; i < COUNT_OF(sums); i++)
            __asm__ volatile("sdot %0.4s, %1.16b, %1.16b" : "+w"(sums[i]) : "w"(ones));
    }
    return n_rounds * COUNT_OF(sums) * sizeof(ones) * 2;
}

const struct kernels kernels_neon = {FLOATING_KERNELS, .encode[CODING_BYTES] = encode_bytes,
                                     .spin_integers = spin_integers,
                                     QUANTIZED_KERNELS(neon_multiply_quantized)};
