/* resolve.h: a command's MODEL argument. */
#ifndef CLI_RESOLVE_H
#define CLI_RESOLVE_H

#include "base/error.h"

#include <stdbool.h>

/* hub_resolve(), with any download's progress on stderr. The caller frees *path. */
int cli_resolve_model(const char *source, bool refresh, char **path, struct tenon_error *err);

#endif
