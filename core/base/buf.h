/* buf.h: growing bytes. A zeroed buf is empty.
 *
 * After a failed allocation `failed` stays set and appends do nothing, so check once, at the end.
 */
#ifndef BASE_BUF_H
#define BASE_BUF_H

#include "base/error.h"

#include <stdbool.h>
#include <stddef.h>

struct buf {
    char *data; /* NULL, or followed by a NUL that len does not count */
    size_t len;
    size_t capacity;
    bool failed;
};

void buf_free(struct buf *buf);

void buf_append(struct buf *buf, const void *bytes, size_t len);
void buf_append_text(struct buf *buf, const char *text);
void buf_append_char(struct buf *buf, char c);
void buf_printf(struct buf *buf, const char *format, ...) PRINTF_LIKE(2);

/* Adds len bytes for the caller to fill, and returns them, or NULL. */
char *buf_extend(struct buf *buf, size_t len);

/* Keeps, or drops, the first len bytes. */
void buf_truncate(struct buf *buf, size_t len);
void buf_drop(struct buf *buf, size_t len);

/* Never NULL. */
const char *buf_text(const struct buf *buf);

/* Hands the text to the caller, who frees it, and empties buf. NULL if any allocation failed. */
char *buf_release(struct buf *buf);

#endif
