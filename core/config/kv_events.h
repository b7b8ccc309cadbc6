/* kv_events.h: the addresses at which a model's KV events are published. */
#ifndef CONFIG_KV_EVENTS_H
#define CONFIG_KV_EVENTS_H

#include "config/config.h"

/* Once every source has been read. */
int kv_events_check_addresses(const struct config *config, const struct model_config *model,
                              struct tenon_error *err);

bool kv_events_have_same_addresses(const struct model_config *a, const struct model_config *b);

#endif
