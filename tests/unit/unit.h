/* unit.h: cmocka, and checks on our errors. */
#ifndef TESTS_UNIT_H
#define TESTS_UNIT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* cmocka has a fail() of its own, which the core's replaces. */
#pragma push_macro("fail")
#undef fail
#include <cmocka.h>
#pragma pop_macro("fail")

#undef fail_msg
#define fail_msg(...)                                                                              \
    (print_error(__VA_ARGS__), print_error("\n"), _fail(__FILE__, __LINE__), abort())

#define TEST(name) static void name(void **state __attribute__((unused)))

/* Both expect a `struct tenon_error err` in scope. */
#define assert_ok(call) ((call) == TENON_OK ? (void)0 : fail_msg("%s: %s", #call, err.message))
#define assert_fails(call, expected_status, words)                                                 \
    ((call) == (expected_status) && strstr(err.message, (words))                                   \
         ? (void)0                                                                                 \
         : fail_msg("expected \"%s\", got status %d, \"%s\"", (words), err.status, err.message))

#endif
