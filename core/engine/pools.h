/* pools.h: how the memory that the weights leave is divided between a model's cache groups. */
#ifndef ENGINE_POOLS_H
#define ENGINE_POOLS_H

#include "engine/setup.h"

/* For a setup that has been measured. Sizes its pools, shortens its context to what they hold, and
 * tells the sink the plan. */
int pools_plan(struct setup *setup, const struct engine_settings *settings,
               const struct notice_sink *sink, struct tenon_error *err);

#endif
