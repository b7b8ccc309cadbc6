/* second.h: the life of one second model: opened and measured, then loaded, then freed. */
#ifndef ENGINE_MODELS_SECOND_H
#define ENGINE_MODELS_SECOND_H

#include "engine/models/state.h"

/* Adds it to the set. Nothing in the spec is trusted, and no weights are read. */
int second_open(struct models *set, const struct tenon_model_spec *given, struct tenon_model **out,
                struct tenon_error *err);

int second_load(struct tenon_model *model, struct tenon_error *err);

/* Takes it out of its set, and frees any tracks that are left. */
void second_free(struct tenon_model *model);

#endif
