/* host.h: Tenon's side of the ABI, as one plugin sees it. */
#ifndef LOADER_HOST_H
#define LOADER_HOST_H

#include "config/config.h"

struct host {
    struct tenon_host abi; /* first, so that a plugin's pointer leads back here */
    const char *plugin_name;
    const struct setting *settings;
};

/* Borrows the name and the settings, which may be NULL. */
void host_init(struct host *host, const char *plugin_name, const struct setting *settings);

#endif
