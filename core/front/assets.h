/* assets.h: what the front reads from a model's files, which is everything but the weights. */
#ifndef FRONT_ASSETS_H
#define FRONT_ASSETS_H

#include "engine/settings.h"
#include "front/served.h"
#include "text/vocabulary.h"

/* A zeroed one can be cleared. It points into itself, so it must not move. */
struct assets {
    struct served_text text;
    struct vocabulary vocabulary;
    struct engine_settings settings;

    struct model *model;
    struct tokenizer *tokenizer;
    struct chat_template *chat_template;
    struct tenon_error chat_error;
};

/* As far as the configuration gives them: the context may be 0. */
struct engine_settings assets_settings(const struct config *config,
                                       const struct model_config *model_config, const char *path);

/* Borrows its arguments. Blocks; any thread. */
int assets_init(struct assets *assets, const struct config *config,
                const struct model_config *model_config, const char *path, struct tenon_error *err);
void assets_clear(struct assets *assets);

#endif
