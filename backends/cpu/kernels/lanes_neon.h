/* lanes_neon.h: the operations of lanes_portable.h on a pair of NEON registers. */
#ifndef CPU_LANES_NEON_H
#define CPU_LANES_NEON_H

#include "specialize.h"

#include <arm_neon.h>
#include <stddef.h>
#include <string.h>

#define LANES 8
#define N_REGISTERS 16

typedef struct {
    float32x4_t low;
    float32x4_t high;
} lanes;

SPECIALIZED lanes lanes_all(float value)
{
    return (lanes){vdupq_n_f32(value), vdupq_n_f32(value)};
}

SPECIALIZED lanes lanes_load(const float *from)
{
    return (lanes){vld1q_f32(from), vld1q_f32(from + 4)};
}

SPECIALIZED lanes lanes_load_some(const float *from, size_t n)
{
    if (__builtin_expect(n >= LANES, 1))
        return lanes_load(from);

    float padded[LANES] = {0};
    return lanes_load(memcpy(padded, from, n * sizeof(float)));
}

SPECIALIZED lanes lanes_load_halves(const uint16_t *from)
{
    float16x8_t halves = vreinterpretq_f16_u16(vld1q_u16(from));

    return (lanes){vcvt_f32_f16(vget_low_f16(halves)), vcvt_high_f32_f16(halves)};
}

SPECIALIZED lanes lanes_load_bfloats(const uint16_t *from)
{
    uint16x8_t words = vld1q_u16(from);

    return (lanes){vreinterpretq_f32_u32(vshll_n_u16(vget_low_u16(words), 16)),
                   vreinterpretq_f32_u32(vshll_high_n_u16(words, 16))};
}

SPECIALIZED lanes lanes_from_words(int16x8_t words)
{
    return (lanes){vcvtq_f32_s32(vmovl_s16(vget_low_s16(words))),
                   vcvtq_f32_s32(vmovl_high_s16(words))};
}

SPECIALIZED lanes lanes_load_bytes(const int8_t *from)
{
    return lanes_from_words(vmovl_s8(vld1_s8(from)));
}

SPECIALIZED void lanes_store(float *to, lanes a)
{
    vst1q_f32(to, a.low);
    vst1q_f32(to + 4, a.high);
}

SPECIALIZED void lanes_store_some(float *to, lanes a, size_t n)
{
    float all[LANES];

    if (__builtin_expect(n >= LANES, 1)) {
        lanes_store(to, a);
        return;
    }

    lanes_store(all, a);
    memcpy(to, all, n * sizeof(float));
}

SPECIALIZED void lanes_store_halves(uint16_t *to, lanes a)
{
    vst1q_u16(to, vreinterpretq_u16_f16(vcvt_high_f16_f32(vcvt_f16_f32(a.low), a.high)));
}

SPECIALIZED lanes lanes_add(lanes a, lanes b)
{
    return (lanes){vaddq_f32(a.low, b.low), vaddq_f32(a.high, b.high)};
}

SPECIALIZED lanes lanes_subtract(lanes a, lanes b)
{
    return (lanes){vsubq_f32(a.low, b.low), vsubq_f32(a.high, b.high)};
}

SPECIALIZED lanes lanes_multiply(lanes a, lanes b)
{
    return (lanes){vmulq_f32(a.low, b.low), vmulq_f32(a.high, b.high)};
}

SPECIALIZED lanes lanes_divide(lanes a, lanes b)
{
    return (lanes){vdivq_f32(a.low, b.low), vdivq_f32(a.high, b.high)};
}

SPECIALIZED lanes lanes_fma(lanes a, lanes b, lanes c)
{
    return (lanes){vfmaq_f32(c.low, a.low, b.low), vfmaq_f32(c.high, a.high, b.high)};
}

/* NEON's own minimum and maximum treat NaN in other ways. */
SPECIALIZED lanes lanes_min(lanes a, lanes b)
{
    return (lanes){vbslq_f32(vcltq_f32(a.low, b.low), a.low, b.low),
                   vbslq_f32(vcltq_f32(a.high, b.high), a.high, b.high)};
}

SPECIALIZED lanes lanes_max(lanes a, lanes b)
{
    return (lanes){vbslq_f32(vcgtq_f32(a.low, b.low), a.low, b.low),
                   vbslq_f32(vcgtq_f32(a.high, b.high), a.high, b.high)};
}

SPECIALIZED lanes lanes_zero_below(lanes a, lanes x, lanes limit)
{
    return (lanes){vbslq_f32(vcltq_f32(x.low, limit.low), vdupq_n_f32(0), a.low),
                   vbslq_f32(vcltq_f32(x.high, limit.high), vdupq_n_f32(0), a.high)};
}

SPECIALIZED lanes lanes_to_exponent(lanes a)
{
    return (lanes){vreinterpretq_f32_u32(vshlq_n_u32(vreinterpretq_u32_f32(a.low), 23)),
                   vreinterpretq_f32_u32(vshlq_n_u32(vreinterpretq_u32_f32(a.high), 23))};
}

SPECIALIZED lanes lanes_swap_1(lanes a)
{
    return (lanes){vrev64q_f32(a.low), vrev64q_f32(a.high)};
}

SPECIALIZED lanes lanes_swap_2(lanes a)
{
    return (lanes){vextq_f32(a.low, a.low, 2), vextq_f32(a.high, a.high, 2)};
}

SPECIALIZED lanes lanes_swap_4(lanes a)
{
    return (lanes){a.high, a.low};
}

SPECIALIZED float lanes_first(lanes a)
{
    return vgetq_lane_f32(a.low, 0);
}

#endif
