#include "config/keys.h"

#include "base/array.h"
#include "config/addresses.h"
#include "config/strategies.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

enum {
    MAX_MS = 24 * 3600 * 1000,
    MIN_HANG_TIMEOUT_MS = 1000, /* an engine that waits for its clients is silent for half of it */
    MAX_MIB = 1 << 24,
    MAX_TYPO_DISTANCE = 2,
    MIN_SECRET_BYTES = 16,
    MAX_DRAFTER_ENTRIES = 4,
    MAX_PROCESSOR_ENTRIES = 16,
    MAX_WORKERS = 4096,
};

static struct setting no_settings[1];
static struct strategy_config default_drafter = {"lookup", no_settings, "the default drafters"};

const struct model_config keys_model_defaults = {
    .backend = "auto",
    .max_running = 32,
    .queue = 256,
    .logit_rows = 64,
    .watermark_tokens = 256,
    .stream_gap_ms = 100,
    .resume_safe_ms = 1000,
    .handoff_ms = 60000,
    .stage_late_ms = 10000,
    .stage_timeout_ms = 120000,
    .prefix_cache = true,
    .snapshot_mib = CONFIG_AUTO,
    .swap_mib = 1024,
    .swap_disk_mib = 4096,
    .disk_cache_mib = 4096,
    .run_ahead = true,
    .draft_tokens = 16,
    .draft_control = true,
    .drafters = {&default_drafter, 1},
    .adapter_slots = 8,
    .unload_grace_ms = 30000,
    .hang_timeout_ms = 120000,
};

const struct fleet_config keys_fleet_defaults = {
    .planner = {"noop", no_settings, "the default fleet"},
    .min_workers = 1,
    .max_workers = 64,
    .startup_ms = 30000,
    .ttft_target_ms = 2000,
    .itl_target_ms = 50,
    .workers = 8,
    .transfer_mbit = 200000,
    .speedup = 1,
    .block_tokens = 512,
};

static value_fn read_fleet, read_device;
static value_fn read_listen, read_api_keys, read_api_key, read_models, read_model, read_context;
static value_fn read_hang_timeout, read_cluster_secret, read_adapters, read_adapter;

static const char *const log_levels[] = {"debug", "info", "warning", "error", NULL};
static const char *const log_formats[] = {"text", "json", NULL};
static const char *const quantizations[] = {"auto", "none", "q8_0", "q4_0", NULL};
static const char *const kv_types[] = {"f16", "q8_0", NULL};
static const char *const load_times[] = {"start", "demand", NULL};
static const char *const priorities[] = {PRIORITY_NAMES, NULL};
const char *const fleet_routings[] = {"kv", "round_robin", NULL};

#define TOP(field, reader)                                                                         \
    .section = SECTION_TOP, .name = #field, .read = (reader),                                      \
    .offset = offsetof(struct config, field)
#define MODEL(field, reader)                                                                       \
    .section = SECTION_MODEL, .name = #field, .read = (reader),                                    \
    .offset = offsetof(struct model_config, field)
#define API_KEY(field, reader)                                                                     \
    .section = SECTION_API_KEY, .name = #field, .read = (reader),                                  \
    .offset = offsetof(struct api_key, field)
#define ADAPTER(field, reader)                                                                     \
    .section = SECTION_ADAPTER, .name = #field, .read = (reader),                                  \
    .offset = offsetof(struct adapter_config, field)
#define FLEET(field, reader)                                                                       \
    .section = SECTION_FLEET, .name = #field, .read = (reader),                                    \
    .offset = offsetof(struct fleet_config, field)

/* A row with no offset gives its reader the section's whole struct. */
static const struct key keys[] = {
    {SECTION_TOP, "listen", read_listen, .read_item = value_address},
    {TOP(state_dir, value_path)},
    {TOP(plugin_path, value_text_list), .read_item = value_path},
    {TOP(cors_origins, value_text_list), .read_item = value_origin},
    {TOP(log_level, value_choice), .choices = log_levels, .min = TENON_LOG_DEBUG},
    {TOP(log_format, value_choice), .choices = log_formats},
    {TOP(stall_timeout_ms, value_count), .min = 1, .max = MAX_MS},
    {TOP(shutdown_grace_ms, value_count), .max = MAX_MS},
    {SECTION_TOP, "api_keys", read_api_keys, .read_item = read_api_key},
    {SECTION_TOP, "models", read_models, .read_item = read_model},
    {TOP(max_loaded_models, value_count_or_auto), .min = 1, .max = 1024},
    {TOP(allow_unauthenticated, value_bool)},
    {TOP(share_cache_across_keys, value_bool)},
    {TOP(peers, value_text_list), .read_item = value_peer},
    {SECTION_TOP, "cluster_secret_file", .read = read_cluster_secret},
    {TOP(fleet, read_fleet)},

    {MODEL(name, value_text)},
    {MODEL(aliases, value_text_list), .read_item = value_text},
    {MODEL(source, value_source)},
    {MODEL(backend, value_plugin_name)},
    {MODEL(quantize, value_choice), .choices = quantizations},
    {MODEL(chat_template, value_readable_path)},
    {MODEL(threads, value_count_or_auto), .min = 1, .max = 1024},
    {SECTION_MODEL, "context", read_context, .min = 2, .max = 1 << 24},
    {MODEL(kv_tokens, value_count_or_auto), .min = 1, .max = 1 << 30},
    {MODEL(kv_type, value_choice), .choices = kv_types},
    {MODEL(step_tokens, value_count_or_auto), .min = 1, .max = 1 << 16},
    {MODEL(max_running, value_count), .min = 1, .max = 4096},
    {MODEL(queue, value_count), .min = 0, .max = 1 << 20},
    {MODEL(logit_rows, value_count), .min = 1, .max = 1 << 16},
    {MODEL(watermark_tokens, value_count), .max = 1 << 24},
    {MODEL(stream_gap_ms, value_count), .min = 1, .max = MAX_MS},
    {MODEL(resume_safe_ms, value_count), .max = MAX_MS},
    {MODEL(handoff_ms, value_count), .min = 1, .max = MAX_MS},
    {MODEL(layers, value_layers)},
    {MODEL(stages, value_text_list), .read_item = value_peer},
    {MODEL(stage_late_ms, value_count), .min = 1, .max = MAX_MS},
    {MODEL(stage_timeout_ms, value_count), .min = 1, .max = MAX_MS},
    {MODEL(kv_events, value_address)},
    {MODEL(kv_events_replay, value_address)},
    {MODEL(request_timeout_ms, value_count), .max = MAX_MS},
    {MODEL(prefix_cache, value_bool)},
    {MODEL(snapshot_mib, value_count_or_auto), .max = MAX_MIB},
    {MODEL(swap_mib, value_count), .max = MAX_MIB},
    {MODEL(swap_disk_mib, value_count), .max = MAX_MIB},
    {MODEL(disk_cache_mib, value_count), .max = MAX_MIB},
    {MODEL(logit_dump, value_path)},
    {MODEL(trace_file, value_path)},
    {SECTION_MODEL, "device", .read = read_device},
    {MODEL(run_ahead, value_bool)},
    {MODEL(draft_tokens, value_count), .min = 0, .max = 32},
    {MODEL(draft_control, value_bool)},
    {MODEL(adapter_slots, value_count), .min = 0, .max = 256},
    {MODEL(drafters, value_strategy_list), .read_item = value_strategy, .max = MAX_DRAFTER_ENTRIES},
    {MODEL(processors, value_strategy_list), .read_item = value_strategy,
     .max = MAX_PROCESSOR_ENTRIES},
    {MODEL(adapters, read_adapters), .read_item = read_adapter},
    {MODEL(adapter_dir, value_path)},
    {MODEL(load, value_choice), .choices = load_times},
    {MODEL(idle_unload_ms, value_count), .max = MAX_MS},
    {MODEL(unload_grace_ms, value_count), .max = MAX_MS},
    {MODEL(hang_timeout_ms, read_hang_timeout), .max = MAX_MS},

    {ADAPTER(name, value_text)},
    {ADAPTER(source, value_path)},
    {ADAPTER(active, value_bool)},

    {FLEET(planner, value_strategy)},
    {FLEET(min_workers, value_count), .min = 1, .max = MAX_WORKERS},
    {FLEET(max_workers, value_count), .min = 1, .max = MAX_WORKERS},
    {FLEET(startup_ms, value_count), .max = MAX_MS},
    {FLEET(ttft_target_ms, value_count), .min = 1, .max = MAX_MS},
    {FLEET(itl_target_ms, value_count), .min = 1, .max = MAX_MS},
    {FLEET(workers, value_count), .min = 1, .max = MAX_WORKERS},
    {FLEET(prefill_workers, value_count), .max = MAX_WORKERS},
    {FLEET(routing, value_choice), .choices = fleet_routings},
    {FLEET(profile, value_readable_path)},
    {FLEET(transfer_mbit, value_count), .min = 1, .max = 1 << 30},
    {FLEET(speedup, value_factor), .max = 1000000},
    {FLEET(concurrency, value_count), .max = 1 << 20},
    {FLEET(block_tokens, value_count), .min = 8, .max = 1 << 24},
    {FLEET(addresses, value_text_list), .read_item = value_peer},
    {FLEET(prefill_addresses, value_text_list), .read_item = value_peer},

    {API_KEY(name, value_text)},
    {API_KEY(key, value_secret)},
    {SECTION_API_KEY, "key_file", value_secret_file, .offset = offsetof(struct api_key, key)},
    {API_KEY(admin, value_bool)},
    {API_KEY(max_priority, value_choice), .choices = priorities},
};

static const char *const section_places[] = {
    [SECTION_TOP] = "at the top level",
    [SECTION_MODEL] = "in an entry of models",
    [SECTION_API_KEY] = "in an entry of api_keys",
    [SECTION_ADAPTER] = "in an entry of adapters",
    [SECTION_FLEET] = "under fleet",
};

#define ANYWHERE (SETTABLE | ONLY(SECTION_API_KEY) | ONLY(SECTION_FLEET))

const struct key *keys_find(unsigned sections, const char *name)
{
    for (size_t i = 0; i < COUNT(keys); i++) {
        if ((sections & ONLY(keys[i].section)) && strcmp(keys[i].name, name) == 0)
            return &keys[i];
    }
    return NULL;
}

static const char *nearest_name(unsigned sections, const char *typed)
{
    const char *nearest = "";
    double lowest = 2;

    /* Relative to the lengths, or the shortest name would be the nearest to anything. */
    for (size_t i = 0; i < COUNT(keys); i++) {
        double share = (double)value_distance(typed, keys[i].name) /
                       (double)(strlen(typed) + strlen(keys[i].name));

        if ((sections & ONLY(keys[i].section)) && share < lowest) {
            lowest = share;
            nearest = keys[i].name;
        }
    }
    return nearest;
}

int keys_refuse(struct reader *reader, unsigned sections, const struct node *name)
{
    const struct key *elsewhere = keys_find(ANYWHERE, name->text);
    const char *nearest = nearest_name(sections, name->text);

    if (elsewhere)
        return fail(reader->err, TENON_EINVAL, "%s: '%s' belongs %s", name->origin, name->text,
                    section_places[elsewhere->section]);
    if (strchr(name->text, ':'))
        return fail(reader->err, TENON_EINVAL, "%s: put a space after the colon", name->origin);
    if (strstr(name->text, NO_BREAK_SPACE))
        return fail(reader->err, TENON_EINVAL, "%s: the key has a no-break space in or before it",
                    name->origin);

    /* A secret that has lost its `key:` reads as a name. */
    if (reader->secret && value_distance(name->text, nearest) > MAX_TYPO_DISTANCE)
        return fail(reader->err, TENON_EINVAL, "%s: unknown key in api_keys; the nearest is '%s'",
                    name->origin, nearest);
    return fail(reader->err, TENON_EINVAL, "%s: unknown key '%.80s'; the nearest is '%s'",
                name->origin, name->text, nearest);
}

int keys_read(struct reader *reader, const struct key *key, const struct node *node,
              void *section_struct)
{
    return key->read(reader, key, node, (char *)section_struct + key->offset);
}

int keys_read_section(struct reader *reader, enum section section, const struct node *map,
                      const char *example, void *section_struct)
{
    if (map->kind != NODE_MAP)
        return fail(reader->err, TENON_EINVAL, "%s: expected keys and values %s, such as `%s`",
                    map->origin, section_places[section], example);

    for (const struct node *member = map->first; member; member = member->next) {
        const struct key *key = keys_find(ONLY(section), member->key->text);
        int status = key ? keys_read(reader, key, member, section_struct)
                         : keys_refuse(reader, ONLY(section), member->key);

        if (status != TENON_OK)
            return status;
    }
    return TENON_OK;
}

static int read_listen(struct reader *reader, const struct key *key, const struct node *node,
                       void *field)
{
    struct config *config = field;

    config->listen = value_array(reader, key, node, sizeof *config->listen, &config->n_listen);
    if (!config->listen)
        return error_status(reader->err);
    if (config->n_listen == 0)
        return fail(reader->err, TENON_EINVAL, "%s: listen has no address", node->origin);
    return TENON_OK;
}

static int read_api_key(struct reader *reader, const struct key *key, const struct node *node,
                        void *field)
{
    struct api_key *api_key = field;

    (void)key;
    *api_key = (struct api_key){.max_priority = PRIORITY_CRITICAL, .origin = node->origin};

    int status = keys_read_section(reader, SECTION_API_KEY, node, "key: SECRET", api_key);

    if (status == TENON_OK && !api_key->key)
        return fail(reader->err, TENON_EINVAL, "%s: this entry needs key or key_file",
                    node->origin);
    return status;
}

static int read_api_keys(struct reader *reader, const struct key *key, const struct node *node,
                         void *field)
{
    struct config *config = field;
    struct reader discreet = *reader;

    discreet.secret = true;
    config->api_keys =
        value_array(&discreet, key, node, sizeof *config->api_keys, &config->n_api_keys);
    if (!config->api_keys)
        return error_status(reader->err);

    for (size_t i = 0; i < config->n_api_keys; i++) {
        struct api_key *entry = &config->api_keys[i];

        if (!entry->name && !(entry->name = arena_printf(reader->arena, "key-%zu", i + 1)))
            return fail_memory(reader->err);

        for (const struct api_key *other = config->api_keys; other < entry; other++) {
            bool same_key = strcmp(other->key, entry->key) == 0;

            if (same_key || strcmp(other->name, entry->name) == 0)
                return fail(reader->err, TENON_EINVAL, "%s: the same %s as the entry at %s",
                            entry->origin, same_key ? "key" : "name", other->origin);
        }
    }
    return TENON_OK;
}

static int read_cluster_secret(struct reader *reader, const struct key *key,
                               const struct node *node, void *field)
{
    struct config *config = field;
    struct reader discreet = *reader;

    discreet.secret = true;
    config->cluster_secret = NULL;

    int status = value_secret_file(&discreet, key, node, &config->cluster_secret);

    if (status == TENON_OK && strlen(config->cluster_secret) < MIN_SECRET_BYTES)
        return value_refuse(&discreet, key, node, "the secret needs at least %d characters",
                            MIN_SECRET_BYTES);
    return status;
}

static int read_adapter(struct reader *reader, const struct key *key, const struct node *node,
                        void *field)
{
    struct adapter_config *adapter = field;
    int status =
        keys_read_section(reader, SECTION_ADAPTER, node, "{name: sql, source: ./sql}", adapter);

    (void)key;
    adapter->origin = node->origin;
    if (status == TENON_OK && (!adapter->name || !adapter->source))
        return fail(reader->err, TENON_EINVAL, "%s: this adapter needs a name and a source",
                    node->origin);
    if (status == TENON_OK && access(adapter->source, R_OK) != 0)
        return fail(reader->err, TENON_EINVAL, "%s: the adapter %s cannot be read: %s",
                    node->origin, adapter->source, strerror(errno));
    return status;
}

static int read_adapters(struct reader *reader, const struct key *key, const struct node *node,
                         void *field)
{
    struct adapter_list *list = field;

    list->items = value_array(reader, key, node, sizeof *list->items, &list->len);
    if (!list->items)
        return error_status(reader->err);

    for (size_t i = 0, n_active = 0; i < list->len; i++) {
        if ((n_active += list->items[i].active) > 1)
            return fail(reader->err, TENON_EINVAL, "%s: only one adapter can be active",
                        list->items[i].origin);
    }
    return TENON_OK;
}

static int read_context(struct reader *reader, const struct key *key, const struct node *node,
                        void *field)
{
    struct model_config *model = field;

    model->context_origin = node->origin;
    return value_count_or_auto(reader, key, node, &model->context);
}

/* The backend may be named later, and by then this file's folder is forgotten. */
static int read_device(struct reader *reader, const struct key *key, const struct node *node,
                       void *field)
{
    struct model_config *model = field;
    int status = value_text(reader, key, node, &model->device);

    /* Text that is no path is left for the backend to judge. */
    model->device_as_path = model->device;
    if (status == TENON_OK &&
        value_make_absolute(reader, node, &model->device_as_path) == TENON_ENOMEM)
        return TENON_ENOMEM;
    return status;
}

static int read_hang_timeout(struct reader *reader, const struct key *key, const struct node *node,
                             void *field)
{
    const uint32_t *timeout_ms = field;
    int status = value_count(reader, key, node, field);

    if (status == TENON_OK && *timeout_ms > 0 && *timeout_ms < MIN_HANG_TIMEOUT_MS)
        return value_refuse(reader, key, node, "it must be 0, for never, or at least %d",
                            MIN_HANG_TIMEOUT_MS);
    return status;
}

/* Text alone is the model's source. */
static int read_model(struct reader *reader, const struct key *key, const struct node *node,
                      void *field)
{
    struct model_config *model = field;

    (void)key;
    *model = keys_model_defaults;
    model->origin = node->origin;
    if (node->kind == NODE_TEXT && strncmp(node->text, "source:", strlen("source:")) == 0)
        return fail(reader->err, TENON_EINVAL, "%s: put a space after the colon", node->origin);
    if (node->kind == NODE_TEXT)
        return keys_read(reader, keys_find(ONLY(SECTION_MODEL), "source"), node, model);

    int status = keys_read_section(reader, SECTION_MODEL, node, "source: owner/name", model);

    if (status == TENON_OK && !model->source)
        return fail(reader->err, TENON_EINVAL, "%s: this model needs a source", node->origin);
    return status;
}

static int read_models(struct reader *reader, const struct key *key, const struct node *node,
                       void *field)
{
    struct config *config = field;

    config->models = value_array(reader, key, node, sizeof *config->models, &config->n_models);
    return config->models ? TENON_OK : error_status(reader->err);
}

static int read_fleet(struct reader *reader, const struct key *key, const struct node *node,
                      void *field)
{
    (void)key;
    return keys_read_section(reader, SECTION_FLEET, node, "workers: 8", field);
}
