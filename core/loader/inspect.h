/* inspect.h: what can be told of a library without running any of it. */
#ifndef LOADER_INSPECT_H
#define LOADER_INSPECT_H

#include "base/error.h"

/* Returns NULL if dlopen may be given the file. Otherwise returns a reason code, and fills err. */
const char *inspect_library(const char *path, struct tenon_error *err);

#endif
