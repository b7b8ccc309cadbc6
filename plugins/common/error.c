#include "error.h"

#include <stdarg.h>
#include <stdio.h>

void plugin_set_error(struct tenon_error *err, int32_t status, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(err->message, sizeof err->message, format, arguments);
    va_end(arguments);
    err->status = status;
}
