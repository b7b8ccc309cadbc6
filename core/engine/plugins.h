/* plugins.h: which strategies an engine runs: the standard ones, and those that are configured. */
#ifndef ENGINE_PLUGINS_H
#define ENGINE_PLUGINS_H

#include "engine/settings.h"
#include "events/events.h"
#include "loader/strategy.h"

/* A zeroed one can be cleared. */
struct plugins {
    struct strategies strategies;
    uint32_t taps[MAX_TAPS]; /* the layers that the drafters want, one after another */
    uint32_t n_taps;
    struct buf missing; /* what the model has to do without, for people, or empty */
};

/* strategies.lexicon must be set. A configured processor that cannot be had is an error, since
 * output would differ without it. Any other is only noted as missing. Borrows the settings. */
int plugins_open(struct plugins *plugins, const struct engine_settings *settings,
                 const struct notice_sink *sink, struct tenon_error *err);
void plugins_clear(struct plugins *plugins);

/* The request fields that they take, each once. Free the list's items. */
int plugins_list_fields(const struct plugins *plugins, struct text_list *fields,
                        struct tenon_error *err);

#endif
