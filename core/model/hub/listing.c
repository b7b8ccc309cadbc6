#include "model/hub/listing.h"

#include "base/array.h"
#include "base/json.h"
#include "model/hub/client.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_REPLY_BYTES = 16 << 20, MAX_PAGES = 200, MAX_FILES = 200000 };

/* Small enough that the sizes of all files add up without overflow. */
#define MAX_FILE_BYTES (INT64_C(1) << 46)

static int store_reply(struct download *download, const char *bytes, size_t len,
                       struct tenon_error *err)
{
    struct buf *reply = download->context;

    buf_truncate(reply, download->have_bytes);
    buf_append(reply, bytes, len);
    return reply->failed ? fail_memory(err) : TENON_OK;
}

/* Replaces *url with the next page's, or NULL. */
static int get_json(struct repo *repo, const char **url, json_t **out, struct tenon_error *err)
{
    struct buf reply = {0};
    struct download download = {*url, MAX_REPLY_BYTES, .store = store_reply, .context = &reply};
    int status = *url ? client_get(repo->client, &download, err) : fail_memory(err);

    if (status == TENON_OK &&
        (status = jsonx_parse(buf_text(&reply), download.have_bytes, out, err)) == TENON_EINVAL)
        status =
            fail(err, TENON_EIO, "the hub's reply is not JSON; check HF_ENDPOINT and any proxy");

    *url = download.next_url;
    buf_free(&reply);
    return status;
}

static int fetch_commit(struct repo *repo, struct tenon_error *err)
{
    const char *url = arena_printf(&repo->arena, "%s/api/models/%s/revision/main",
                                   repo->environment.endpoint, repo->id);
    json_t *info = NULL;
    int status = get_json(repo, &url, &info, err);

    if (status != TENON_OK)
        return status;

    const char *commit = jsonx_get_text(info, "sha");

    if (repo_is_hash(commit, SHA1_DIGITS))
        memcpy(repo->commit, commit, sizeof repo->commit);
    else
        status = fail(err, TENON_EIO, "the hub's reply has no valid commit hash");
    json_decref(info);
    return status;
}

/* A bad hash is an error only if that file is wanted. */
static int add_entry(struct repo *repo, const json_t *entry, struct tenon_error *err)
{
    const char *type = jsonx_get_text(entry, "type");
    const char *name = jsonx_get_text(entry, "path");
    const json_t *lfs = jsonx_get(entry, "lfs");
    const char *hash = jsonx_get_text(lfs ? lfs : entry, "oid");
    const json_t *size = jsonx_get(lfs ? lfs : entry, "size");
    json_int_t size_bytes = json_is_integer(size) ? json_integer_value(size) : -1;

    if (!type || strcmp(type, "file") != 0 || !repo_is_file_name(name))
        return TENON_OK;
    if (repo->n_files == MAX_FILES)
        return fail(err, TENON_ELIMIT, "the repository has more than %d files", MAX_FILES);

    struct repo_file file = {.name = arena_copy(&repo->arena, name, strlen(name))};

    if (!file.name || !array_reserve(repo->files, repo->files_capacity, repo->n_files + 1))
        return fail_memory(err);

    if (repo_is_hash(hash, lfs ? SHA256_DIGITS : SHA1_DIGITS) && size_bytes >= 0 &&
        size_bytes <= MAX_FILE_BYTES) {
        file.size_bytes = (uint64_t)size_bytes;
        if (!(file.hash = arena_copy(&repo->arena, hash, strlen(hash))))
            return fail_memory(err);
    }
    repo->files[repo->n_files++] = file;
    return TENON_OK;
}

static int fetch_page(struct repo *repo, const char **url, struct tenon_error *err)
{
    json_t *page = NULL;
    int status = get_json(repo, url, &page, err);

    if (status == TENON_OK && !json_is_array(page))
        status = fail(err, TENON_EIO, "the hub's reply is not a list of files");
    for (size_t i = 0; status == TENON_OK && i < json_array_size(page); i++)
        status = add_entry(repo, json_array_get(page, i), err);

    json_decref(page);
    return status;
}

static int compare_files(const void *a, const void *b)
{
    return strcmp(((const struct repo_file *)a)->name, ((const struct repo_file *)b)->name);
}

int listing_fetch(struct repo *repo, struct tenon_error *err)
{
    int status = fetch_commit(repo, err);

    if (status != TENON_OK)
        return status;

    const char *url = arena_printf(&repo->arena, "%s/api/models/%s/tree/%s?recursive=true",
                                   repo->environment.endpoint, repo->id, repo->commit);
    unsigned n_pages = 0;

    do {
        if (++n_pages > MAX_PAGES)
            return fail(err, TENON_ELIMIT, "the list of files has more than %d pages", MAX_PAGES);
        if ((status = fetch_page(repo, &url, err)) != TENON_OK)
            return status;
    } while (url);

    if (repo->n_files > 0)
        qsort(repo->files, repo->n_files, sizeof *repo->files, compare_files);
    return TENON_OK;
}

const struct repo_file *listing_find(const struct repo *repo, const char *name)
{
    if (repo->n_files == 0)
        return NULL;
    return bsearch(&(struct repo_file){.name = name}, repo->files, repo->n_files,
                   sizeof *repo->files, compare_files);
}
