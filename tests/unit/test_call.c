#include "unit.h"

#include "front/api/call.h"

enum { MIB = 1 << 20 };

TEST(replies_share_a_limit_and_only_one_that_grows_is_refused)
{
    struct call_host host = {0};
    struct call calls[5] = {0};

    for (size_t i = 0; i < 5; i++) {
        calls[i].host = &host;
        call_hold(&calls[i], i < 4 ? 256 * MIB : MIB);
        assert_int_equal(problem_http_status(&calls[i].problem), i < 4 ? 200 : 503);
    }
    assert_non_null(strstr(calls[4].problem.message, "together: the limit is 1024 MiB"));

    call_hold(&calls[0], 256 * MIB);
    assert_int_equal(calls[0].problem.kind, PROBLEM_NONE);

    struct call small = {.host = &host};

    call_hold(&small, 64 << 10);
    assert_int_equal(small.problem.kind, PROBLEM_NONE);
    call_hold(&small, 0);

    for (size_t i = 0; i < 5; i++)
        call_hold(&calls[i], 0);
    assert_int_equal(host.held_bytes, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(replies_share_a_limit_and_only_one_that_grows_is_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
