/* hub.c: which files a model needs, and whether the cache has them or the hub must be asked. */
#include "model/hub.h"

#include "base/array.h"
#include "base/file.h"
#include "base/json.h"
#include "config/source.h"
#include "model/arch/arch.h"
#include "model/folder.h"
#include "model/hub/blob.h"
#include "model/hub/cache.h"
#include "model/hub/client.h"
#include "model/hub/listing.h"
#include "model/split.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CONFIG "config.json"
#define TOKENIZER "tokenizer.json"
#define WEIGHTS "model.safetensors"
#define WEIGHTS_INDEX "model.safetensors.index.json"

enum { MAX_LISTED_BYTES = 700 };

enum need {
    NEED_ALWAYS,
    NEED_UNLESS_DRAFT,
    NEED_USUALLY, /* a snapshot lacks it only if the cache knows that the repository does */
    NEED_IF_PRESENT,
};

/* These come before the weights, so a snapshot of ours that has its weights is whole. */
static const struct {
    const char *name;
    enum need need;
} small_files[] = {
    {CONFIG, NEED_ALWAYS},
    {"generation_config.json", NEED_IF_PRESENT},
    {TOKENIZER, NEED_UNLESS_DRAFT},
    {"tokenizer_config.json", NEED_USUALLY},
    {"special_tokens_map.json", NEED_IF_PRESENT},
    {"chat_template.jinja", NEED_IF_PRESENT},
    {"chat_template.json", NEED_IF_PRESENT},
    {"additional_chat_templates/tool_use.jinja", NEED_IF_PRESENT},
};

/* Sets of file names are the keys of a JSON object, which keeps their order. */
static int add_name(json_t *names, const char *name, struct tenon_error *err)
{
    return json_object_set_new_nocheck(names, name, json_null()) == 0 ? TENON_OK : fail_memory(err);
}

static int add_shards(const struct repo *repo, json_t *names, struct tenon_error *err)
{
    char path[PATH_MAX];
    json_t *index = NULL;
    int status = cache_path(repo, path, err, "snapshots/%s/" WEIGHTS_INDEX, repo->commit);

    if (status != TENON_OK || (status = jsonx_read_object(path, &index, err)) != TENON_OK)
        return status;

    json_t *map = jsonx_get(index, "weight_map");
    const char *tensor;
    json_t *shard;

    if (json_object_size(map) == 0)
        status = fail(err, TENON_EINVAL, WEIGHTS_INDEX " has no weight_map");

    json_object_foreach (map, tensor, shard) {
        const char *name = json_string_value(shard);

        if (repo_is_file_name(name))
            status = add_name(names, name, err);
        else
            status = fail(err, TENON_EINVAL, WEIGHTS_INDEX " has a bad file name for %s", tensor);
        if (status != TENON_OK)
            break;
    }
    json_decref(index);
    return status;
}

/* A GGUF file's name, or those of all its parts. */
static int add_parts(const char *gguf, json_t *names, struct tenon_error *err)
{
    char *part = strdup(gguf);
    int status = part ? TENON_OK : fail_memory(err);

    for (uint32_t i = 0; status == TENON_OK && i < split_count(gguf); i++) {
        split_rename(part, i);
        status = add_name(names, part, err);
    }
    free(part);
    return status;
}

/* *out is NULL if the snapshot has no valid one. */
static int read_config(const struct repo *repo, json_t **out, struct tenon_error *err)
{
    char path[PATH_MAX];
    int status = cache_path(repo, path, err, "snapshots/%s/" CONFIG, repo->commit);

    *out = NULL;
    return status == TENON_OK ? cache_read_json(path, out, err) : status;
}

/* A draft model has none of its own. */
static int needs_tokenizer(const struct repo *repo, bool *is_needed, struct tenon_error *err)
{
    json_t *config;
    int status = read_config(repo, &config, err);

    *is_needed = !json_is_object(jsonx_get(config, "dflash_config"));
    json_decref(config);
    return status;
}

static int expect_cached(const struct repo *repo, const char *name, struct tenon_error *err)
{
    char path[PATH_MAX];
    int64_t size_bytes;
    int status = cache_find(repo, name, path, &size_bytes, err);

    if (status == TENON_OK && size_bytes < 0)
        return fail(err, TENON_ENOTFOUND, "the cache in %s lacks its %s", repo->environment.cache,
                    name);
    return status;
}

static int expect_cached_weights(const struct repo *repo, const char *gguf, struct tenon_error *err)
{
    int status;

    if (!gguf) {
        if ((status = expect_cached(repo, WEIGHTS, err)) != TENON_ENOTFOUND)
            return status;
        if ((status = expect_cached(repo, WEIGHTS_INDEX, err)) != TENON_OK)
            return status == TENON_ENOTFOUND ? expect_cached(repo, WEIGHTS, err) : status;
    }

    json_t *names = json_object();
    if (!names)
        return fail_memory(err);

    status = gguf ? add_parts(gguf, names, err) : add_shards(repo, names, err);
    for (void *at = json_object_iter(names); at && status == TENON_OK;
         at = json_object_iter_next(names, at))
        status = expect_cached(repo, json_object_iter_key(at), err);
    json_decref(names);
    return status;
}

static int expect_if_needed(const struct repo *repo, const char *name, enum need need,
                            struct tenon_error *err)
{
    struct tenon_error lack = ERROR_INIT;
    bool is_needed = need == NEED_ALWAYS;
    int status = expect_cached(repo, name, &lack);

    if (status != TENON_ENOTFOUND) {
        *err = lack;
        return status;
    }

    if (need == NEED_UNLESS_DRAFT && (status = needs_tokenizer(repo, &is_needed, err)) != TENON_OK)
        return status;
    if (!is_needed) {
        is_needed = need == NEED_USUALLY;
        if ((status = cache_expects(repo, name, &is_needed, err)) != TENON_OK || !is_needed)
            return status;
    }

    *err = lack;
    return TENON_ENOTFOUND;
}

/* Fails, saying what is missing, unless the cache has a whole revision. */
static int find_in_cache(struct repo *repo, const char *gguf, struct tenon_error *err)
{
    int status = cache_read_ref(repo, repo->commit, err);

    for (size_t i = 0; status == TENON_OK && !gguf && i < COUNT(small_files); i++)
        status = expect_if_needed(repo, small_files[i].name, small_files[i].need, err);
    return status == TENON_OK ? expect_cached_weights(repo, gguf, err) : status;
}

/* Says what the repository lacks, and which GGUF files it offers. */
static int refuse_lacking(const struct repo *repo, const char *what, struct tenon_error *err)
{
    struct buf list = {0};
    size_t n_unlisted = 0;

    for (size_t i = 0; i < repo->n_files; i++) {
        const char *name = repo->files[i].name;

        if (!source_ends_in_gguf(name) || split_index(name) > 0)
            continue;
        if (list.len > 0 && list.len + strlen(name) > MAX_LISTED_BYTES)
            n_unlisted++;
        else if (list.len > 0)
            buf_printf(&list, ", %s", name);
        else
            buf_printf(&list, "; choose one of its GGUF files, as %s:FILE, from %s", repo->id,
                       name);
    }
    if (n_unlisted > 0)
        buf_printf(&list, " and %zu more", n_unlisted);

    error_set(err, TENON_ENOTFOUND, "the repository has no %s%s", what, buf_text(&list));
    buf_free(&list);
    return TENON_ENOTFOUND;
}

static int find_listed(const struct repo *repo, const char *name, const struct repo_file **file,
                       struct tenon_error *err)
{
    if (!(*file = listing_find(repo, name)))
        return refuse_lacking(repo, name, err);

    /* The hub masks the hashes of a gated repository. */
    if (!(*file)->hash)
        return fail(err, TENON_EUNAVAILABLE,
                    "the hub gave no valid checksum and size for %s; for a gated model, accept its "
                    "terms on its page and set HF_TOKEN",
                    name);
    return TENON_OK;
}

/* Fetches a file that says which others are needed. */
static int fetch_first(struct repo *repo, const char *name, struct tenon_error *err)
{
    const struct repo_file *file;
    int status = find_listed(repo, name, &file, err);

    return status == TENON_OK ? blob_fetch(repo, file, err) : status;
}

static int plan_folder(struct repo *repo, json_t *names, struct tenon_error *err)
{
    bool lacks_tokenizer = false;
    int status = TENON_OK;

    if (!listing_find(repo, WEIGHTS) && !listing_find(repo, WEIGHTS_INDEX))
        return refuse_lacking(repo, "weights in " WEIGHTS, err);

    if (!listing_find(repo, TOKENIZER) && (status = fetch_first(repo, CONFIG, err)) == TENON_OK &&
        (status = needs_tokenizer(repo, &lacks_tokenizer, err)) == TENON_OK && lacks_tokenizer)
        return refuse_lacking(repo, TOKENIZER, err);

    for (size_t i = 0; status == TENON_OK && i < COUNT(small_files); i++) {
        if (listing_find(repo, small_files[i].name) || small_files[i].need == NEED_ALWAYS)
            status = add_name(names, small_files[i].name, err);
        else if (small_files[i].need == NEED_USUALLY)
            status = cache_mark_absent(repo, small_files[i].name, err);
    }
    if (status != TENON_OK)
        return status;
    if (listing_find(repo, WEIGHTS))
        return add_name(names, WEIGHTS, err);

    if ((status = fetch_first(repo, WEIGHTS_INDEX, err)) != TENON_OK)
        return status;
    return add_shards(repo, names, err);
}

/* Spares the download of weights that could never run. Loading reports any other fault. */
static int check_supported(const struct repo *repo, struct tenon_error *err)
{
    const struct architecture *architecture;
    json_t *config;
    int status = read_config(repo, &config, err);
    const char *type = jsonx_get_text(config, "model_type");

    if (type && (status = arch_find(type, &architecture, err)) == TENON_OK)
        status = folder_check_config(config, err);
    json_decref(config);
    return status == TENON_EUNSUPPORTED ? status : TENON_OK;
}

static int fetch_all(struct repo *repo, json_t *names, struct tenon_error *err)
{
    const struct repo_file *file;
    uint64_t missing_bytes = 0;
    const char *name;
    json_t *unused;
    int status;

    repo->done_bytes = 0;
    json_object_foreach (names, name, unused) {
        if ((status = find_listed(repo, name, &file, err)) != TENON_OK)
            return status;
        repo->total_bytes += file->size_bytes;
        missing_bytes += blob_missing_bytes(repo, file);
    }

    repo->reports_progress = missing_bytes > 0;
    if (missing_bytes > 0 && (status = cache_check_space(repo, missing_bytes, err)) != TENON_OK)
        return status;

    json_object_foreach (names, name, unused) {
        status = blob_fetch(repo, listing_find(repo, name), err);
        if (status == TENON_OK && strcmp(name, CONFIG) == 0)
            status = check_supported(repo, err);
        if (status != TENON_OK)
            return status;
    }
    return TENON_OK;
}

static int fetch(struct repo *repo, const char *gguf, struct tenon_error *err)
{
    int status = environment_read_token(&repo->arena, &repo->environment, err);

    if (status != TENON_OK || (status = client_new(repo, &repo->client, err)) != TENON_OK)
        return status;

    /* A mistyped path can look like a hub name. */
    if ((status = listing_fetch(repo, err)) != TENON_OK) {
        if (gguf || status == TENON_ECANCELLED || status == TENON_ENOMEM)
            return status;
        return error_wrap(err, "no such file or folder here, and as a hub name");
    }

    json_t *names = json_object();

    if (!names)
        return fail_memory(err);

    status = gguf ? add_parts(gguf, names, err) : plan_folder(repo, names, err);
    if (status == TENON_OK)
        status = fetch_all(repo, names, err);
    json_decref(names);

    /* Last, so that the old revision stays in use until the new one is whole. */
    return status != TENON_OK ? status : cache_write_ref(repo, err);
}

static int resolve_name(struct repo *repo, const char *source, char path[PATH_MAX],
                        struct tenon_error *err)
{
    size_t id_len = strcspn(source, ":");
    int owner_len = (int)strcspn(source, "/");
    const char *gguf = source[id_len] == ':' ? source + id_len + 1 : NULL;
    int status = environment_read(&repo->arena, &repo->environment, err);

    if (status != TENON_OK)
        return status;
    if (gguf && (!repo_is_file_name(gguf) || !source_ends_in_gguf(gguf)))
        return fail(err, TENON_EINVAL,
                    "after the colon comes the whole name of a .gguf file in the repository");

    repo->current_file = repo->id = arena_copy(&repo->arena, source, id_len);
    if (!repo->id || !(repo->folder = arena_printf(&repo->arena, "models--%.*s--%s", owner_len,
                                                   source, repo->id + owner_len + 1)))
        return fail_memory(err);

    status = find_in_cache(repo, gguf, err);
    repo->reports_progress = status != TENON_OK;

    bool is_offline = repo->options->offline || repo->environment.offline;

    /* Asking the hub would put its newest revision in the place of one that may be whole. */
    if (cache_is_breakdown(status) && (is_offline || !repo->options->refresh))
        return status;

    if (is_offline) {
        if (status != TENON_OK)
            return error_wrap(err, "no such file or folder here, and downloads are off%s",
                              repo->environment.offline ? " (HF_HUB_OFFLINE)" : "");
    } else if (status != TENON_OK || repo->options->refresh) {
        if ((status = fetch(repo, gguf, err)) != TENON_OK)
            return status;
    }
    return cache_path(repo, path, err, "snapshots/%s%s%s", repo->commit, gguf ? "/" : "",
                      gguf ? gguf : "");
}

static int refuse_path(const char *source, struct tenon_error *err)
{
    if (errno != ENOENT)
        return fail_errno(err, "cannot open %s", source);
    if (strstr(source, ":/"))
        return fail(err, TENON_ENOTFOUND,
                    "a model cannot be given as a URL; write owner/name or owner/name:file.gguf");
    return fail(err, TENON_ENOTFOUND,
                "%s: no such file or folder (a model on the hub is written owner/name or "
                "owner/name:file.gguf)",
                source);
}

int hub_resolve(const char *source, const struct hub_options *options, char **path,
                struct tenon_error *err)
{
    char cached[PATH_MAX];
    bool is_local;

    *path = NULL;
    if (file_probe(source, F_OK, &is_local, err) != TENON_OK)
        return error_status(err);
    if (is_local)
        return (*path = strdup(source)) ? TENON_OK : fail_memory(err);
    if (!source_is_hub_name(source))
        return refuse_path(source, err);

    struct repo repo = {.options = options};
    int status = resolve_name(&repo, source, cached, err);

    client_free(repo.client);
    free(repo.files);
    arena_free(&repo.arena);

    if (status != TENON_OK)
        return error_wrap(err, "%s", source);
    return (*path = strdup(cached)) ? TENON_OK : fail_memory(err);
}
