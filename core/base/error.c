#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The arguments may point into err->message, so the text is built beside it. */
static void set_message(struct tenon_error *err, const char *format, va_list args,
                        const char *cause)
{
    char text[sizeof err->message];
    int len = vsnprintf(text, sizeof text, format, args);

    if (cause[0] && len >= 0 && (size_t)len < sizeof text)
        snprintf(text + len, sizeof text - (size_t)len, ": %s", cause);
    memcpy(err->message, text, strlen(text) + 1);
}

void error_set(struct tenon_error *err, int status, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    set_message(err, format, args, "");
    va_end(args);
    err->status = status;
}

int error_wrap(struct tenon_error *err, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    set_message(err, format, args, err->message);
    va_end(args);
    return error_status(err);
}

void error_set_errno(struct tenon_error *err, const char *format, ...)
{
    int code = errno;
    char text[128];
    va_list args;

    va_start(args, format);
    set_message(err, format, args, strerror_r(code, text, sizeof text));
    va_end(args);

    if (code == ENOENT)
        err->status = TENON_ENOTFOUND;
    else
        err->status = code == ENOMEM ? TENON_ENOMEM : TENON_EIO;
}

void error_abort(const char *condition, const char *file, int line)
{
    fprintf(stderr, "tenon: %s:%d: internal error: expected %s\n", file, line, condition);
    abort();
}
