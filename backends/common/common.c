#include "common.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void error_set(struct tenon_error *err, int status, const char *format, ...)
{
    va_list arguments;

    err->status = status;
    va_start(arguments, format);
    vsnprintf(err->message, sizeof(err->message), format, arguments);
    va_end(arguments);
}

void error_wrap(struct tenon_error *err, const char *format, ...)
{
    char cause[sizeof(err->message)];
    char context[256];
    va_list arguments;

    memcpy(cause, err->message, sizeof(cause));
    va_start(arguments, format);
    vsnprintf(context, sizeof(context), format, arguments);
    va_end(arguments);

    error_set(err, err->status, "%s: %s", context, cause);
}
