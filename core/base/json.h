/* json.h: JSON as real clients and model files write it, on top of jansson.
 *
 * jansson owns the json_ prefix, so these begin with jsonx_.
 */
#ifndef BASE_JSON_H
#define BASE_JSON_H

#include "base/buf.h"

#include <jansson.h>

/* Use it in place of json_loadb(), which mishandles a lack of memory. It returns TENON_ENOMEM for
 * that, and TENON_EINVAL for what `error` tells, which may be NULL. */
int jsonx_load(const char *bytes, size_t len, size_t flags, json_t **out, json_error_t *error);

/* Parses any JSON value. Beyond jansson, it takes a byte order mark and \u0000, reads a lone
 * surrogate as U+FFFD, and reads an integer past int64 as a real. An error gives the line and
 * column. */
int jsonx_parse(const char *bytes, size_t len, json_t **out, struct tenon_error *err);

/* The same for a file, which must hold an object. It may also hold the NaN and Infinity that Python
 * writes, which become null. */
int jsonx_read_object(const char *path, json_t **out, struct tenon_error *err);

/* The member, or NULL if it is absent or null. */
json_t *jsonx_get(const json_t *object, const char *key);

/* The member's text, or NULL if it is not a string. */
const char *jsonx_get_text(const json_t *object, const char *key);

/* A string from bytes that may not be valid UTF-8, and one from those up to a NUL. */
json_t *jsonx_string(const char *bytes, size_t len);
json_t *jsonx_text(const char *text);

/* Appends the compact form, on one line. A NULL value marks out as failed. */
void jsonx_append(struct buf *out, const json_t *value);

#endif
