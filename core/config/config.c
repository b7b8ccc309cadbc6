/* config.c: the order in which sources apply, and what must hold of the result. */
#include "config/config.h"

#include "base/file.h"
#include "config/keys.h"
#include "config/kv_events.h"
#include "config/names.h"

#include <libgen.h>
#include <stdlib.h>
#include <string.h>

#define DEFAULT_LISTEN "127.0.0.1:8420"

enum {
    DEFAULT_STALL_TIMEOUT_MS = 60000,
    DEFAULT_SHUTDOWN_GRACE_MS = 20000,
    MAX_FILE_BYTES = 1 << 20,
};

static int add_stand_in_model(struct config *config, struct tenon_error *err)
{
    if (!(config->models = arena_alloc(&config->arena, 1, sizeof *config->models)))
        return fail_memory(err);

    config->models[config->n_models++] = keys_model_defaults;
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
    return keys_read(reader, keys_find(ONLY(SECTION_TOP), name), &list, config);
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

    if ((status = value_make_absolute(&reader, &name, &path)) != TENON_OK)
        return status;
    if (!(path = arena_copy(reader.arena, path, strlen(path))))
        return fail_memory(reader.err);

    reader.directory = dirname(path);
    return keys_read_section(&reader, SECTION_TOP, root, "listen: " DEFAULT_LISTEN, config);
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

    const struct key *key = keys_find(sections, name);
    struct node typed = argument_node(key ? text : name);
    struct node *node = &typed;
    size_t len = strlen(text);
    int status = TENON_OK;

    if (!key)
        return keys_refuse(reader, sections, node);
    if (len == 0)
        typed.kind = NODE_EMPTY;
    if (len > 0 && strchr("[{", text[0]) && strchr("]}", text[len - 1]) &&
        (status = document_parse(reader->arena, NULL, text, len, &node, reader->err)) != TENON_OK)
        return status;

    if (key->section == SECTION_TOP)
        return keys_read(reader, key, node, config);
    if (key->section == SECTION_FLEET)
        return keys_read(reader, key, node, &config->fleet);
    if (config->n_models == 0)
        return fail(reader->err, TENON_EINVAL, "--set %s is for a model, but there is none", name);

    for (size_t i = 0; status == TENON_OK && i < config->n_models; i++)
        status = keys_read(reader, key, node, &config->models[i]);
    return status;
}

bool text_list_has(const struct text_list *list, const char *text)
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
        if (!text_list_has(&config->peers, model->stages.items[i]))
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
    config->fleet = keys_fleet_defaults;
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
        status = names_complete(config, err);
    for (size_t i = 0; status == TENON_OK && i < config->n_models; i++) {
        if (strcmp(config->models[i].backend, "sim") == 0)
            config->models[i].device = config->models[i].device_as_path;
    }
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
