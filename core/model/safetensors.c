#include "model/safetensors.h"

#include "base/arena.h"
#include "base/file.h"
#include "base/json.h"
#include "model/scaled.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SINGLE_NAME "model.safetensors"
#define INDEX_NAME "model.safetensors.index.json"

enum { MAX_HEADER_BYTES = 100 << 20, MAX_SHARDS = 1024 };

struct safetensors {
    const char *folder; /* only while opening, like the table */
    struct stored_table *table;
    struct scheme scheme;

    struct arena arena;
    struct source *shards[MAX_SHARDS];
    size_t n_shards;
};

static int look_for(const char *folder, const char *name, bool *is_there, struct tenon_error *err)
{
    char *path = file_join(folder, name);
    enum file_kind kind = FILE_ABSENT;
    int status = path ? file_classify(path, &kind, err) : fail_memory(err);

    *is_there = kind != FILE_ABSENT;
    free(path);
    return status;
}

int safetensors_look_in(const char *folder, bool *is_there, struct tenon_error *err)
{
    int status = look_for(folder, SINGLE_NAME, is_there, err);

    return status == TENON_OK && !*is_there ? look_for(folder, INDEX_NAME, is_there, err) : status;
}

static bool read_sizes(const json_t *array, size_t max_count, uint64_t *out)
{
    if (!json_is_array(array) || json_array_size(array) > max_count)
        return false;

    for (size_t i = 0; i < json_array_size(array); i++) {
        const json_t *item = json_array_get(array, i);

        if (!json_is_integer(item) || json_integer_value(item) < 0)
            return false;
        out[i] = (uint64_t)json_integer_value(item);
    }
    return true;
}

/* Leaves the offset counted from the start of the data. */
static int describe_tensor(const json_t *entry, struct stored_tensor *tensor,
                           struct tenon_error *err)
{
    const char *type_name = jsonx_get_text(entry, "dtype");
    const json_t *shape = jsonx_get(entry, "shape");
    const json_t *offsets = jsonx_get(entry, "data_offsets");
    uint64_t range[2] = {0};

    if (!type_name || !read_sizes(shape, STORED_MAX_DIMS, tensor->shape) ||
        json_array_size(offsets) != 2 || !read_sizes(offsets, 2, range) || range[0] > range[1])
        return fail(err, TENON_EINVAL, "tensor %s lacks a valid dtype, shape or data_offsets",
                    tensor->name);

    tensor->n_dims = (uint32_t)json_array_size(shape);
    tensor->offset = range[0];
    tensor->type = stored_type_by_name(type_name);
    if (!tensor->type)
        return stored_refuse_type(tensor->name, type_name, err);

    int status = stored_measure(tensor, err);
    if (status == TENON_OK && tensor->n_bytes != range[1] - range[0]) {
        return fail(err, TENON_EINVAL,
                    "tensor %s takes %" PRIu64 " bytes, but its shape and type need %" PRIu64,
                    tensor->name, range[1] - range[0], tensor->n_bytes);
    }
    return status;
}

static int read_header(const struct source *shard, json_t **out, uint64_t *data_start,
                       struct tenon_error *err)
{
    uint64_t len = 0;
    int status = source_read(shard, 0, &len, sizeof len, err);

    if (status != TENON_OK)
        return status;
    if (len > MAX_HEADER_BYTES || len > source_size(shard) - sizeof len)
        return fail(err, TENON_EINVAL, "the header is cut short or damaged: download it again");

    char *text = malloc(len + 1);
    if (!text)
        return fail_memory(err);

    status = source_read(shard, sizeof len, text, len, err);
    if (status == TENON_OK && jsonx_parse(text, len, out, err) != TENON_OK)
        status = error_wrap(err, "the header is damaged");
    else if (status == TENON_OK && !json_is_object(*out))
        status = fail(err, TENON_EINVAL, "the header is not a JSON object");

    free(text);
    *data_start = sizeof len + len;
    return status;
}

static int add_tensors(struct safetensors *files, const struct source *shard, json_t *header,
                       uint64_t data_start, struct tenon_error *err)
{
    const char *name;
    json_t *entry;

    json_object_foreach (header, name, entry) {
        struct stored_tensor tensor = {.source = shard};
        int status;

        if (strcmp(name, "__metadata__") == 0)
            continue;

        tensor.name = arena_copy(&files->arena, name, strlen(name));
        if (!tensor.name)
            return fail_memory(err);
        if ((status = describe_tensor(entry, &tensor, err)) != TENON_OK)
            return status;

        tensor.offset += data_start; /* JSON integers stop at 2^63, so this cannot wrap */
        if ((status = stored_add(files->table, &tensor, err)) != TENON_OK)
            return status;
    }
    return TENON_OK;
}

static int open_file(struct safetensors *files, const char *path, struct tenon_error *err)
{
    json_t *header = NULL;
    uint64_t data_start = 0;
    int status = source_open(path, &files->shards[files->n_shards], err);

    if (status != TENON_OK)
        return status;

    const struct source *shard = files->shards[files->n_shards++];
    if (read_header(shard, &header, &data_start, err) != TENON_OK ||
        add_tensors(files, shard, header, data_start, err) != TENON_OK)
        status = error_wrap(err, "%s", path);

    json_decref(header);
    return status;
}

static int open_shard(struct safetensors *files, const char *name, struct tenon_error *err)
{
    if (files->n_shards == MAX_SHARDS)
        return fail(err, TENON_ELIMIT, "%s has more than %d shards", files->folder, MAX_SHARDS);

    const char *path = arena_printf(&files->arena, "%s/%s", files->folder, name);
    if (!path)
        return fail_memory(err);

    int status = open_file(files, path, err);
    if (status == TENON_ENOTFOUND)
        return fail(err, status, "shard %s is missing: download the model again", path);
    return status;
}

/* Makes the shards' names the keys of `names`. Links are fine: the hub's cache is made of them. */
static int list_shards(const json_t *index, json_t *names, struct tenon_error *err)
{
    json_t *map = jsonx_get(index, "weight_map");
    const char *tensor;
    json_t *value;

    if (json_object_size(map) == 0)
        return fail(err, TENON_EINVAL, "weight_map is missing or empty");

    json_object_foreach (map, tensor, value) {
        const char *name = json_string_value(value);

        if (!name || strlen(name) != json_string_length(value))
            return fail(err, TENON_EINVAL, "the shard of tensor %s is not a file name", tensor);
        if (strchr(name, '/') || strcmp(name, "..") == 0)
            return fail(err, TENON_EINVAL,
                        "shard %s leaves the folder: shards must lie beside the index", name);
        if (json_object_set_new(names, name, json_null()) != 0)
            return fail_memory(err);
    }
    return TENON_OK;
}

static int open_shards(struct safetensors *files, struct tenon_error *err)
{
    const char *path = arena_printf(&files->arena, "%s/" INDEX_NAME, files->folder);
    json_t *names = json_object();
    json_t *index = NULL;
    const char *name;
    json_t *unused;

    int status = path && names ? jsonx_read_object(path, &index, err) : fail_memory(err);
    if (status == TENON_OK && list_shards(index, names, err) != TENON_OK)
        status = error_wrap(err, "%s", path);

    json_object_foreach (names, name, unused) {
        if (status == TENON_OK)
            status = open_shard(files, name, err);
    }

    json_decref(index);
    json_decref(names);
    return status;
}

static int read_scheme(struct safetensors *files, struct tenon_error *err)
{
    const char *path = arena_printf(&files->arena, "%s/config.json", files->folder);
    json_t *config = NULL;
    int status = path ? jsonx_read_object(path, &config, err) : fail_memory(err);

    if (status == TENON_ENOTFOUND)
        status = TENON_OK;
    if (status == TENON_OK && scheme_read(config, &files->scheme, err) != TENON_OK)
        status = error_wrap(err, "%s", path);

    json_decref(config);
    return status;
}

static int open_folder(struct safetensors *files, const char *folder, struct tenon_error *err)
{
    bool is_single;
    int status;

    files->folder = folder;
    if ((status = read_scheme(files, err)) != TENON_OK ||
        (status = look_for(folder, SINGLE_NAME, &is_single, err)) != TENON_OK)
        return status;
    return is_single ? open_shard(files, SINGLE_NAME, err) : open_shards(files, err);
}

static int open_with(int (*open_path)(struct safetensors *, const char *, struct tenon_error *),
                     const char *path, struct stored_table *table, struct safetensors **out,
                     struct tenon_error *err)
{
    struct safetensors *files = calloc(1, sizeof *files);

    if (!files)
        return fail_memory(err);
    files->table = table;

    int status = open_path(files, path, err);
    if (status == TENON_OK &&
        (stored_finish(table, err) != TENON_OK ||
         (files->folder && scaled_join(table, &files->scheme, &files->arena, err) != TENON_OK)))
        status = error_wrap(err, "%s", path);

    if (status != TENON_OK) {
        stored_free(table);
        safetensors_free(files);
        return status;
    }
    *out = files;
    return TENON_OK;
}

int safetensors_open(const char *folder, struct stored_table *table, struct safetensors **out,
                     struct tenon_error *err)
{
    return open_with(open_folder, folder, table, out, err);
}

int safetensors_open_file(const char *path, struct stored_table *table, struct safetensors **out,
                          struct tenon_error *err)
{
    return open_with(open_file, path, table, out, err);
}

void safetensors_free(struct safetensors *files)
{
    if (!files)
        return;

    for (size_t i = 0; i < files->n_shards; i++)
        source_free(files->shards[i]);
    arena_free(&files->arena);
    free(files);
}
