/* Four lanes of the compiler's own vectors: every target has them, and lanes never meet in a sum.
 */
#include "sched/row.h"

#include "base/error.h"

#include <math.h>
#include <string.h>

enum { LANES = 4, BLOCK = 4 * LANES };

typedef float floats __attribute__((vector_size(LANES * sizeof(float))));
typedef int32_t ints __attribute__((vector_size(LANES * sizeof(int32_t))));

static floats splat(float value)
{
    return (floats){value, value, value, value};
}

static floats load(const float *values)
{
    floats vector;

    memcpy(&vector, values, sizeof vector);
    return vector;
}

static floats choose(ints mask, floats yes, floats no)
{
    return (floats)((mask & (ints)yes) | (~mask & (ints)no));
}

static floats larger(floats a, floats b)
{
    return choose(a > b, a, b);
}

static bool any(ints mask)
{
    return (mask[0] | mask[1] | mask[2] | mask[3]) != 0;
}

bool row_max(const float *logits, uint32_t n, float *max)
{
    floats best = splat(-INFINITY);
    ints usable = best < INFINITY; /* a NaN fails this comparison too */
    uint32_t i = 0;

    for (; i + BLOCK <= n; i += BLOCK) {
        const float *at = logits + i;
        floats a = load(at);
        floats b = load(at + LANES);
        floats c = load(at + 2 * LANES);
        floats d = load(at + 3 * LANES);

        usable &= (a < INFINITY) & (b < INFINITY) & (c < INFINITY) & (d < INFINITY);
        best = larger(best, larger(larger(a, b), larger(c, d)));
    }
    for (; i < n; i++) {
        usable &= splat(logits[i]) < INFINITY;
        best = larger(best, splat(logits[i]));
    }

    *max = fmaxf(fmaxf(best[0], best[1]), fmaxf(best[2], best[3]));
    return !any(~usable) && isfinite(*max);
}

uint32_t row_find(const float *logits, uint32_t n, float value)
{
    uint32_t i = 0;

    for (; i + BLOCK <= n; i += BLOCK) {
        const float *at = logits + i;

        if (any((load(at) == value) | (load(at + LANES) == value) |
                (load(at + 2 * LANES) == value) | (load(at + 3 * LANES) == value)))
            break;
    }
    while (i < n && logits[i] != value)
        i++;

    ASSERT(i < n);
    return i;
}

/* For x <= 0, as 2^k * exp(r) with |r| <= ln(2) / 2, and exp(r) from its Taylor series. */
static floats exp_negative(floats x)
{
    const float lowest = -80;        /* keeps the result a normal number */
    const float rounder = 0x1.8p23F; /* adding it leaves an integer in the low bits */
    const float ln2_high = 0x1.63p-1F;
    const float ln2_low = -2.12194440e-4F;
    ints in_range = x > lowest;

    x = choose(in_range, x, splat(0));
    floats shifted = x * 1.44269504F + rounder;
    floats k = shifted - rounder;
    floats r = x - k * ln2_high - k * ln2_low;

    floats series = r * (1.0F / 720) + 1.0F / 120;
    series = series * r + 1.0F / 24;
    series = series * r + 1.0F / 6;
    series = series * r + 0.5F;
    series = series * r + 1;
    series = series * r + 1;

    floats power = (floats)(((ints)shifted - (ints)splat(rounder) + 127) << 23);
    return choose(in_range, series * power, splat(0));
}

void row_exp(const float *logits, uint32_t n, float max, float scale, float *out)
{
    uint32_t i = 0;

    for (; i + LANES <= n; i += LANES) {
        floats result = exp_negative((load(logits + i) - max) * scale);

        memcpy(out + i, &result, sizeof result);
    }
    for (; i < n; i++)
        out[i] = exp_negative((splat(logits[i]) - max) * scale)[0];
}
