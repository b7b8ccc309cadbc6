/* rows.h: kernels along one row. Include a set's lanes first. */
#ifndef CPU_ROWS_H
#define CPU_ROWS_H

#include "common/half.h"
#include "functions.h"
#include "kernels.h"

#include <math.h>

static void row_scale(float *out, const float *x, float factor, size_t n)
{
    for (size_t i = 0; i < n; i += LANES) {
        lanes scaled = lanes_multiply(lanes_load_some(x + i, n - i), lanes_all(factor));

        lanes_store_some(out + i, scaled, n - i);
    }
}

static void row_add(float *out, const float *a, float factor, const float *x, size_t n)
{
    for (size_t i = 0; i < n; i += LANES) {
        lanes sum = lanes_fma(lanes_all(factor), lanes_load_some(x + i, n - i),
                              lanes_load_some(a + i, n - i));

        lanes_store_some(out + i, sum, n - i);
    }
}

/* Column i is summed in chain i % ROW_CHAINS, and the chains do not wait for each other. */
#define ROW_CHAINS 32

/* The sum of x or of its squares. */
SPECIALIZED float row_sum(const float *x, size_t n, bool squares)
{
    lanes sums[ROW_CHAINS / LANES];

    UNROLLED
    for (size_t v = 0; v < COUNT_OF(sums); v++)
        sums[v] = lanes_all(0);

    for (size_t first = 0; first < n; first += ROW_CHAINS) {
        UNROLLED
        for (size_t v = 0; v < COUNT_OF(sums); v++) {
            size_t i = smaller(first + v * LANES, n);
            lanes a = lanes_load_some(x + i, n - i);

            sums[v] = lanes_fma(a, squares ? a : lanes_all(1), sums[v]);
        }
    }
    return lanes_fold(sums, COUNT_OF(sums));
}

static void row_normalize(float *out, const float *x, const struct norm *norm)
{
    const float *weight = norm->weight;
    const float *bias = norm->bias;
    size_t n = norm->width;

    if (norm->kind == TENON_NORM_LAYER) {
        lanes mean = lanes_all(row_sum(x, n, false) / (float)n);

        for (size_t i = 0; i < n; i += LANES)
            lanes_store_some(out + i, lanes_subtract(lanes_load_some(x + i, n - i), mean), n - i);
        x = out;
    }

    float power = row_sum(x, n, true) / (norm->kind == TENON_NORM_L2 ? 1 : (float)n);
    lanes factor = lanes_all(1 / sqrtf(power + norm->epsilon));
    lanes offset = lanes_all(norm->weight_offset);

    for (size_t i = 0; i < n; i += LANES) {
        lanes a = lanes_multiply(lanes_load_some(x + i, n - i), factor);

        if (weight)
            a = lanes_multiply(a, lanes_add(offset, lanes_load_some(weight + i, n - i)));
        if (bias)
            a = lanes_add(a, lanes_load_some(bias + i, n - i));
        lanes_store_some(out + i, a, n - i);
    }
}

static float row_exponentiate(float *out, const float *x, float max, size_t n)
{
    for (size_t i = 0; i < n; i += LANES) {
        lanes below = lanes_subtract(lanes_load_some(x + i, n - i), lanes_all(max));

        lanes_store_some(out + i, lanes_exp(below), n - i);
    }
    return row_sum(out, n, false);
}

SPECIALIZED lanes activation_of(lanes x, enum tenon_activation activation)
{
    lanes negated = lanes_subtract(lanes_all(0), x);

    switch (activation) {
    case TENON_ACT_SILU:
        return lanes_logistic(x, negated);
    case TENON_ACT_GELU_TANH: {
        /* (1 + tanh(u)) / 2 is sigmoid(2u), and u is sqrt(2 / pi) * (x + 0.044715 x^3). */
        lanes slope = lanes_fma(lanes_multiply(x, x), lanes_all(1.59576912F * 0.044715F),
                                lanes_all(1.59576912F));

        return lanes_logistic(x, lanes_multiply(negated, slope));
    }
    case TENON_ACT_SIGMOID:
        return lanes_logistic(lanes_all(1), negated);
    case TENON_ACT_RELU:
        return lanes_max(lanes_all(0), x);
    default:
        return x;
    }
}

static void row_activate(float *out, const float *x, const float *m, size_t n,
                         enum tenon_activation activation)
{
    for (size_t i = 0; i < n; i += LANES) {
        lanes a = activation_of(lanes_load_some(x + i, n - i), activation);

        if (m)
            a = lanes_multiply(a, lanes_load_some(m + i, n - i));
        lanes_store_some(out + i, a, n - i);
    }
}

/* With no partners, they are each column's neighbour. */
SPECIALIZED void turn(float *out, const float *x, const float *partners, const float *cosines,
                      const float *sines, size_t n)
{
    for (size_t i = 0; i < n; i += LANES) {
        lanes a = lanes_load_some(x + i, n - i);
        lanes b = partners ? lanes_load_some(partners + i, n - i) : lanes_swap_1(a);
        lanes across = lanes_multiply(b, lanes_load_some(sines + i, n - i));

        lanes_store_some(out + i, lanes_fma(a, lanes_load_some(cosines + i, n - i), across), n - i);
    }
}

static void row_rotate(float *out, const float *x, const float *cosines, const float *sines,
                       size_t n, enum tenon_rope_pairing pairing)
{
    size_t half = n / 2;

    if (pairing == TENON_ROPE_ADJACENT) {
        turn(out, x, NULL, cosines, sines, n);
        return;
    }

    turn(out, x, x + half, cosines, sines, half);
    turn(out + half, x + half, x, cosines + half, sines + half, half);
}

static void row_to_halves(uint16_t *out, const float *x, size_t n)
{
    for (size_t i = 0; i < n; i += LANES) {
        lanes a = lanes_min(lanes_all(HALF_MAX), lanes_load_some(x + i, n - i));

        lanes_store_halves(out + i, lanes_max(lanes_all(-HALF_MAX), a));
    }
}

#endif
