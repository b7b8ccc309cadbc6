/* The conformance suite on the GPU backends' own kernels and host code, in the emulator. */
#include "backend/host.h"
#include "unit.h"

static void passes(void **words)
{
    struct tenon_error err = {.size = TENON_ERROR_SIZE};
    struct conformance options = {
        .plugin = host_enter(host_built(HOST_EMULATED), 1, 1, &err),
        .rounding = HOST_GPU_ROUNDING,
    };

    setenv("TENON_EMULATE", *words, 1);
    assert_int_equal(host_run_suite(options, NULL), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        {"it_passes_at_warp_32", passes, .initial_state = ""},
        {"it_passes_at_warp_32_in_reverse", passes, .initial_state = "reverse"},
        {"it_passes_at_warp_64_with_no_work_deferred", passes, .initial_state = "warp64 eager"},
        {"it_passes_at_warp_64_in_reverse_with_no_tensor_cores", passes,
         .initial_state = "warp64 reverse shuffles"},
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
