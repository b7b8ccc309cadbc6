/* models.h: the host's side of tenon/models.h, the models that plugins open beside the target.
 *
 * A process has one set at a time, since it has one target. Main thread only.
 */
#ifndef ENGINE_MODELS_MODELS_H
#define ENGINE_MODELS_MODELS_H

#include "config/config.h"
#include "loader/backend.h"
#include "model/model.h"

#include <tenon/strategy.h>

struct models;

/* All of it is borrowed, and must outlive the set. */
struct models_target {
    const struct backend *backend;
    struct model *model;
    const char *path;
    const struct tenon_vocabulary *vocabulary;
    const struct tenon_limits *limits; /* read again by models_load(), when n_pages is known */
    enum quantize quantize;
};

/* What the open models will take of the device's memory. */
struct models_plan {
    uint64_t fixed_bytes;
    uint64_t page_bytes; /* for each page of the target's pool */
};

/* Makes the feature known to plugins. Call it once, at the start of every process. */
void models_offer(void);

/* From now on plugins may open models, */
int models_new(const struct models_target *target, struct models **out, struct tenon_error *err);

/* and from now on they may not. Nothing so far has read any weights. */
struct models_plan models_plan(struct models *models);

int models_load(struct models *models, struct tenon_error *err);

/* After the plugins have been closed, and before the backend is. */
void models_free(struct models *models);

/* What a model's floating-point matrices become on this backend. TENON_TYPE_F32 leaves them. */
enum tenon_type models_choose_type(const struct backend *backend, bool is_gguf,
                                   enum quantize quantize);

#endif
