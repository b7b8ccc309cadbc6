/* settings.h: all that an engine is told about its model, beside the vocabulary. */
#ifndef ENGINE_SETTINGS_H
#define ENGINE_SETTINGS_H

#include "config/config.h"
#include "sched/policy.h"

/* The numbers are those of struct model_config, where 0 leaves the choice to the engine. */
struct engine_settings {
    const char *name;
    const char *path; /* of the model's file or folder */
    const char *backend;
    const char *device; /* or NULL */
    struct text_list plugin_path;
    enum quantize quantize;
    enum kv_type kv_type;
    uint32_t threads;
    uint32_t context; /* never 0; the engine shortens it if the pool is smaller */
    uint32_t kv_tokens;
    uint32_t snapshot_mib;
    uint32_t step_tokens;
    uint32_t max_running;
    uint32_t logit_rows;
    uint32_t adapter_slots;
    struct sched_policy policy;
    bool tells_kv; /* it sends EFFECT_KV */

    struct layer_range layers;
    struct text_list stages;
    uint32_t stage_late_ms;
    uint32_t stage_timeout_ms;

    struct strategy_list drafters;
    struct strategy_list processors;
    struct text_list left_out; /* the paths of libraries not to open, since they keep crashing */

    const char *state_dir; /* or NULL, as are the next two */
    const char *logit_dump;
    const char *cluster_secret;
    uint32_t swap_mib;
    uint32_t swap_disk_mib;
    uint32_t disk_cache_mib;

    uint32_t n_models;        /* how many share the machine's memory */
    bool needs_whole_context; /* fail with TENON_ENOMEM where free memory would shorten it */
    enum tenon_log_level log_level;
    enum log_format log_format;
};

static inline bool engine_has_disk_tier(const struct engine_settings *settings)
{
    return settings->state_dir && settings->policy.prefix_cache && settings->disk_cache_mib > 0;
}

#endif
