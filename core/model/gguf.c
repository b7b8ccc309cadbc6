#include "model/gguf.h"

#include "base/array.h"
#include "model/gguf_parts.h"
#include "model/stored.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_HEADER_BYTES = 256 << 20,
    MAX_KEYS = 1 << 16,
    MAX_DIMS = 4,
    MAX_ARRAY_DEPTH = 4,
    DEFAULT_ALIGNMENT = 32,
};

/* For a string or an array, the fewest bytes that it can take. */
static const uint8_t VALUE_BYTES[N_TYPES] = {
    [U8] = 1,   [I8] = 1,     [U16] = 2,    [I16] = 2, [U32] = 4, [I32] = 4, [F32] = 4,
    [BOOL] = 1, [STRING] = 8, [ARRAY] = 12, [U64] = 8, [I64] = 8, [F64] = 8,
};

/* Call this before allocating for a count that the file gave. */
static int check_room(const struct gguf *gguf, uint64_t count, uint64_t item_bytes,
                      struct tenon_error *err)
{
    if (count > (source_size(gguf->source) - gguf->position) / item_bytes)
        return fail(err, TENON_EINVAL, "the header is cut short or damaged: download it again");
    if (count > (MAX_HEADER_BYTES - gguf->position) / item_bytes)
        return fail(err, TENON_ELIMIT, "the header is past the limit of %d MiB",
                    MAX_HEADER_BYTES >> 20);
    return TENON_OK;
}

static int slide_window(struct gguf *gguf, struct tenon_error *err)
{
    uint64_t left = source_size(gguf->source) - gguf->position;
    size_t len = left < GGUF_WINDOW_BYTES ? left : GGUF_WINDOW_BYTES;

    gguf->window_start = gguf->position;
    gguf->window_end = gguf->position + len;
    return source_read(gguf->source, gguf->position, gguf->window, len, err);
}

static int read_bytes(struct gguf *gguf, void *out, size_t len, struct tenon_error *err)
{
    int status = check_room(gguf, len, 1, err);

    if (status != TENON_OK)
        return status;

    for (size_t done = 0; done < len;) {
        if (gguf->position == gguf->window_end && (status = slide_window(gguf, err)) != TENON_OK)
            return status;

        size_t at_hand = gguf->window_end - gguf->position;
        size_t n = at_hand < len - done ? at_hand : len - done;

        memcpy((char *)out + done, gguf->window + (gguf->position - gguf->window_start), n);
        gguf->position += n;
        done += n;
    }
    return TENON_OK;
}

static int read_string(struct gguf *gguf, struct gguf_string *out, struct tenon_error *err)
{
    uint64_t len = 0;
    int status;

    if ((status = read_bytes(gguf, &len, sizeof len, err)) != TENON_OK ||
        (status = check_room(gguf, len, 1, err)) != TENON_OK)
        return status;

    char *text = arena_alloc(&gguf->arena, len + 1, 1);
    if (!text)
        return fail_memory(err);

    *out = (struct gguf_string){text, len};
    return read_bytes(gguf, text, len, err);
}

/* Arrays of arrays are passed over, since no key that we use has one. */
static int read_value(struct gguf *gguf, uint32_t type, int depth, struct entry *entry,
                      struct tenon_error *err)
{
    uint64_t count = 1;
    int status;

    entry->is_array = type == ARRAY;
    if (entry->is_array && ((status = read_bytes(gguf, &type, sizeof type, err)) != TENON_OK ||
                            (status = read_bytes(gguf, &count, sizeof count, err)) != TENON_OK))
        return status;

    if (type >= N_TYPES)
        return fail(err, TENON_EINVAL, "value type %u is unknown", type);
    if (depth > MAX_ARRAY_DEPTH)
        return fail(err, TENON_ELIMIT, "arrays are nested more than %d deep", MAX_ARRAY_DEPTH);
    if ((status = check_room(gguf, count, VALUE_BYTES[type], err)) != TENON_OK)
        return status;

    entry->type = type;
    entry->count = count;
    if (type == ARRAY) {
        struct entry inner;

        for (size_t i = 0; i < count && status == TENON_OK; i++)
            status = read_value(gguf, ARRAY, depth + 1, &inner, err);
        return status;
    }

    size_t item_bytes = type == STRING ? sizeof(struct gguf_string) : VALUE_BYTES[type];
    entry->items = arena_alloc(&gguf->arena, count, item_bytes);
    if (!entry->items)
        return fail_memory(err);
    if (type != STRING)
        return read_bytes(gguf, entry->items, count * item_bytes, err);

    for (size_t i = 0; i < count && status == TENON_OK; i++)
        status = read_string(gguf, (struct gguf_string *)entry->items + i, err);
    return status;
}

static int read_entry(struct gguf *gguf, struct entry *entry, struct tenon_error *err)
{
    struct gguf_string key;
    uint32_t type = 0;
    int status;

    if ((status = read_string(gguf, &key, err)) != TENON_OK ||
        (status = read_bytes(gguf, &type, sizeof type, err)) != TENON_OK)
        return status;

    entry->key = key.text;
    if (read_value(gguf, type, 0, entry, err) != TENON_OK)
        return error_wrap(err, "key %.100s", key.text);
    return TENON_OK;
}

static int read_entries(struct gguf *gguf, struct tenon_error *err)
{
    uint64_t count = 0;
    int status;

    if ((status = read_bytes(gguf, &gguf->n_tensors, sizeof gguf->n_tensors, err)) != TENON_OK ||
        (status = read_bytes(gguf, &count, sizeof count, err)) != TENON_OK)
        return status;
    if (count > MAX_KEYS)
        return fail(err, TENON_ELIMIT, "it has %" PRIu64 " keys, past the limit of %d", count,
                    MAX_KEYS);

    gguf->entries = arena_alloc(&gguf->arena, count, sizeof *gguf->entries);
    if (!gguf->entries)
        return fail_memory(err);

    for (; gguf->n_entries < count; gguf->n_entries++) {
        if ((status = read_entry(gguf, &gguf->entries[gguf->n_entries], err)) != TENON_OK)
            return status;
    }

    qsort(gguf->entries, count, sizeof *gguf->entries, gguf_compare_keys);
    for (size_t i = 1; i < count; i++) {
        if (gguf_compare_keys(&gguf->entries[i - 1], &gguf->entries[i]) == 0)
            return fail(err, TENON_EINVAL, "key %.100s is there twice", gguf->entries[i].key);
    }
    return TENON_OK;
}

static int read_version(struct gguf *gguf, struct tenon_error *err)
{
    char start[9] = {0};
    uint64_t size = source_size(gguf->source);
    uint32_t version = 0;
    int status =
        source_read(gguf->source, 0, start, size < sizeof start ? size : sizeof start, err);

    if (status != TENON_OK)
        return status;

    if (memcmp(start, "GGUF", 4) != 0) {
        if (start[8] == '{' && start[7] == 0)
            return fail(
                err, TENON_EINVAL,
                "this is a safetensors file: name the folder that holds it and config.json");
        return fail(err, TENON_EINVAL,
                    "this is not a GGUF file: a model is a GGUF file or a Hugging Face folder");
    }

    if ((status = read_bytes(gguf, start, 4, err)) != TENON_OK ||
        (status = read_bytes(gguf, &version, sizeof version, err)) != TENON_OK)
        return status;

    if (version == 2 || version == 3)
        return TENON_OK;
    if (__builtin_bswap32(version) == 2 || __builtin_bswap32(version) == 3)
        return fail(err, TENON_EUNSUPPORTED, "the file is big-endian: use a little-endian one");
    return fail(err, TENON_EUNSUPPORTED, "GGUF version %u is not supported, only 2 and 3", version);
}

static int open_file(const char *path, struct gguf **out, struct tenon_error *err)
{
    struct gguf *gguf = calloc(1, sizeof *gguf);

    if (!gguf)
        return fail_memory(err);

    int status = source_open(path, &gguf->source, err);
    if (status == TENON_OK &&
        (read_version(gguf, err) != TENON_OK || read_entries(gguf, err) != TENON_OK ||
         split_read(gguf, path, &gguf->split, err) != TENON_OK))
        status = error_wrap(err, "%s", path);

    if (status != TENON_OK) {
        gguf_free(gguf);
        return status;
    }
    *out = gguf;
    return TENON_OK;
}

/* Opens another part of the file that `known` is a part of. */
static int open_part(const struct gguf *known, uint32_t index, struct gguf **out,
                     struct tenon_error *err)
{
    const struct split *split = &known->split;
    char *path = strdup(source_path(known->source));
    struct gguf *part = NULL;

    if (!path)
        return fail_memory(err);
    split_rename(path, index);

    int status = open_file(path, &part, err);
    if (status == TENON_ENOTFOUND)
        error_set(err, status, "part %u of %u is missing: there is no %s", index + 1,
                  split->n_parts, path);
    else if (part &&
             (part->split.n_parts != split->n_parts || part->split.n_tensors != split->n_tensors))
        status = fail(err, TENON_EINVAL, "%s is not from the same model as part %u", path,
                      split->index + 1);

    if (status == TENON_OK)
        *out = part;
    else
        gguf_free(part);
    free(path);
    return status;
}

int gguf_open(const char *path, struct gguf **out, struct tenon_error *err)
{
    struct gguf *named = NULL;
    int status = open_file(path, &named, err);

    if (!named)
        return status;
    if (named->split.index == 0) {
        *out = named;
        return TENON_OK;
    }

    status = open_part(named, 0, out, err);
    gguf_free(named);
    return status;
}

void gguf_free(struct gguf *gguf)
{
    for (struct gguf *next; gguf; gguf = next) {
        next = gguf->next_part;
        source_free(gguf->source);
        arena_free(&gguf->arena);
        free(gguf);
    }
}

/* Leaves the offset counted from the start of the data, which is not yet known. */
static int read_tensor(struct gguf *gguf, struct stored_tensor *tensor, struct tenon_error *err)
{
    struct gguf_string name;
    uint64_t innermost_first[MAX_DIMS] = {0};
    uint32_t type_id = 0;
    uint32_t n_dims = 0;
    int status;

    if ((status = read_string(gguf, &name, err)) != TENON_OK ||
        (status = read_bytes(gguf, &n_dims, sizeof n_dims, err)) != TENON_OK)
        return status;
    if (n_dims > MAX_DIMS)
        return fail(err, TENON_EINVAL, "tensor %.100s has %u dimensions, and the most is %d",
                    name.text, n_dims, MAX_DIMS);

    *tensor = (struct stored_tensor){.name = name.text, .n_dims = n_dims, .source = gguf->source};
    if ((status = read_bytes(gguf, innermost_first, n_dims * sizeof(uint64_t), err)) != TENON_OK ||
        (status = read_bytes(gguf, &type_id, sizeof type_id, err)) != TENON_OK ||
        (status = read_bytes(gguf, &tensor->offset, sizeof tensor->offset, err)) != TENON_OK)
        return status;

    for (uint32_t i = 0; i < n_dims; i++)
        tensor->shape[i] = innermost_first[n_dims - 1 - i];

    tensor->type = stored_type_by_id(type_id);
    if (!tensor->type)
        return fail(err, TENON_EUNSUPPORTED, "tensor %.100s has the unknown type %u", name.text,
                    type_id);
    return stored_measure(tensor, err);
}

static int place_tensor(struct stored_tensor *tensor, uint64_t data_start, uint32_t alignment,
                        struct tenon_error *err)
{
    if (tensor->offset % alignment != 0)
        return fail(err, TENON_EINVAL, "the offset of tensor %s is not aligned to %u bytes",
                    tensor->name, alignment);
    if (__builtin_add_overflow(tensor->offset, data_start, &tensor->offset))
        return fail(err, TENON_EINVAL, "the offset of tensor %s overflows", tensor->name);
    return TENON_OK;
}

static int add_tensors(struct gguf *gguf, struct stored_table *table, struct tenon_error *err)
{
    uint32_t alignment = DEFAULT_ALIGNMENT;
    int status = gguf_get_u32(gguf, "general.alignment", &alignment, err);

    if (status != TENON_OK)
        return status;
    if (alignment == 0 || (alignment & (alignment - 1)) != 0)
        return fail(err, TENON_EINVAL, "general.alignment is %u, but must be a power of two",
                    alignment);
    if (gguf->n_tensors > STORED_MAX_TENSORS)
        return fail(err, TENON_ELIMIT, "it has %" PRIu64 " tensors, past the limit of %d",
                    gguf->n_tensors, STORED_MAX_TENSORS);

    struct stored_tensor *tensors = calloc(gguf->n_tensors + 1, sizeof *tensors);
    if (!tensors)
        return fail_memory(err);

    for (size_t i = 0; i < gguf->n_tensors && status == TENON_OK; i++)
        status = read_tensor(gguf, &tensors[i], err);

    uint64_t data_start = (gguf->position + alignment - 1) / alignment * alignment;
    for (size_t i = 0; i < gguf->n_tensors && status == TENON_OK; i++) {
        if ((status = place_tensor(&tensors[i], data_start, alignment, err)) == TENON_OK)
            status = stored_add(table, &tensors[i], err);
    }

    free(tensors);
    return status;
}

int gguf_read_tensors(struct gguf *gguf, struct stored_table *table, struct tenon_error *err)
{
    const struct split *split = &gguf->split;
    int status = add_tensors(gguf, table, err);
    struct gguf *last = gguf;

    if (status != TENON_OK && split->n_parts > 1)
        return error_wrap(err, "part 1");

    for (uint32_t i = 1; i < split->n_parts && status == TENON_OK; i++) {
        if ((status = open_part(gguf, i, &last->next_part, err)) != TENON_OK)
            return status;

        last = last->next_part;
        if (add_tensors(last, table, err) != TENON_OK)
            return error_wrap(err, "%s", source_path(last->source));
    }

    if (status != TENON_OK || (status = stored_finish(table, err)) != TENON_OK)
        return status;
    if (split->n_tensors != 0 && table->count != split->n_tensors)
        return fail(err, TENON_EINVAL,
                    "its %u parts hold %zu tensors, and should hold %u: one is from another file",
                    split->n_parts, table->count, split->n_tensors);
    return TENON_OK;
}
