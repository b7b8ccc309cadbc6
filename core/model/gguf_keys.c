/* gguf_keys.c: the values of a GGUF file's keys. */
#include "model/gguf_parts.h"

#include <stdlib.h>
#include <string.h>

int gguf_compare_keys(const void *left, const void *right)
{
    const struct entry *a = left;
    const struct entry *b = right;

    return strcmp(a->key, b->key);
}

static const struct entry *find(const struct gguf *gguf, const char *key)
{
    struct entry wanted = {.key = key};

    return bsearch(&wanted, gguf->entries, gguf->n_entries, sizeof wanted, gguf_compare_keys);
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
