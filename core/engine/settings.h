/* settings.h: all that an engine is told about its model, beside the vocabulary. */
#ifndef ENGINE_SETTINGS_H
#define ENGINE_SETTINGS_H

#include "config/config.h"

/* The numbers are those of struct model_config, where 0 leaves the choice to the engine. */
struct engine_settings {
    const char *path; /* of the model's file or folder */
    const char *backend;
    struct text_list plugin_path;
    enum quantize quantize;
    uint32_t threads;
    uint32_t context; /* never 0; the engine shortens it if the pool is smaller */
    uint32_t kv_tokens;
    uint32_t step_tokens;
    uint32_t max_running;
    uint32_t n_models; /* how many share the machine's memory */
    enum tenon_log_level log_level;
    enum log_format log_format;
};

#endif
