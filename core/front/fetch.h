/* fetch.h: a model's name to its assets, off the loop, with the events of that. Loop thread only.
 */
#ifndef FRONT_FETCH_H
#define FRONT_FETCH_H

#include "front/assets.h"

struct fetch;

/* on_done gets either the assets, which last as long as the fetch does, or an error. */
int fetch_start(const struct served_host *host, const struct model_config *config,
                void (*on_done)(void *context, struct assets *assets,
                                const struct tenon_error *err),
                void *context, struct fetch **out, struct tenon_error *err);

/* Cancels it if it is not done. No callback follows. */
void fetch_free(struct fetch *fetch);

#endif
