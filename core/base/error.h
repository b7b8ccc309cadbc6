/* error.h: failures carry a status and a message that says what to fix. Log them once, at the top.
 */
#ifndef BASE_ERROR_H
#define BASE_ERROR_H

#include <tenon/plugin.h>

#define ERROR_INIT                                                                                 \
    {                                                                                              \
        .size = TENON_ERROR_SIZE                                                                   \
    }

/* Statuses beside the ABI's. */
enum {
    ERROR_BAD_SETTING =
        1000,       /* the fault is in the operator's settings, which exits with status 2 */
    ERROR_DEADLINE, /* a request's time ran out */
};

#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

void error_set(struct tenon_error *err, int status, const char *format, ...) PRINTF_LIKE(3);

/* Puts "context: " before the message, and returns the status. */
int error_wrap(struct tenon_error *err, const char *format, ...) PRINTF_LIKE(2);

/* Appends ": " and the text for errno, and picks the status from it. */
void error_set_errno(struct tenon_error *err, const char *format, ...) PRINTF_LIKE(2);

/* Never TENON_OK, in a way that static analysis can see. */
static inline int error_status(const struct tenon_error *err)
{
    return err->status != TENON_OK ? err->status : TENON_EINTERNAL;
}

/* Each fills err and yields the status, for `return fail(...)`. */
#define fail(err, status, ...) (error_set((err), (status), __VA_ARGS__), (int)(status))
#define fail_errno(err, ...) (error_set_errno((err), __VA_ARGS__), error_status(err))
#define fail_memory(err) fail((err), TENON_ENOMEM, "out of memory")

/* For our own invariants, in release builds too. Never for a request, a file or a plugin's answer.
 */
#define ASSERT(condition) ((condition) ? (void)0 : error_abort(#condition, __FILE__, __LINE__))
_Noreturn void error_abort(const char *condition, const char *file, int line);

#endif
