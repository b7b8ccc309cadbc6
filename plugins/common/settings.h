/* settings.h: the operator's settings for a plugin. */
#ifndef PLUGINS_SETTINGS_H
#define PLUGINS_SETTINGS_H

#include <tenon/plugin.h>

/* NULL if it is not set. */
const char *setting_text(const struct tenon_host *host, const char *key);

/* Each leaves *value alone if the key is not set. */
int32_t setting_count(const struct tenon_host *host, const char *key, uint32_t least, uint32_t most,
                      uint32_t *value, struct tenon_error *err);
int32_t setting_number(const struct tenon_host *host, const char *key, double least, double most,
                       double *value, struct tenon_error *err);

#endif
