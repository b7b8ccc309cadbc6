/* common.h: the drafters' entry point, and what all of them use. */
#ifndef DRAFTERS_COMMON_H
#define DRAFTERS_COMMON_H

#include "common/error.h"
#include "common/settings.h"

#include <tenon/drafter.h>

/* Each drafter defines these. */
extern const char DRAFTER_NAME[];
extern const char *const DRAFTER_NEEDS[]; /* features of the host, ending in NULL */
extern const struct tenon_drafter DRAFTER_TABLE;

#endif
