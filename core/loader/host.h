/* host.h: Tenon's side of the ABI, as one plugin sees it. */
#ifndef LOADER_HOST_H
#define LOADER_HOST_H

#include "config/config.h"

#include <stdatomic.h>

enum { HOST_MAX_SETTINGS = 64 };

struct host {
    struct tenon_host abi; /* first, so that a plugin's pointer leads back here */
    const char *plugin_name;
    const struct setting *settings;
    _Atomic uint64_t asked; /* bit i: the plugin has read settings[i] */
};

/* Borrows the name and the settings, which may be NULL. */
void host_init(struct host *host, const char *plugin_name, const struct setting *settings);

/* The key of a setting that the plugin has not asked for so far, or NULL. Any past the first
 * HOST_MAX_SETTINGS counts as one. */
const char *host_unread_setting(const struct host *host);

/* Offers every plugin a feature that a higher layer implements. Call it before any is loaded. */
void host_offer(const char *id, const void *table);

#endif
