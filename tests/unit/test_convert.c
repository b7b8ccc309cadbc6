/* The edges of converting. tests/e2e/test_quantize.py compares it with the gguf package. */
#include "unit.h"

#include "model/convert.h"

#include <math.h>

static bool quantize(const float *x, enum tenon_type type, uint8_t *block)
{
    return convert(stored_type_by_id(TENON_TYPE_F32), x, stored_type_by_id(type), block,
                   CONVERT_BLOCK);
}

static float widen_half(uint16_t half)
{
    float value = 0;

    convert(stored_type_by_id(TENON_TYPE_F16), &half, stored_type_by_id(TENON_TYPE_F32), &value, 1);
    return value;
}

static uint16_t rounded_scale(float scale)
{
    float x[CONVERT_BLOCK] = {-8 * scale};
    uint8_t block[18];

    assert_true(quantize(x, TENON_TYPE_Q4_0, block));
    return (uint16_t)(block[0] | block[1] << 8);
}

TEST(every_half_widens_to_its_value)
{
    for (uint16_t half = 0; half < 0x7c00; half++) {
        int exponent = half >> 10;
        float fraction = (float)(half & 0x3ff);
        float value = exponent ? ldexpf(1024 + fraction, exponent - 25) : ldexpf(fraction, -24);

        assert_true(widen_half(half) == value);
        assert_true(widen_half(half | 0x8000) == -value);
    }
    assert_true(isinf(widen_half(0x7c00)));
    assert_true(isnan(widen_half(0x7c01)));
}

TEST(scales_round_to_the_nearest_half_and_ties_to_even)
{
    for (uint16_t half = 0; half < 0x7bff; half++) {
        float middle = (widen_half(half) + widen_half(half + 1)) / 2;

        assert_int_equal(rounded_scale(nextafterf(middle, 0)), half);
        assert_int_equal(rounded_scale(middle), half + (half & 1));
        assert_int_equal(rounded_scale(nextafterf(middle, INFINITY)), half + 1);
    }
}

TEST(q8_0_rounds_ties_away_from_zero)
{
    float x[CONVERT_BLOCK] = {127, 0.5f, -0.5f, 2.5f, -126.5f, nextafterf(0.5f, 0)};
    uint8_t block[34];

    assert_true(quantize(x, TENON_TYPE_Q8_0, block));
    assert_memory_equal(block + 2, ((int8_t[]){127, 1, -1, 3, -127, 0}), 6);
}

TEST(a_block_too_small_for_any_scale_becomes_zero)
{
    float x[CONVERT_BLOCK] = {1e-40f, -1e-41f};
    uint8_t block[34];

    assert_true(quantize(x, TENON_TYPE_Q8_0, block));
    assert_memory_equal(block, (uint8_t[34]){0}, sizeof block);
}

TEST(values_that_no_block_can_hold_are_refused)
{
    const float bad[] = {NAN, INFINITY, -1e7f};
    uint8_t block[34];

    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++) {
        float x[CONVERT_BLOCK] = {1, [17] = bad[i]};

        assert_false(quantize(x, TENON_TYPE_Q8_0, block));
        assert_false(quantize(x, TENON_TYPE_Q4_0, block));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_half_widens_to_its_value),
        cmocka_unit_test(scales_round_to_the_nearest_half_and_ties_to_even),
        cmocka_unit_test(q8_0_rounds_ties_away_from_zero),
        cmocka_unit_test(a_block_too_small_for_any_scale_becomes_zero),
        cmocka_unit_test(values_that_no_block_can_hold_are_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
