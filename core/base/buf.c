#include "base/buf.h"

#include "base/array.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void buf_free(struct buf *buf)
{
    free(buf->data);
    *buf = (struct buf){0};
}

char *buf_extend(struct buf *buf, size_t len)
{
    if (buf->failed || len >= SIZE_MAX - buf->len ||
        !array_reserve(buf->data, buf->capacity, buf->len + len + 1)) {
        buf->failed = true;
        return NULL;
    }

    buf->len += len;
    buf->data[buf->len] = '\0';
    return buf->data + buf->len - len;
}

void buf_append(struct buf *buf, const void *bytes, size_t len)
{
    char *space = buf_extend(buf, len);

    if (space && len > 0)
        memcpy(space, bytes, len);
}

void buf_append_text(struct buf *buf, const char *text)
{
    buf_append(buf, text, strlen(text));
}

void buf_append_char(struct buf *buf, char c)
{
    buf_append(buf, &c, 1);
}

void buf_printf(struct buf *buf, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    int len = vsnprintf(NULL, 0, format, args);
    va_end(args);

    char *space = len < 0 ? NULL : buf_extend(buf, (size_t)len);
    if (!space) {
        buf->failed = true;
        return;
    }

    va_start(args, format);
    vsnprintf(space, (size_t)len + 1, format, args);
    va_end(args);
}

void buf_truncate(struct buf *buf, size_t len)
{
    if (len < buf->len) {
        buf->len = len;
        buf->data[len] = '\0';
    }
}

void buf_drop(struct buf *buf, size_t len)
{
    ASSERT(len <= buf->len);
    if (len > 0) {
        memmove(buf->data, buf->data + len, buf->len - len);
        buf_truncate(buf, buf->len - len);
    }
}

const char *buf_text(const struct buf *buf)
{
    return buf->data ? buf->data : "";
}

char *buf_release(struct buf *buf)
{
    char *text = NULL;

    if (buf_extend(buf, 0)) {
        text = buf->data;
        buf->data = NULL;
    }
    buf_free(buf);
    return text;
}
