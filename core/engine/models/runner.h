/* runner.h: from a plugin's run to a batch for the backend, and back. */
#ifndef ENGINE_MODELS_RUNNER_H
#define ENGINE_MODELS_RUNNER_H

#include "engine/models/state.h"

/* The space for a model's batches. NULL when memory runs out. */
struct runner *runner_new(const struct tenon_model *model);
void runner_free(struct runner *runner);

/* Nothing in the run is trusted. The model must be loaded. */
int runner_run(struct tenon_model *model, struct tenon_run *run, struct tenon_error *err);

#endif
