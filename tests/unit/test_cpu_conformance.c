/* The conformance suite at its strictest. Other thread counts and the portable kernels must give
 * the same bits. */
#include "backend/host.h"
#include "unit.h"
#include "verify/backend/reference.h"

#include <tenon/picks.h>

static void choose_variant(uint32_t variant)
{
    static const char *const threads[] = {"2", "3", "3", "1"};

    host_set("threads", threads[variant]);
    setenv("TENON_CPU_KERNELS", variant == 1 ? "portable" : "", 1);
}

static struct conformance strictest(void)
{
    struct tenon_error err = {.size = TENON_ERROR_SIZE};

    return (struct conformance){
        .plugin = host_enter(host_built(HOST_CPU), 1, 1, &err),
        .host = &test_host,
        .is_thorough = true,
        .rounding = 1e-7,
        .rounds_activations = true,
        .choose_variant = choose_variant,
    };
}

TEST(it_passes_with_the_rounding_of_float32)
{
    assert_int_equal(host_run_suite(strictest(), TENON_PICKS_ID), 0);
}

TEST(a_q8_0_cache_matches_the_reference_at_any_width_and_scale)
{
    static const struct {
        struct tenon_attend op;
        float input_scale;
    } cases[] = {
        {{0, 0, 1, 1, 1, 1, .scale = 1}, 1},
        {{0, 0, 9, 3, 64, 64, .scale = 0.4F}, 1},
        {{0, 0, 2, 1, 128, 128, .scale = 0.4F, .soft_cap = 5}, 1},
        {{0, 0, 7, 1, 96, 20, .scale = 0.4F}, 1},
        {{0, 1, 4, 2, 7, 33, .scale = 1, .window = 37}, 2},
        {{0, 0, 2, 2, 200, 136, .scale = 0.4F}, 1e-3F},
        {{0, 1, 1, 1, 8, 1024, .scale = 1, .window = 1}, 1e12F},
    };
    struct conformance options = strictest();

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct tenon_attend op = cases[i].op;
        struct workload w = {
            .lengths = {530, 1, 18},
            .n_wanted = {21, 1, 18},
            .input_scale = cases[i].input_scale,
            .kv_type = TENON_KV_Q8_0,
        };

        trial_begin(&options);
        struct sketch *s = sketch_new(i);
        operand q = sketch_input(s, op.n_heads * op.key_width, TENON_ROWS_WANTED);
        operand k = sketch_input(s, op.n_kv_heads * op.key_width, TENON_ROWS_ALL);
        operand v = sketch_input(s, op.n_kv_heads * op.value_width, TENON_ROWS_ALL);

        sketch_output(s, sketch_attend(s, q, k, v, op));
        reference_check(s, &w, 1 + i % 2 * 6, 4e-6);
        trial_release();
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_passes_with_the_rounding_of_float32),
        cmocka_unit_test(a_q8_0_cache_matches_the_reference_at_any_width_and_scale),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
