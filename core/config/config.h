/* config.h: the operator's settings, from YAML and the command line. */
#ifndef CONFIG_CONFIG_H
#define CONFIG_CONFIG_H

#include "base/arena.h"
#include "base/log.h"
#include "base/priority.h"

struct text_list {
    const char **items;
    size_t len;
};

bool text_list_has(const struct text_list *list, const char *text);

/* `auto`, for a number that may also be 0. */
#define CONFIG_AUTO UINT32_MAX

enum quantize { QUANTIZE_AUTO, QUANTIZE_NONE, QUANTIZE_Q8_0, QUANTIZE_Q4_0 };
enum kv_type { KV_TYPE_F16, KV_TYPE_Q8_0 };

struct setting {
    const char *key; /* NULL ends a list */
    const char *value;
};

/* An entry of `drafters` or `processors`. */
struct strategy_config {
    const char *plugin;
    struct setting *settings; /* a list or a mapping among them is JSON text */
    const char *origin;
};

struct strategy_list {
    struct strategy_config *items;
    size_t len;
};

struct adapter_config {
    const char *name;
    const char *source; /* an absolute path */
    bool active;        /* at most one is */
    const char *origin;
};

struct adapter_list {
    struct adapter_config *items;
    size_t len;
};

struct listen_address {
    const char *text;      /* as the user wrote it */
    const char *unix_path; /* or NULL for TCP */
    const char *host;      /* without brackets */
    uint16_t port;         /* 0 lets the system pick */
};

enum load_time { LOAD_AT_START, LOAD_ON_DEMAND };

/* Up to but not including `end`, which is 0 for a whole model. */
struct layer_range {
    uint32_t first;
    uint32_t end;
};

/* Where a number is 0, it is chosen from the model and the machine. */
struct model_config {
    const char *name;
    struct text_list aliases; /* more names that requests may use */
    const char *source;
    const char *backend;       /* "auto" unless set */
    const char *chat_template; /* a path, or NULL */
    enum quantize quantize;
    enum kv_type kv_type;
    uint32_t threads;
    uint32_t context;
    uint32_t kv_tokens;
    uint32_t step_tokens; /* the token budget of one step */
    uint32_t max_running; /* 32 unless set */
    uint32_t queue;       /* 256 unless set; may be 0 */

    /* These have their defaults filled in. */
    uint32_t logit_rows;
    uint32_t watermark_tokens;
    uint32_t stream_gap_ms;
    uint32_t resume_safe_ms;
    uint32_t handoff_ms;
    struct layer_range layers;
    struct text_list stages; /* those after this one, as in `peers` */
    uint32_t stage_late_ms;
    uint32_t stage_timeout_ms;
    struct listen_address kv_events; /* the text of these two is NULL unless set */
    struct listen_address kv_events_replay;
    uint32_t request_timeout_ms; /* 0 is none */
    bool prefix_cache;
    uint32_t snapshot_mib; /* or CONFIG_AUTO */
    uint32_t swap_mib;
    uint32_t swap_disk_mib;
    uint32_t disk_cache_mib;
    const char *logit_dump; /* a path, or NULL */
    const char *trace_file; /* likewise */
    const char *device;     /* for the backend, or NULL */
    bool run_ahead;
    struct strategy_list drafters;
    struct strategy_list processors; /* beside the standard ones, or with settings for those */
    uint32_t draft_tokens;
    bool draft_control;
    uint32_t adapter_slots;
    struct adapter_list adapters;
    const char *adapter_dir; /* the folder from which commands may load more, or NULL */

    enum load_time load;
    uint32_t idle_unload_ms;  /* 0 is never */
    uint32_t unload_grace_ms; /* for its requests to finish */
    uint32_t hang_timeout_ms; /* 0 is never */

    const char *device_as_path; /* which `device` becomes for the backend sim */
    const char *origin;         /* "FILE:LINE" or "the command line", for later errors */
    const char *context_origin; /* the same for `context`, if it is set */
};

struct api_key {
    const char *name;
    const char *key; /* already read, if it was given as key_file */
    bool admin;
    enum priority max_priority; /* critical unless set */
    const char *origin;
};

enum routing { ROUTING_KV, ROUTING_ROUND_ROBIN };

extern const char *const fleet_routings[];

/* For `tenon replay` and `tenon plan`. The daemon has no use for it. */
struct fleet_config {
    struct strategy_config planner;
    uint32_t min_workers; /* in each pool */
    uint32_t max_workers;
    uint32_t startup_ms;
    uint32_t ttft_target_ms;
    uint32_t itl_target_ms;

    /* In a replay. */
    uint32_t workers;
    uint32_t prefill_workers; /* if not 0, the others only decode */
    enum routing routing;
    const char *profile; /* a path, or NULL */
    uint32_t transfer_mbit;
    double speedup;
    uint32_t concurrency; /* if not 0, timestamps give only the order */
    uint32_t block_tokens;

    /* Live. Each is like one of the peers. */
    struct text_list addresses;
    struct text_list prefill_addresses;
};

struct config {
    struct listen_address *listen;
    size_t n_listen;
    const char *state_dir; /* or NULL */
    struct text_list plugin_path;
    struct text_list cors_origins;
    struct api_key *api_keys;
    size_t n_api_keys;
    bool allow_unauthenticated; /* to listen beyond loopback without keys */
    bool share_cache_across_keys;
    struct text_list peers;     /* each as http://HOST:PORT or https://HOST:PORT, in lower case */
    const char *cluster_secret; /* already read, or NULL */
    enum tenon_log_level log_level;
    enum log_format log_format;
    uint32_t stall_timeout_ms;
    uint32_t shutdown_grace_ms;
    struct model_config *models;
    size_t n_models;
    uint32_t max_loaded_models; /* 0 is as many as fit */

    struct fleet_config fleet;

    struct arena arena;
    unsigned n_refs;
};

/* Each is optional, and later ones override earlier ones. */
struct config_sources {
    const char *file;
    const char *model;       /* replaces the file's models with this one source */
    struct text_list listen; /* replaces the file's addresses */
    struct text_list sets;   /* KEY=VALUE: a top-level key, or a model key for every model */

    /* The sets may have the fleet's keys too. With no models, one stands in for their settings,
     * whose name is empty. */
    bool is_for_fleet;
};

/* Paths in the result are absolute. It may hold no models. */
int config_load(const struct config_sources *sources, struct config **out, struct tenon_error *err);

/* A reload leaves the old settings to whoever still uses them. Freeing drops one reference. Call
 * both from one thread. */
struct config *config_ref(struct config *config);
void config_free(struct config *config);

/* Whether requests may call it that, by its name or an alias. */
bool config_names_model(const struct model_config *model, const char *name);

#endif
