/* common.h: errors and small arithmetic. A backend links nothing of the core, so has its own. */
#ifndef COMMON_COMMON_H
#define COMMON_COMMON_H

#include <tenon/backend.h>

#include <stdbool.h>

_Static_assert(sizeof(size_t) == 8, "the size limits in check.h count on 64 bits");
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "stored types are little-endian");

#define CACHE_LINE_BYTES 64
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

void error_set(struct tenon_error *err, int status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Puts "context: " before the message. */
void error_wrap(struct tenon_error *err, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Each fills err and yields the status, for `return fail(...)`. */
#define fail(err, status, ...) (error_set((err), (status), __VA_ARGS__), (int)(status))
#define fail_memory(err) fail((err), TENON_ENOMEM, "out of memory")

static inline size_t smaller(size_t a, size_t b)
{
    return a < b ? a : b;
}

static inline size_t larger(size_t a, size_t b)
{
    return a > b ? a : b;
}

static inline size_t divide_up(size_t n, size_t unit)
{
    return (n + unit - 1) / unit;
}

static inline size_t round_up(size_t n, size_t unit)
{
    return divide_up(n, unit) * unit;
}

#endif
