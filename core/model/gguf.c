#include "model/gguf.h"

#include "base/arena.h"
#include "base/array.h"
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
    WINDOW_BYTES = 65536,
};

enum value_type { U8, I8, U16, I16, U32, I32, F32, BOOL, STRING, ARRAY, U64, I64, F64, N_TYPES };

/* For a string or an array, the fewest bytes that it can take. */
static const uint8_t VALUE_BYTES[N_TYPES] = {
    [U8] = 1,   [I8] = 1,     [U16] = 2,    [I16] = 2, [U32] = 4, [I32] = 4, [F32] = 4,
    [BOOL] = 1, [STRING] = 8, [ARRAY] = 12, [U64] = 8, [I64] = 8, [F64] = 8,
};

/* A single value is held as an array of one. */
struct entry {
    const char *key;
    uint32_t type;
    bool is_array;
    size_t count;
    void *items;
};

struct gguf {
    struct source *source;
    struct arena arena;
    struct entry *entries;
    size_t n_entries;
    uint64_t n_tensors;

    /* The header's length is stored nowhere, so it is read through a sliding window. */
    uint64_t position;
    uint64_t window_start;
    uint64_t window_end;
    char window[WINDOW_BYTES];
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
    size_t len = left < WINDOW_BYTES ? left : WINDOW_BYTES;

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

static int compare_keys(const void *left, const void *right)
{
    const struct entry *a = left;
    const struct entry *b = right;

    return strcmp(a->key, b->key);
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

    qsort(gguf->entries, count, sizeof *gguf->entries, compare_keys);
    for (size_t i = 1; i < count; i++) {
        if (compare_keys(&gguf->entries[i - 1], &gguf->entries[i]) == 0)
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

int gguf_open(const char *path, struct gguf **out, struct tenon_error *err)
{
    struct gguf *gguf = calloc(1, sizeof *gguf);

    if (!gguf)
        return fail_memory(err);

    int status = source_open(path, &gguf->source, err);
    if (status == TENON_OK &&
        (read_version(gguf, err) != TENON_OK || read_entries(gguf, err) != TENON_OK))
        status = error_wrap(err, "%s", path);

    if (status != TENON_OK) {
        gguf_free(gguf);
        return status;
    }
    *out = gguf;
    return TENON_OK;
}

void gguf_free(struct gguf *gguf)
{
    if (!gguf)
        return;

    source_free(gguf->source);
    arena_free(&gguf->arena);
    free(gguf);
}

static const struct entry *find(const struct gguf *gguf, const char *key)
{
    struct entry wanted = {.key = key};

    return bsearch(&wanted, gguf->entries, gguf->n_entries, sizeof wanted, compare_keys);
}

bool gguf_has(const struct gguf *gguf, const char *key)
{
    return find(gguf, key) != NULL;
}

size_t gguf_n_keys(const struct gguf *gguf)
{
    return gguf->n_entries;
}

const char *gguf_key(const struct gguf *gguf, size_t index)
{
    ASSERT(index < gguf->n_entries);
    return gguf->entries[index].key;
}

static int wrong_value(const char *key, const char *expected, struct tenon_error *err)
{
    return fail(err, TENON_EINVAL, "key %s must be %s", key, expected);
}

static bool to_number(const struct entry *entry, double *out)
{
    const void *item = entry->items;

    if (entry->is_array)
        return false;

    switch (entry->type) {
    case U8:
        *out = *(const uint8_t *)item;
        return true;
    case I8:
        *out = *(const int8_t *)item;
        return true;
    case U16:
        *out = *(const uint16_t *)item;
        return true;
    case I16:
        *out = *(const int16_t *)item;
        return true;
    case U32:
        *out = *(const uint32_t *)item;
        return true;
    case I32:
        *out = *(const int32_t *)item;
        return true;
    case U64:
        *out = (double)*(const uint64_t *)item;
        return true;
    case I64:
        *out = (double)*(const int64_t *)item;
        return true;
    case F32:
        *out = *(const float *)item;
        return true;
    case F64:
        *out = *(const double *)item;
        return true;
    default:
        return false;
    }
}

int gguf_get_number(const struct gguf *gguf, const char *key, double *out, struct tenon_error *err)
{
    const struct entry *entry = find(gguf, key);

    if (entry && !to_number(entry, out))
        return wrong_value(key, "one number", err);
    return TENON_OK;
}

int gguf_get_u32(const struct gguf *gguf, const char *key, uint32_t *out, struct tenon_error *err)
{
    const struct entry *entry = find(gguf, key);
    double number;

    if (!entry)
        return TENON_OK;
    if (!to_number(entry, &number) || !(number >= 0 && number <= UINT32_MAX) ||
        number != (uint32_t)number)
        return wrong_value(key, "one whole number from 0 to 4294967295", err);

    *out = (uint32_t)number;
    return TENON_OK;
}

int gguf_get_bool(const struct gguf *gguf, const char *key, bool *out, struct tenon_error *err)
{
    const struct entry *entry = find(gguf, key);

    if (!entry)
        return TENON_OK;
    if (entry->is_array || entry->type != BOOL)
        return wrong_value(key, "true or false", err);

    *out = *(const uint8_t *)entry->items != 0;
    return TENON_OK;
}

int gguf_get_text(const struct gguf *gguf, const char *key, const char **out,
                  struct tenon_error *err)
{
    const struct entry *entry = find(gguf, key);

    if (!entry)
        return TENON_OK;
    if (entry->is_array || entry->type != STRING)
        return wrong_value(key, "a string", err);

    *out = ((const struct gguf_string *)entry->items)->text;
    return TENON_OK;
}

/* The array with that key, in *out, if its items have one of two types. NULL if it is absent. */
static int find_array(const struct gguf *gguf, const char *key, uint32_t type, uint32_t other_type,
                      const char *expected, const struct entry **out, struct tenon_error *err)
{
    const struct entry *entry = find(gguf, key);

    *out = NULL;
    if (entry && (!entry->is_array || (entry->type != type && entry->type != other_type)))
        return wrong_value(key, expected, err);

    *out = entry;
    return TENON_OK;
}

int gguf_get_strings(const struct gguf *gguf, const char *key, const struct gguf_string **items,
                     size_t *count, struct tenon_error *err)
{
    const struct entry *entry;
    int status = find_array(gguf, key, STRING, STRING, "an array of strings", &entry, err);

    if (entry) {
        *items = entry->items;
        *count = entry->count;
    }
    return status;
}

int gguf_get_i32s(const struct gguf *gguf, const char *key, const int32_t **items, size_t *count,
                  struct tenon_error *err)
{
    const struct entry *entry;
    int status = find_array(gguf, key, I32, U32, "an array of 32-bit integers", &entry, err);

    if (entry) {
        *items = entry->items;
        *count = entry->count;
    }
    return status;
}

int gguf_get_bools(const struct gguf *gguf, const char *key, const uint8_t **items, size_t *count,
                   struct tenon_error *err)
{
    const struct entry *entry;
    int status = find_array(gguf, key, BOOL, BOOL, "an array of booleans", &entry, err);

    if (entry) {
        *items = entry->items;
        *count = entry->count;
    }
    return status;
}

int gguf_get_f32s(const struct gguf *gguf, const char *key, const float **items, size_t *count,
                  struct tenon_error *err)
{
    const struct entry *entry;
    int status = find_array(gguf, key, F32, F32, "an array of 32-bit floats", &entry, err);

    if (entry) {
        *items = entry->items;
        *count = entry->count;
    }
    return status;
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

int gguf_read_tensors(struct gguf *gguf, struct stored_table *table, struct tenon_error *err)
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
    return status == TENON_OK ? stored_finish(table, err) : status;
}
