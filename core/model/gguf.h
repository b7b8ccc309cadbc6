/* gguf.h: the keys and the tensor table of a GGUF file, version 2 or 3.
 *
 * What these functions return lives until gguf_free.
 */
#ifndef MODEL_GGUF_H
#define MODEL_GGUF_H

#include "base/error.h"

#include <stdbool.h>

struct gguf;
struct stored_table;

struct gguf_string {
    const char *text; /* followed by a NUL; it may hold others, and need not be valid UTF-8 */
    size_t len;
};

/* Reads the keys only, so it takes a bare vocabulary, and a file with tensors of any type.
 * Any part of a split file stands for all of it. */
int gguf_open(const char *path, struct gguf **out, struct tenon_error *err);
void gguf_free(struct gguf *gguf);

bool gguf_has(const struct gguf *gguf, const char *key);

/* The keys, in order of name. */
size_t gguf_n_keys(const struct gguf *gguf);
const char *gguf_key(const struct gguf *gguf, size_t index);

/* An absent key leaves the outputs as they were, so set them to the default first. A value of the
 * wrong type, or out of range, is an error that names the key but not the file. Numbers may be
 * stored at any width. */
int gguf_get_bool(const struct gguf *gguf, const char *key, bool *out, struct tenon_error *err);
int gguf_get_u32(const struct gguf *gguf, const char *key, uint32_t *out, struct tenon_error *err);
int gguf_get_number(const struct gguf *gguf, const char *key, double *out, struct tenon_error *err);
int gguf_get_text(const struct gguf *gguf, const char *key, const char **out,
                  struct tenon_error *err);

/* Arrays, likewise. gguf_get_i32s takes unsigned items too. */
int gguf_get_strings(const struct gguf *gguf, const char *key, const struct gguf_string **items,
                     size_t *count, struct tenon_error *err);
int gguf_get_i32s(const struct gguf *gguf, const char *key, const int32_t **items, size_t *count,
                  struct tenon_error *err);
int gguf_get_bools(const struct gguf *gguf, const char *key, const uint8_t **items, size_t *count,
                   struct tenon_error *err);
int gguf_get_f32s(const struct gguf *gguf, const char *key, const float **items, size_t *count,
                  struct tenon_error *err);

/* Fills an empty table, which then borrows from gguf. Call it once. An error names a file
 * only if it is one of several parts. */
int gguf_read_tensors(struct gguf *gguf, struct stored_table *table, struct tenon_error *err);

#endif
