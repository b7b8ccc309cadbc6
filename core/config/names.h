/* names.h: what requests call the models. */
#ifndef CONFIG_NAMES_H
#define CONFIG_NAMES_H

#include "config/config.h"

/* Names each model that has no name, and fails if models, aliases or adapters share one. */
int names_complete(struct config *config, struct tenon_error *err);

#endif
