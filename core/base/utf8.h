/* utf8.h: checking and repairing UTF-8. */
#ifndef BASE_UTF8_H
#define BASE_UTF8_H

#include "base/buf.h"

#include <stddef.h>

/* The length of the longest prefix that is whole, valid characters. */
size_t utf8_valid_len(const char *bytes, size_t len);

/* How many bytes at the end begin a character that more bytes could complete: 0 to 3. */
size_t utf8_incomplete_len(const char *bytes, size_t len);

/* Appends bytes with U+FFFD for each broken character, as Python's errors="replace" does. */
void utf8_append_repaired(struct buf *out, const char *bytes, size_t len);

/* The number of characters in valid UTF-8. */
size_t utf8_count(const char *text, size_t len);

/* The length of a byte order mark at the start: 3 or 0. */
size_t utf8_bom_len(const char *bytes, size_t len);

#endif
