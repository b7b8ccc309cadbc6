/* offer.h: the body of tenon_plugin_entry(), for a plugin whose one feature is its kind's. */
#ifndef PLUGINS_OFFER_H
#define PLUGINS_OFFER_H

#include <tenon/plugin.h>

/* NULL, with a message, if the host does not speak our ABI. `needs` are features of the host,
 * ending in NULL; or NULL. A library makes only one offer, and all of it must last as long as the
 * library. */
const struct tenon_plugin *offer_to(const struct tenon_host *host, const char *name,
                                    enum tenon_plugin_kind kind, const void *table,
                                    const char *const *needs, struct tenon_error *err);

#endif
