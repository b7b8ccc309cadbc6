/* lanes_portable.h: eight floats in plain C. This defines what each operation means. */
#ifndef CPU_LANES_PORTABLE_H
#define CPU_LANES_PORTABLE_H

#include "common/half.h"

#include <math.h>
#include <stddef.h>

#define LANES 8
#define N_REGISTERS 16 /* that can each hold the lanes: tiles are sized by it */

/* A vector set forces these, so that a tile's constant sizes turn into registers. */
#define SPECIALIZED static inline
#define UNROLLED

typedef struct {
    float at[LANES];
} lanes;

#define RETURN_LANES(expression)                                                                   \
    lanes result;                                                                                  \
    for (size_t i = 0; i < LANES; i++)                                                             \
        result.at[i] = (expression);                                                               \
    return result

static inline lanes lanes_all(float value)
{
    RETURN_LANES(value);
}

static inline lanes lanes_load(const float *from)
{
    RETURN_LANES(from[i]);
}

/* Reads min(n, 8) floats. The other lanes are 0. */
static inline lanes lanes_load_some(const float *from, size_t n)
{
    RETURN_LANES(i < n ? from[i] : 0);
}

static inline lanes lanes_load_halves(const uint16_t *from)
{
    RETURN_LANES(half_to_float(from[i]));
}

static inline lanes lanes_load_bfloats(const uint16_t *from)
{
    RETURN_LANES(bfloat_to_float(from[i]));
}

static inline lanes lanes_load_bytes(const int8_t *from)
{
    RETURN_LANES(from[i]);
}

static inline void lanes_store(float *to, lanes a)
{
    memcpy(to, a.at, sizeof(a.at));
}

static inline void lanes_store_some(float *to, lanes a, size_t n)
{
    memcpy(to, a.at, (n < LANES ? n : LANES) * sizeof(float));
}

static inline void lanes_store_halves(uint16_t *to, lanes a)
{
    for (size_t i = 0; i < LANES; i++)
        to[i] = half_from_float(a.at[i]);
}

static inline lanes lanes_add(lanes a, lanes b)
{
    RETURN_LANES(a.at[i] + b.at[i]);
}

static inline lanes lanes_subtract(lanes a, lanes b)
{
    RETURN_LANES(a.at[i] - b.at[i]);
}

static inline lanes lanes_multiply(lanes a, lanes b)
{
    RETURN_LANES(a.at[i] * b.at[i]);
}

static inline lanes lanes_divide(lanes a, lanes b)
{
    RETURN_LANES(a.at[i] / b.at[i]);
}

/* a * b + c, rounded once */
static inline lanes lanes_fma(lanes a, lanes b, lanes c)
{
    RETURN_LANES(fmaf(a.at[i], b.at[i], c.at[i]));
}

/* Both give b if either is NaN. */
static inline lanes lanes_min(lanes a, lanes b)
{
    RETURN_LANES(a.at[i] < b.at[i] ? a.at[i] : b.at[i]);
}

static inline lanes lanes_max(lanes a, lanes b)
{
    RETURN_LANES(a.at[i] > b.at[i] ? a.at[i] : b.at[i]);
}

/* a, but 0 where x < limit */
static inline lanes lanes_zero_below(lanes a, lanes x, lanes limit)
{
    RETURN_LANES(x.at[i] < limit.at[i] ? 0 : a.at[i]);
}

/* Moves each lane's low bits up into the exponent. */
static inline lanes lanes_to_exponent(lanes a)
{
    RETURN_LANES(float_from_bits(float_bits(a.at[i]) << 23));
}

/* Lane i takes lane i ^ 1, i ^ 2 or i ^ 4. A set of 16 lanes has lanes_swap_8() too. */
static inline lanes lanes_swap_1(lanes a)
{
    RETURN_LANES(a.at[i ^ 1]);
}

static inline lanes lanes_swap_2(lanes a)
{
    RETURN_LANES(a.at[i ^ 2]);
}

static inline lanes lanes_swap_4(lanes a)
{
    RETURN_LANES(a.at[i ^ 4]);
}

static inline float lanes_first(lanes a)
{
    return a.at[0];
}

#endif
