/* error.h: how the standard plugins fail. They link nothing of the core, so have their own. */
#ifndef PLUGINS_ERROR_H
#define PLUGINS_ERROR_H

#include <tenon/plugin.h>

void plugin_set_error(struct tenon_error *err, int32_t status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Each fills err and yields the status, for `return fail(...)`. */
#define fail(err, status, ...) (plugin_set_error((err), (status), __VA_ARGS__), (int32_t)(status))
#define fail_memory(err) fail((err), TENON_ENOMEM, "out of memory")

#endif
