/* stand.h: a target that is not served, so that a plugin's models can be tried on the CPU backend.
 */
#ifndef ENGINE_MODELS_STAND_H
#define ENGINE_MODELS_STAND_H

#include "engine/models/models.h"

/* It points into itself, so it must not move. A zeroed one can be cleared. */
struct stand {
    struct backend backend;
    struct tenon_limits limits;
    uint32_t n_pages;
    struct models_target target;
    struct models *models;
};

/* Reads no weights. It borrows the path and the vocabulary. Clear it either way. */
int stand_init(struct stand *stand, const char *path, const struct tenon_vocabulary *vocabulary,
               struct tenon_error *err);
void stand_clear(struct stand *stand);

/* Before a plugin's open(), with any earlier one closed; and after it. */
int stand_renew(struct stand *stand, struct tenon_error *err);
int stand_load(struct stand *stand, struct tenon_error *err);

#endif
