/* commands.c: from what a command names to a source that the operator allows. */
#include "config/config.h"
#include "front/adapters/table.h"

#include <limits.h>
#include <string.h>
#include <strings.h>

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"

enum { MAX_NAME_BYTES = 100, MAX_SOURCE_BYTES = 1024 };

static int check_new_name(const struct adapters *table, const char *name, struct tenon_error *err)
{
    size_t len = strlen(name);

    if (len == 0 || len > MAX_NAME_BYTES || name[0] == '.' || strspn(name, NAME_CHARACTERS) < len)
        return fail(err, TENON_EINVAL,
                    "`name` must be 1 to %d letters, digits, dots, dashes and underscores, and not "
                    "begin with a dot",
                    MAX_NAME_BYTES);

    for (size_t i = 0; i < table->config->n_models; i++) {
        if (config_names_model(&table->config->models[i], name))
            return fail(err, TENON_EINVAL, "`name` is that of a model");
    }
    return TENON_OK;
}

static bool leaves_folder(const char *path)
{
    if (path[0] == '/' || path[0] == '\0')
        return true;

    for (const char *part = path; *part; part += strspn(part, "/")) {
        size_t len = strcspn(part, "/");

        if (len == 2 && strncmp(part, "..", 2) == 0)
            return true;
        part += len;
    }
    return false;
}

static bool is_too_long(const char *path)
{
    for (const char *part = path; *part; part += strspn(part, "/")) {
        size_t len = strcspn(part, "/");

        if (len > NAME_MAX)
            return true;
        part += len;
    }
    return strlen(path) > MAX_SOURCE_BYTES;
}

/* As it is configured, or without its scheme. */
static const char *find_peer(const struct config *config, const char *given)
{
    size_t len = strlen(given);

    if (len > 0 && given[len - 1] == '/')
        len--;

    for (size_t i = 0; i < config->peers.len; i++) {
        const char *peer = config->peers.items[i];
        const char *compared = strstr(given, "://") ? peer : strstr(peer, "://") + 3;

        if (strlen(compared) == len && strncasecmp(compared, given, len) == 0)
            return peer;
    }
    return NULL;
}

static int check_command(const struct adapters *table, const struct load_command *command,
                         struct tenon_error *err)
{
    bool is_known = names_find(table, command->name) != NULL;

    if (!is_known && command->purpose == LOAD_FOR_PEER)
        return fail(err, TENON_ENOTFOUND, "the model %s has no adapter `%.200s`",
                    table->model->name, command->name);
    if (!is_known && check_new_name(table, command->name, err) != TENON_OK)
        return error_status(err);

    if (command->peer && !find_peer(table->config, command->peer))
        return fail(err, TENON_EINVAL, "`peer` is not among the configured peers");
    if (command->peer && !table->config->state_dir)
        return fail(err, TENON_EINVAL,
                    "a peer's weights are kept under state_dir, which is not set");
    if (command->peer || !command->source)
        return TENON_OK;

    if (!table->model->adapter_dir)
        return fail(err, TENON_EINVAL,
                    "`source` lies in adapter_dir, which this model does not set");
    if (leaves_folder(command->source))
        return fail(err, TENON_EINVAL, "`source` must be a relative path within adapter_dir");
    if (is_too_long(command->source))
        return fail(err, TENON_EINVAL, "`source` may have %d bytes, and each name in it %d",
                    MAX_SOURCE_BYTES, NAME_MAX);
    return TENON_OK;
}

static const char *keep_path(struct load *load, const char *folder, const char *middle,
                             const char *end)
{
    const char *path = arena_printf(&load->arena, "%s/%s%s", folder, middle, end);

    if (!path)
        error_set(&load->err, TENON_ENOMEM, "out of memory");
    return path;
}

/* Names may hold anything, so the file has their digest for its own. */
static const char *stored_path(struct load *load)
{
    const struct adapters *table = load->table;
    struct digest model = digest_chain_text((struct digest){0}, table->model->name);
    struct digest_text file = adapter_digest_text(digest_chain_text(model, load->name));

    return table->config->state_dir
               ? keep_path(load, table->config->state_dir, "adapters/", file.text)
               : NULL;
}

static void aim_at_peer(struct load *load, const struct load_command *command)
{
    const struct adapters *table = load->table;

    load->stored_path = stored_path(load);
    load->peer = (struct peer_source){
        .url = load_keep_text(load, find_peer(table->config, command->peer)),
        .secret = load_keep_text(load, table->config->cluster_secret),
        .model =
            load_keep_text(load, command->peer_model ? command->peer_model : table->model->name),
        .name = load_keep_text(load, command->source ? command->source : command->name),
    };
}

static void aim_at_files(struct load *load, const struct load_command *command)
{
    const struct known *known = names_find(load->table, command->name);
    const char *folder = load->table->model->adapter_dir;

    if (command->source) {
        load->source = keep_path(load, folder, command->source, "");
    } else if (known) {
        load->source = load_keep_text(load, known->configured_source ? known->configured_source
                                                                     : known->source);
    } else {
        load->source = folder ? keep_path(load, folder, command->name, "") : NULL;
        load->stored_path = stored_path(load);
    }
}

/* A peer gets what a request for that name would. */
static void aim_at_current(struct load *load, const struct load_command *command)
{
    struct adapters *table = load->table;
    const struct known *known = names_find(table, command->name);
    const struct slot *slot = slots_find(table, known);

    load->source = load_keep_text(load, known->source);
    if (command->continues_transfer && known->offered)
        load->copy = adapter_copy_ref(known->offered);
    else if (slot)
        load->copy = adapter_copy_ref(slot->copy);
    else if (known == table->active)
        load->copy = adapter_copy_ref(table->active_copy);
}

int adapters_start_load(struct adapters *adapters, const struct load_command *command,
                        struct load **out, struct tenon_error *err)
{
    int status = check_command(adapters, command, err);
    if (status != TENON_OK)
        return status;

    struct load *load = load_new(adapters, command->purpose, command->name);
    if (!load)
        return fail_memory(err);

    load->wanted_slot = command->slot;
    load->digest = load_keep_text(load, command->digest);
    load->on_done = command->on_done;
    load->context = command->context;

    if (command->purpose == LOAD_FOR_PEER)
        aim_at_current(load, command);
    else if (command->peer)
        aim_at_peer(load, command);
    else
        aim_at_files(load, command);

    load_start(load);
    *out = load;
    return TENON_OK;
}

void adapters_cancel_load(struct load *load)
{
    load->on_done = NULL;
    load->is_cancelled = true;
    table_wake(load->table);
}

void adapters_fail_commands(struct adapters *adapters, const struct tenon_error *err)
{
    struct load *load;

    adapters->stranding = *err;
    TAILQ_FOREACH (load, &adapters->loads, link) {
        if (load->purpose == LOAD_INTO_SLOT || load->purpose == LOAD_AND_ACTIVATE) {
            load->is_stranded = true;
            load->is_cancelled = true;
        }
    }
    table_wake(adapters);
}

void adapters_end_transfer(struct adapters *adapters, const char *name)
{
    struct known *known = names_find(adapters, name);

    if (known)
        adapter_copy_assign(&known->offered, NULL);
}

int adapters_activate(struct adapters *adapters, const char *name, struct tenon_error *err)
{
    struct known *known = names_find(adapters, name);

    if (!known && name[0])
        return fail(err, TENON_ENOTFOUND, "there is no adapter `%.200s`", name);
    if (known && !slots_find(adapters, known))
        return fail(err, TENON_EINVAL, "the adapter `%.200s` is in no slot: promote it instead",
                    name);

    names_set_active(adapters, known);
    return TENON_OK;
}
