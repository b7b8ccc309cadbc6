/* functions.h: reductions, exp and its relatives. Include a set's lanes first. */
#ifndef CPU_FUNCTIONS_H
#define CPU_FUNCTIONS_H

/* exp is exactly 0 below this, which keeps its products with F16 values clear of subnormals. */
#define EXP_FLOOR (-64.0F)
#define EXP_CEILING 88.0F

SPECIALIZED float lanes_sum(lanes a)
{
#if LANES == 16
    a = lanes_add(a, lanes_swap_8(a));
#endif
    a = lanes_add(a, lanes_swap_4(a));
    a = lanes_add(a, lanes_swap_2(a));
    return lanes_first(lanes_add(a, lanes_swap_1(a)));
}

/* Sums by folding the back half onto the front, again and again, which is one order for any number
 * of lanes. n_vectors is a power of 2. */
SPECIALIZED float lanes_fold(lanes *vectors, size_t n_vectors)
{
    UNROLLED
    for (size_t n = n_vectors / 2; n > 0; n /= 2) {
        UNROLLED
        for (size_t i = 0; i < n; i++)
            vectors[i] = lanes_add(vectors[i], vectors[i + n]);
    }
    return lanes_sum(vectors[0]);
}

SPECIALIZED float lanes_largest(lanes a)
{
#if LANES == 16
    a = lanes_max(a, lanes_swap_8(a));
#endif
    a = lanes_max(a, lanes_swap_4(a));
    a = lanes_max(a, lanes_swap_2(a));
    return lanes_first(lanes_max(a, lanes_swap_1(a)));
}

/* For x up to EXP_CEILING: 2^n * exp(r), where n is the integer nearest to x / ln 2. */
SPECIALIZED lanes lanes_exp(lanes x)
{
    /* Adding this rounds to an integer, and leaves 2^n's biased exponent in the low bits. */
    lanes rounder = lanes_all(0x1.8p23F + 127);
    lanes shifted = lanes_fma(x, lanes_all(1.44269504F), rounder);
    lanes n = lanes_subtract(shifted, rounder);

    lanes r = lanes_fma(n, lanes_all(-0x1.62e4p-1F), x);
    r = lanes_fma(n, lanes_all(-0x1.7f7d1cp-20F), r);

    lanes series = lanes_fma(r, lanes_all(1.0F / 720), lanes_all(1.0F / 120));
    series = lanes_fma(r, series, lanes_all(1.0F / 24));
    series = lanes_fma(r, series, lanes_all(1.0F / 6));
    series = lanes_fma(r, series, lanes_all(0.5F));
    series = lanes_fma(r, series, lanes_all(1));
    series = lanes_fma(r, series, lanes_all(1));

    lanes result = lanes_multiply(series, lanes_to_exponent(shifted));
    return lanes_zero_below(result, x, lanes_all(EXP_FLOOR));
}

/* a / (1 + exp(x)) */
SPECIALIZED lanes lanes_logistic(lanes a, lanes x)
{
    lanes power = lanes_exp(lanes_min(lanes_all(EXP_CEILING), x));

    return lanes_divide(a, lanes_add(lanes_all(1), power));
}

SPECIALIZED lanes lanes_tanh(lanes x)
{
    return lanes_subtract(lanes_all(1), lanes_logistic(lanes_all(2), lanes_add(x, x)));
}

/* log(1 + x) for x from 0 to 1, as the series of 2 atanh(z), where z = x / (2 + x). */
SPECIALIZED lanes lanes_log1p(lanes x)
{
    lanes z = lanes_divide(x, lanes_add(lanes_all(2), x));
    lanes square = lanes_multiply(z, z);

    lanes series = lanes_fma(square, lanes_all(2.0F / 13), lanes_all(2.0F / 11));
    series = lanes_fma(square, series, lanes_all(2.0F / 9));
    series = lanes_fma(square, series, lanes_all(2.0F / 7));
    series = lanes_fma(square, series, lanes_all(2.0F / 5));
    series = lanes_fma(square, series, lanes_all(2.0F / 3));
    return lanes_multiply(z, lanes_fma(square, series, lanes_all(2)));
}

/* log(1 + exp(x)), as max(x, 0) + log(1 + exp(-|x|)) so that nothing overflows. */
SPECIALIZED lanes lanes_softplus(lanes x)
{
    lanes power = lanes_exp(lanes_min(lanes_subtract(lanes_all(0), x), x));

    return lanes_add(lanes_max(lanes_all(0), x), lanes_log1p(power));
}

#endif
