/* config.c: the table of keys, and the order in which sources apply. */
#include "config/config.h"

#include "base/array.h"
#include "base/file.h"
#include "base/utf8.h"
#include "config/kv_events.h"
#include "config/source.h"
#include "config/strategies.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define DEFAULT_LISTEN "127.0.0.1:8420"

enum {
    DEFAULT_STALL_TIMEOUT_MS = 60000,
    DEFAULT_SHUTDOWN_GRACE_MS = 20000,
    MAX_MS = 24 * 3600 * 1000,
    MIN_HANG_TIMEOUT_MS = 1000, /* an engine that waits for its clients is silent for half of it */
    MAX_MIB = 1 << 24,
    MAX_FILE_BYTES = 1 << 20,
    MAX_TYPO_DISTANCE = 2,
    MIN_SECRET_BYTES = 16,
    MAX_DRAFTER_ENTRIES = 4,
    MAX_PROCESSOR_ENTRIES = 16,
    MAX_WORKERS = 4096,
};

static struct setting no_settings[1];
static struct strategy_config default_drafter = {"lookup", no_settings, "the default drafters"};

static const struct model_config model_defaults = {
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

static const struct fleet_config fleet_defaults = {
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

static value_fn read_fleet;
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
    {MODEL(swap_mib, value_count), .max = MAX_MIB},
    {MODEL(swap_disk_mib, value_count), .max = MAX_MIB},
    {MODEL(disk_cache_mib, value_count), .max = MAX_MIB},
    {MODEL(logit_dump, value_path)},
    {MODEL(trace_file, value_path)},
    {MODEL(device, value_text)},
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

/* Sets of sections. */
#define ONLY(section) (1U << (section))
#define SETTABLE (ONLY(SECTION_TOP) | ONLY(SECTION_MODEL))
#define ANYWHERE (SETTABLE | ONLY(SECTION_API_KEY) | ONLY(SECTION_FLEET))

static const struct key *find_key(unsigned sections, const char *name)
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

static int refuse_key(struct reader *reader, unsigned sections, const struct node *name)
{
    const struct key *elsewhere = find_key(ANYWHERE, name->text);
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

static int read_key(struct reader *reader, const struct key *key, const struct node *node,
                    void *section_struct)
{
    return key->read(reader, key, node, (char *)section_struct + key->offset);
}

static int read_section(struct reader *reader, enum section section, const struct node *map,
                        const char *example, void *section_struct)
{
    if (map->kind != NODE_MAP)
        return fail(reader->err, TENON_EINVAL, "%s: expected keys and values %s, such as `%s`",
                    map->origin, section_places[section], example);

    for (const struct node *member = map->first; member; member = member->next) {
        const struct key *key = find_key(ONLY(section), member->key->text);
        int status = key ? read_key(reader, key, member, section_struct)
                         : refuse_key(reader, ONLY(section), member->key);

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

    int status = read_section(reader, SECTION_API_KEY, node, "key: SECRET", api_key);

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
    int status = read_section(reader, SECTION_ADAPTER, node, "{name: sql, source: ./sql}", adapter);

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
    *model = model_defaults;
    model->origin = node->origin;
    if (node->kind == NODE_TEXT && strncmp(node->text, "source:", strlen("source:")) == 0)
        return fail(reader->err, TENON_EINVAL, "%s: put a space after the colon", node->origin);
    if (node->kind == NODE_TEXT)
        return read_key(reader, find_key(ONLY(SECTION_MODEL), "source"), node, model);

    int status = read_section(reader, SECTION_MODEL, node, "source: owner/name", model);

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
    return read_section(reader, SECTION_FLEET, node, "workers: 8", field);
}

static int add_stand_in_model(struct config *config, struct tenon_error *err)
{
    if (!(config->models = arena_alloc(&config->arena, 1, sizeof *config->models)))
        return fail_memory(err);

    config->models[config->n_models++] = model_defaults;
    config->models->name = config->models->source = "";
    config->models->origin = COMMAND_LINE;
    return TENON_OK;
}

static struct node argument_node(const char *text)
{
    return (struct node){.kind = NODE_TEXT, .origin = COMMAND_LINE, .text = text};
}

/* Copies the texts, so that the result does not depend on the caller's. */
static int apply_arguments(struct reader *reader, const char *name, const char *const *texts,
                           size_t len, struct config *config)
{
    struct node *items = arena_alloc(reader->arena, len, sizeof *items);
    struct node list = {
        .kind = NODE_LIST, .origin = COMMAND_LINE, .text = "", .first = items, .len = len};

    if (!items)
        return fail_memory(reader->err);

    for (size_t i = 0; i < len; i++) {
        items[i] = argument_node(arena_copy(reader->arena, texts[i], strlen(texts[i])));
        items[i].next = i + 1 < len ? &items[i + 1] : NULL;
        if (!items[i].text)
            return fail_memory(reader->err);
    }
    return read_key(reader, find_key(ONLY(SECTION_TOP), name), &list, config);
}

static int apply_file(struct reader reader, const char *file, struct config *config)
{
    struct node name = argument_node(file);
    struct buf text = {0};
    struct node *root = NULL;
    char *path = NULL;
    int status = file_read(file, MAX_FILE_BYTES, &text, reader.err);

    if (status == TENON_OK)
        status = document_parse(reader.arena, file, buf_text(&text), text.len, &root, reader.err);
    buf_free(&text);
    if (status != TENON_OK || root->kind == NODE_EMPTY)
        return status;

    if ((status = value_path(&reader, &(struct key){.name = "-c"}, &name, &path)) != TENON_OK)
        return status;
    if (!(path = arena_copy(reader.arena, path, strlen(path))))
        return fail_memory(reader.err);

    reader.directory = dirname(path);
    return read_section(&reader, SECTION_TOP, root, "listen: " DEFAULT_LISTEN, config);
}

/* The value is taken as typed, unless it is in brackets or braces, which make it YAML. */
static int apply_set(struct reader *reader, unsigned sections, const char *setting,
                     struct config *config)
{
    char *name = arena_copy(reader->arena, setting, strlen(setting));

    if (!name)
        return fail_memory(reader->err);

    char *text = strchr(name, '=');
    if (!text || text == name)
        return fail(reader->err, TENON_EINVAL, "--set takes KEY=VALUE, such as context=8192");
    *text++ = '\0';

    const struct key *key = find_key(sections, name);
    struct node typed = argument_node(key ? text : name);
    struct node *node = &typed;
    size_t len = strlen(text);
    int status = TENON_OK;

    if (!key)
        return refuse_key(reader, sections, node);
    if (len == 0)
        typed.kind = NODE_EMPTY;
    if (len > 0 && strchr("[{", text[0]) && strchr("]}", text[len - 1]) &&
        (status = document_parse(reader->arena, NULL, text, len, &node, reader->err)) != TENON_OK)
        return status;

    if (key->section == SECTION_TOP)
        return read_key(reader, key, node, config);
    if (key->section == SECTION_FLEET)
        return read_key(reader, key, node, &config->fleet);
    if (config->n_models == 0)
        return fail(reader->err, TENON_EINVAL, "--set %s is for a model, but there is none", name);

    for (size_t i = 0; status == TENON_OK && i < config->n_models; i++)
        status = read_key(reader, key, node, &config->models[i]);
    return status;
}

static const char *default_name(struct arena *arena, const char *source)
{
    char resolved[PATH_MAX];

    if (source[0] != '/')
        return source;

    char *path = arena_copy(arena, source, strlen(source));
    if (!path)
        return NULL;

    const char *base = basename(path);

    if (strcmp(base, "..") == 0 && realpath(source, resolved))
        base = basename(resolved);

    size_t len = strlen(base);
    size_t suffix_len = strlen(".gguf");
    struct buf name = {0};

    /* A file's name need not be UTF-8, but a model's goes into JSON. */
    utf8_append_repaired(&name, base,
                         source_ends_in_gguf(base) && len > suffix_len ? len - suffix_len : len);
    base = name.failed ? NULL : arena_copy(arena, buf_text(&name), name.len);
    buf_free(&name);
    return base;
}

/* A request's `model` may be any of these. NULL past the last. */
static const char *nth_name(const struct model_config *model, size_t n)
{
    if (n-- == 0)
        return model->name;
    if (n < model->aliases.len)
        return model->aliases.items[n];

    n -= model->aliases.len;
    return n < model->adapters.len ? model->adapters.items[n].name : NULL;
}

static int check_names(const struct config *config, struct tenon_error *err)
{
    json_t *owners = json_object();
    int status = TENON_OK;

    for (size_t i = 0; i < config->n_models; i++) {
        const struct model_config *model = &config->models[i];
        const char *name;

        for (size_t n = 0; status == TENON_OK && (name = nth_name(model, n)); n++) {
            const json_t *owner = json_object_get(owners, name);

            if (utf8_valid_len(name, strlen(name)) != strlen(name))
                status =
                    fail(err, TENON_EINVAL, "%s: the model's name is not UTF-8", model->origin);
            else if (owner)
                status =
                    fail(err, TENON_EINVAL,
                         "%s: the model at %s is already named '%s'; give each model, alias "
                         "and adapter its own name",
                         model->origin, config->models[json_integer_value(owner)].origin, name);
            else if (json_object_set_new(owners, name, json_integer((json_int_t)i)) != 0)
                status = fail_memory(err);
        }
    }
    json_decref(owners);
    return status;
}

static int name_models(struct config *config, struct tenon_error *err)
{
    for (size_t i = 0; i < config->n_models; i++) {
        struct model_config *model = &config->models[i];

        if (!model->name && !(model->name = default_name(&config->arena, model->source)))
            return fail_memory(err);
    }
    return check_names(config, err);
}

static bool lists(const struct text_list *list, const char *text)
{
    for (size_t i = 0; i < list->len; i++) {
        if (strcmp(list->items[i], text) == 0)
            return true;
    }
    return false;
}

static int check_stages(const struct config *config, const struct model_config *model,
                        struct tenon_error *err)
{
    bool is_first = model->layers.end > 0 && model->layers.first == 0;

    if (model->layers.end > 0 && !config->cluster_secret)
        return fail(err, TENON_EINVAL, "%s: layers needs cluster_secret_file", model->name);
    if (is_first != (model->stages.len > 0))
        return fail(err, TENON_EINVAL, "%s: stages goes with layers that begin at 0, and no others",
                    model->name);
    if (model->layers.first > 0 && model->idle_unload_ms > 0)
        return fail(err, TENON_EINVAL,
                    "%s: a later stage gets no requests, so it cannot have idle_unload_ms",
                    model->name);

    for (size_t i = 0; i < model->stages.len; i++) {
        if (!lists(&config->peers, model->stages.items[i]))
            return fail(err, TENON_EINVAL, "%s: stage %s must also be in peers", model->name,
                        model->stages.items[i]);
    }
    return TENON_OK;
}

int config_load(const struct config_sources *sources, struct config **out, struct tenon_error *err)
{
    static const char *const default_listen = DEFAULT_LISTEN;
    struct config *config = calloc(1, sizeof *config);

    *out = NULL;
    if (!config)
        return fail_memory(err);
    config->n_refs = 1;
    config->log_level = TENON_LOG_INFO;
    config->fleet = fleet_defaults;
    config->stall_timeout_ms = DEFAULT_STALL_TIMEOUT_MS;
    config->shutdown_grace_ms = DEFAULT_SHUTDOWN_GRACE_MS;

    struct reader reader = {.arena = &config->arena, .err = err};
    const struct text_list *listen = &sources->listen;
    int status = apply_arguments(&reader, "listen", &default_listen, 1, config);

    if (status == TENON_OK && sources->file)
        status = apply_file(reader, sources->file, config);
    if (status == TENON_OK && sources->model)
        status = apply_arguments(&reader, "models", &sources->model, 1, config);
    if (status == TENON_OK && listen->len > 0)
        status = apply_arguments(&reader, "listen", listen->items, listen->len, config);
    if (status == TENON_OK && sources->is_for_fleet && config->n_models == 0)
        status = add_stand_in_model(config, err);

    unsigned settable = SETTABLE | (sources->is_for_fleet ? ONLY(SECTION_FLEET) : 0);
    for (size_t i = 0; status == TENON_OK && i < sources->sets.len; i++)
        status = apply_set(&reader, settable, sources->sets.items[i], config);

    if (status == TENON_OK && config->fleet.min_workers > config->fleet.max_workers)
        status = fail(err, TENON_EINVAL, "min_workers is %u, but max_workers is only %u",
                      config->fleet.min_workers, config->fleet.max_workers);
    if (status == TENON_OK && config->peers.len > 0 && !config->cluster_secret)
        status = fail(err, TENON_EINVAL,
                      "peers needs cluster_secret_file, with the same secret as theirs");
    if (status == TENON_OK)
        status = name_models(config, err);
    for (size_t i = 0; status == TENON_OK && i < config->n_models; i++)
        status = check_stages(config, &config->models[i], err);
    for (size_t i = 0; status == TENON_OK && i < config->n_models; i++)
        status = kv_events_check_addresses(config, &config->models[i], err);

    if (status != TENON_OK) {
        config_free(config);
        return status;
    }
    *out = config;
    return TENON_OK;
}

bool config_names_model(const struct model_config *model, const char *name)
{
    for (size_t i = 0; i <= model->aliases.len; i++) {
        if (strcmp(nth_name(model, i), name) == 0)
            return true;
    }
    return false;
}

struct config *config_ref(struct config *config)
{
    config->n_refs++;
    return config;
}

void config_free(struct config *config)
{
    if (!config || --config->n_refs > 0)
        return;

    arena_free(&config->arena);
    free(config);
}
