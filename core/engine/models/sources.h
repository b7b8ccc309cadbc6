/* sources.h: the files that second models and their tensors come from. No weights are read here. */
#ifndef ENGINE_MODELS_SOURCES_H
#define ENGINE_MODELS_SOURCES_H

#include "engine/models/state.h"

/* Refuses a model whose tokens stand for other text than the target's. With a `head`, it is
 * opened for its draft head of that kind. */
int sources_open_model(const struct models *set, const char *source, const struct head_kind *head,
                       struct model **out, struct tenon_error *err);

/* Makes the set's lent program, unless it has one. */
int sources_lend_target(struct models *set, struct tenon_error *err);

/* A NULL source is the target's. The tensor lives until sources_close_tensors(). */
int sources_find_tensor(struct models *set, const char *source, const char *name,
                        const struct tenon_tensor **out, struct tenon_error *err);
void sources_close_tensors(struct models *set);

#endif
