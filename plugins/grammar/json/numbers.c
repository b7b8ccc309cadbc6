#include "grammar/json/numbers.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_DIGITS = 350,  /* of a double, on one side of the point */
    SAFE_DIGITS = 15,  /* so many survive rounding */
    MAX_EXPONENT = 99, /* where there is a bound */
    MAX_DIVISOR = 100000,
    MAX_DECIMALS = 12,
};

#define LARGE 0x1p53 /* from here on, doubles leave out integers */
#define TINY 1e-30   /* it stands for the least number above 0 */

struct decimal {
    bool is_negative;
    bool is_large;
    char whole[MAX_DIGITS];
    char fraction[MAX_DIGITS]; /* with no zeros at its end */
};

static struct decimal decimal_of_integer(json_int_t value, int step)
{
    struct decimal decimal = {.is_negative = value < 0, .is_large = true};
    unsigned long long size = value < 0 ? -(unsigned long long)value - step : value + 0ULL + step;

    snprintf(decimal.whole, sizeof decimal.whole, "%llu", size);
    return decimal;
}

/* With the fewest decimals that read back as the value. */
static struct decimal decimal_of_real(double value)
{
    struct decimal decimal = {.is_negative = value < 0, .is_large = fabs(value) >= LARGE};
    char text[2 * MAX_DIGITS];

    for (int n_decimals = 0; n_decimals < MAX_DIGITS; n_decimals++) {
        snprintf(text, sizeof text, "%.*f", n_decimals, fabs(value));
        if (strtod(text, NULL) == fabs(value))
            break;
    }

    size_t len = strcspn(text, ".");
    memcpy(decimal.whole, text, len);
    if (text[len])
        memcpy(decimal.fraction, text + len + 1, strlen(text + len + 1));
    return decimal;
}

bool number_is_exact(const json_t *number)
{
    return json_is_integer(number) || fabs(json_number_value(number)) < LARGE;
}

/* The number, or with a step of 1 or -1 the nearest one on that side. */
static struct decimal decimal_of(const json_t *number, int step)
{
    double value = json_number_value(number);

    if (json_is_integer(number) && fabs(value) >= LARGE)
        return decimal_of_integer(json_integer_value(number), step);
    if (step != 0)
        value = value == 0 ? step * TINY : nextafter(value, step * HUGE_VAL);
    return decimal_of_real(value);
}

static uint32_t digits(struct exprs *pool, uint32_t min, uint32_t max)
{
    return expr_repeat(pool, expr_range(pool, '0', '9'), min, max);
}

static uint32_t after(struct exprs *pool, uint32_t first, uint32_t last, uint32_t rest)
{
    return expr_concat(pool, expr_range(pool, first, last), rest);
}

static uint32_t optional(struct exprs *pool, uint32_t expr)
{
    return expr_repeat(pool, expr, 0, 1);
}

static uint32_t any_fraction(struct exprs *pool)
{
    return optional(pool, after(pool, '.', '.', digits(pool, 1, UNBOUNDED)));
}

/* Whole parts of up to max digits. */
static uint32_t wholes(struct exprs *pool, uint32_t max)
{
    uint32_t above_zero = after(pool, '1', '9', digits(pool, 0, bound_after(max, 1)));

    return max == 0 ? EXPR_NONE : expr_or(pool, expr_text(pool, "0"), above_zero);
}

static uint32_t with_any_sign(struct exprs *pool, uint32_t sizes)
{
    return expr_concat(pool, optional(pool, expr_text(pool, "-")), sizes);
}

static uint32_t after_e(struct exprs *pool, uint32_t exponent)
{
    static const struct range letters[] = {{'E', 'E'}, {'e', 'e'}};

    return expr_concat(pool, expr_set(pool, letters, COUNT(letters)), exponent);
}

/* Exponents stay below 300, since many readers refuse what overflows. */
static uint32_t any_size(struct exprs *pool)
{
    static const struct range signs[] = {{'+', '+'}, {'-', '-'}};
    uint32_t sign = optional(pool, expr_set(pool, signs, COUNT(signs)));
    uint32_t power =
        expr_concat(pool, optional(pool, expr_range(pool, '0', '2')), digits(pool, 1, 2));
    uint32_t exponent = optional(pool, after_e(pool, expr_concat(pool, sign, power)));
    uint32_t tail = expr_concat(pool, any_fraction(pool), exponent);

    return expr_concat(pool, wholes(pool, UNBOUNDED), tail);
}

uint32_t numbers_any(struct exprs *pool)
{
    return with_any_sign(pool, any_size(pool));
}

uint32_t numbers_whole(struct exprs *pool)
{
    return with_any_sign(pool, wholes(pool, UNBOUNDED));
}

static uint32_t short_decimals(struct exprs *pool)
{
    uint32_t sizes = expr_concat(pool, wholes(pool, UNBOUNDED), any_fraction(pool));

    return with_any_sign(pool,
                         expr_and(pool, sizes, expr_repeat(pool, EXPR_ANY, 0, SAFE_DIGITS + 1)));
}

uint32_t numbers_multiple(struct exprs *pool, uint32_t divisor, uint32_t n_decimals, bool is_one)
{
    uint32_t multiples = expr_multiple(pool, divisor, 0, n_decimals);

    if (!is_one)
        return expr_and(pool, short_decimals(pool), expr_not(pool, multiples));
    return expr_and(pool, expr_or(pool, short_decimals(pool), numbers_whole(pool)), multiples);
}

uint32_t numbers_fractional(struct exprs *pool)
{
    return numbers_multiple(pool, 1, 0, false);
}

/* The numbers from first to last, in one or two digits. */
static uint32_t two_digits(struct exprs *pool, int first, int last)
{
    uint32_t all = EXPR_NONE;

    for (int at = first; at <= last; at += 10 - at % 10) {
        uint32_t tens = expr_range(pool, '0' + at / 10, '0' + at / 10);
        uint32_t ones =
            expr_range(pool, '0' + at % 10, last / 10 > at / 10 ? '9' : '0' + last % 10);

        all = expr_or(pool, all, expr_concat(pool, at < 10 ? optional(pool, tens) : tens, ones));
    }
    return all;
}

/* Texts such as 1.5e-7, with the exponents from first to last. */
static uint32_t scientific(struct exprs *pool, int first, int last)
{
    first = first < -MAX_EXPONENT ? -MAX_EXPONENT : first;
    last = last > MAX_EXPONENT ? MAX_EXPONENT : last;

    uint32_t down = after(pool, '-', '-', two_digits(pool, last < 0 ? -last : 1, -first));
    uint32_t up = two_digits(pool, first > 0 ? first : 0, last);
    uint32_t plus = optional(pool, expr_text(pool, "+"));
    uint32_t exponent = after_e(pool, expr_or(pool, down, expr_concat(pool, plus, up)));

    return after(pool, '1', '9', expr_concat(pool, any_fraction(pool), exponent));
}

static bool is_zero(const struct decimal *decimal)
{
    return decimal->whole[0] == '0' && !decimal->fraction[0];
}

static int exponent_of(const struct decimal *decimal)
{
    if (decimal->whole[0] != '0')
        return (int)strlen(decimal->whole) - 1;
    return is_zero(decimal) ? -MAX_DIGITS : -(int)strspn(decimal->fraction, "0") - 1;
}

/* Both of these go from the last digit to the first: a text either has the bound's digit and goes
 * on as the rest must, or has a digit past it and goes on as it likes. */
static uint32_t sizes_from(struct exprs *pool, const struct decimal *bound)
{
    uint32_t len = strlen(bound->whole);
    uint32_t tail = bound->is_large ? EXPR_EMPTY : any_fraction(pool);
    uint32_t any_digits = digits(pool, 0, UNBOUNDED);
    uint32_t rest = any_digits;

    for (size_t i = strlen(bound->fraction); i-- > 0;) {
        uint32_t digit = (uint8_t)bound->fraction[i];

        rest = after(pool, digit, digit, rest);
        rest = expr_or(pool, rest, after(pool, digit + 1, '9', any_digits));
    }
    rest = bound->fraction[0] ? after(pool, '.', '.', rest) : tail;

    for (uint32_t i = len; i-- > 0;) {
        uint32_t digit = (uint8_t)bound->whole[i];
        uint32_t any_rest = expr_concat(pool, digits(pool, len - 1 - i, len - 1 - i), tail);

        rest = after(pool, digit, digit, rest);
        rest = expr_or(pool, rest, after(pool, digit + 1, '9', any_rest));
    }

    uint32_t longer = after(pool, '1', '9', expr_concat(pool, digits(pool, len, UNBOUNDED), tail));
    rest = expr_or(pool, rest, longer);
    return expr_or(pool, rest, scientific(pool, exponent_of(bound) + 1, MAX_EXPONENT));
}

static uint32_t sizes_up_to(struct exprs *pool, const struct decimal *bound)
{
    uint32_t len = strlen(bound->whole);
    uint32_t tail = bound->is_large ? EXPR_EMPTY : any_fraction(pool);
    uint32_t any_digits = digits(pool, 0, UNBOUNDED);
    uint32_t rest = expr_repeat(pool, expr_text(pool, "0"), 1, UNBOUNDED);

    for (size_t i = strlen(bound->fraction); i-- > 0;) {
        uint32_t digit = (uint8_t)bound->fraction[i];

        rest = after(pool, digit, digit, optional(pool, rest));
        rest = expr_or(pool, rest, after(pool, '0', digit - 1, any_digits));
    }
    rest = bound->is_large ? EXPR_EMPTY : optional(pool, after(pool, '.', '.', rest));

    for (uint32_t i = len; i-- > 0;) {
        uint32_t digit = (uint8_t)bound->whole[i];
        uint32_t any_rest = expr_concat(pool, digits(pool, len - 1 - i, len - 1 - i), tail);

        rest = after(pool, digit, digit, rest);
        rest = expr_or(pool, rest, after(pool, i == 0 && len > 1 ? '1' : '0', digit - 1, any_rest));
    }

    uint32_t shorter = wholes(pool, lesser(len - 1, SAFE_DIGITS));
    rest = expr_or(pool, rest, expr_concat(pool, shorter, any_fraction(pool)));
    if (bound->is_large)
        rest = expr_or(pool, rest, wholes(pool, len - 1));
    return expr_or(pool, rest, scientific(pool, -MAX_EXPONENT, exponent_of(bound) - 1));
}

/* The numbers on one side of a bound: above it for a side of 1, and below for -1. */
static uint32_t beyond(struct exprs *pool, const json_t *number, int side, bool or_equal)
{
    struct decimal bound = decimal_of(number, or_equal && number_is_exact(number) ? 0 : side);
    uint32_t outward = expr_text(pool, side < 0 ? "-" : "");
    uint32_t inward = expr_text(pool, side < 0 ? "" : "-");

    if (bound.whole[0] == 'i') /* infinity */
        return EXPR_NONE;
    if (!is_zero(&bound) && bound.is_negative == (side < 0))
        return expr_concat(pool, outward, sizes_from(pool, &bound));

    uint32_t all = expr_concat(pool, outward, any_size(pool));
    if (is_zero(&bound) && side > 0)
        return all;
    return expr_or(pool, all, expr_concat(pool, inward, sizes_up_to(pool, &bound)));
}

uint32_t numbers_above(struct exprs *pool, const json_t *bound, bool or_equal)
{
    return beyond(pool, bound, 1, or_equal);
}

uint32_t numbers_below(struct exprs *pool, const json_t *bound, bool or_equal)
{
    return beyond(pool, bound, -1, or_equal);
}

uint32_t numbers_equal(struct exprs *pool, const json_t *number)
{
    struct decimal decimal = decimal_of(number, 0);
    uint32_t rest = decimal.is_large ? EXPR_EMPTY : optional(pool, expr_text(pool, ".0"));

    if (decimal.fraction[0])
        rest = after(pool, '.', '.', expr_text(pool, decimal.fraction));

    rest = expr_concat(pool, expr_text(pool, decimal.whole), rest);
    return decimal.is_negative ? after(pool, '-', '-', rest) : rest;
}

bool number_as_divisor(const json_t *number, uint32_t *divisor, uint32_t *n_decimals)
{
    struct decimal decimal = decimal_of(number, 0);
    double scaled = round(json_number_value(number) * pow(10, (double)strlen(decimal.fraction)));

    *n_decimals = strlen(decimal.fraction);
    *divisor = (uint32_t)fmin(scaled, MAX_DIVISOR);
    return scaled <= MAX_DIVISOR && *n_decimals <= MAX_DECIMALS;
}
