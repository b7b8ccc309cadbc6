/* The conformance suite at its strictest. Other thread counts and the portable kernels must give
 * the same bits. */
#include "backend/host.h"
#include "unit.h"

#include <tenon/picks.h>

static void choose_variant(uint32_t variant)
{
    static const char *const threads[] = {"2", "3", "3", "1"};

    host_set("threads", threads[variant]);
    setenv("TENON_CPU_KERNELS", variant == 1 ? "portable" : "", 1);
}

TEST(it_passes_with_the_rounding_of_float32)
{
    struct tenon_error err = {.size = TENON_ERROR_SIZE};
    struct conformance options = {
        .plugin = host_enter(host_built(HOST_CPU), 1, 1, &err),
        .is_thorough = true,
        .rounding = 1e-7,
        .choose_variant = choose_variant,
    };

    assert_int_equal(host_run_suite(options, TENON_PICKS_ID), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(it_passes_with_the_rounding_of_float32)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
