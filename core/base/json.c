#include "base/json.h"

#include "base/file.h"
#include "base/shortage.h"
#include "base/utf8.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define MAX_FILE_BYTES ((size_t)256 << 20)

enum { ESCAPE_LEN = 6 }; /* \uXXXX */

/* The scanners below read text that ends in NUL, append what jansson should see for the item at its
 * start, and return the end of that item. */

static long escaped_unit(const char *text)
{
    char digits[5] = {0};

    if (text[0] != '\\' || text[1] != 'u')
        return -1;
    for (int i = 0; i < 4; i++) {
        if (!isxdigit((unsigned char)text[2 + i]))
            return -1;
        digits[i] = text[2 + i];
    }
    return strtol(digits, NULL, 16);
}

static const char *mend_escape(struct buf *out, const char *at)
{
    long unit = escaped_unit(at);
    size_t len = at[1] ? 2 : 1;

    if (unit >= 0xD800 && unit <= 0xDFFF) {
        long next = unit < 0xDC00 ? escaped_unit(at + ESCAPE_LEN) : -1;

        if (next < 0xDC00 || next > 0xDFFF) {
            buf_append_text(out, "\\ufffd");
            return at + ESCAPE_LEN;
        }
        len = (size_t)2 * ESCAPE_LEN;
    }
    buf_append(out, at, len);
    return at + len;
}

static const char *mend_string(struct buf *out, const char *at)
{
    buf_append_char(out, *at++);

    while (*at && *at != '"') {
        size_t plain = strcspn(at, "\"\\");

        buf_append(out, at, plain);
        at += plain;
        if (*at == '\\')
            at = mend_escape(out, at);
    }

    if (*at)
        buf_append_char(out, *at++);
    return at;
}

static const char *mend_number(struct buf *out, const char *at)
{
    size_t len = strspn(at, "0123456789+-.eE");
    char *end;

    errno = 0;
    (void)strtoll(at, &end, 10);
    bool too_large = errno == ERANGE && end == at + len;

    buf_append(out, at, len);
    if (too_large)
        buf_append_text(out, ".0");
    return at + len;
}

static size_t non_finite_len(const char *at)
{
    static const char *const words[] = {"NaN", "Infinity", "-Infinity", NULL};

    for (const char *const *word = words; *word; word++) {
        if (strncmp(at, *word, strlen(*word)) == 0)
            return strlen(*word);
    }
    return 0;
}

static void mend(struct buf *out, const char *at, const char *end, bool allow_non_finite)
{
    while (at < end) {
        size_t non_finite = allow_non_finite ? non_finite_len(at) : 0;

        if (non_finite > 0) {
            buf_append_text(out, "null");
            at += non_finite;
        } else if (*at == '"') {
            at = mend_string(out, at);
        } else if (*at == '-' || isdigit((unsigned char)*at)) {
            at = mend_number(out, at);
        } else {
            buf_append_char(out, *at++);
        }
    }
}

struct unread {
    const char *bytes;
    size_t len;
    unsigned n_denials; /* before the parse */
};

static size_t feed_parser(void *out, size_t room, void *context)
{
    struct unread *unread = context;
    size_t len = unread->len < room ? unread->len : room;

    if (shortage_n_denials() != unread->n_denials)
        return 0;

    memcpy(out, unread->bytes, len);
    unread->bytes += len;
    unread->len -= len;
    return len;
}

int jsonx_load(const char *bytes, size_t len, size_t flags, json_t **out, json_error_t *error)
{
    struct unread unread = {bytes, len, shortage_n_denials()};

    shortage_begin_parse();
    *out = json_load_callback(feed_parser, &unread, flags, error);
    shortage_end_parse();

    if (shortage_n_denials() == unread.n_denials)
        return *out ? TENON_OK : TENON_EINVAL;

    json_decref(*out);
    *out = NULL;
    return TENON_ENOMEM;
}

static int parse(const char *bytes, size_t len, bool allow_non_finite, json_t **out,
                 struct tenon_error *err)
{
    const size_t flags = JSON_DECODE_ANY | JSON_ALLOW_NUL;
    size_t bom = utf8_bom_len(bytes, len);
    struct buf text = {0};
    struct buf mended = {0};
    json_error_t error;

    *out = NULL;
    if (len == bom)
        return fail(err, TENON_EINVAL, "invalid JSON: there is no text");

    /* Most text needs no mending. */
    int status = jsonx_load(bytes + bom, len - bom, flags, out, &error);
    if (status != TENON_EINVAL)
        return status == TENON_OK ? TENON_OK : fail_memory(err);

    buf_append(&text, bytes + bom, len - bom);
    if (!text.failed)
        mend(&mended, text.data, text.data + text.len, allow_non_finite);

    if (text.failed || mended.failed ||
        (status = jsonx_load(mended.data, mended.len, flags, out, &error)) == TENON_ENOMEM)
        status = fail_memory(err);
    else if (status != TENON_OK)
        status = fail(err, TENON_EINVAL, "invalid JSON at line %d, column %d: %s", error.line,
                      error.column, error.text);

    buf_free(&text);
    buf_free(&mended);
    return status;
}

int jsonx_parse(const char *bytes, size_t len, json_t **out, struct tenon_error *err)
{
    return parse(bytes, len, false, out, err);
}

int jsonx_read_object(const char *path, json_t **out, struct tenon_error *err)
{
    struct buf text = {0};
    int status = file_read(path, MAX_FILE_BYTES, &text, err);

    *out = NULL;
    if (status == TENON_OK && (status = parse(text.data, text.len, true, out, err)) != TENON_OK)
        error_wrap(err, "%s", path);
    buf_free(&text);

    if (status == TENON_OK && !json_is_object(*out)) {
        json_decref(*out);
        *out = NULL;
        return fail(err, TENON_EINVAL, "%s: expected a JSON object", path);
    }
    return status;
}

json_t *jsonx_get(const json_t *object, const char *key)
{
    json_t *value = json_object_get(object, key);

    return json_is_null(value) ? NULL : value;
}

const char *jsonx_get_text(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

json_t *jsonx_string(const char *bytes, size_t len)
{
    struct buf text = {0};

    utf8_append_repaired(&text, bytes, len);
    json_t *string = text.failed ? NULL : json_stringn_nocheck(buf_text(&text), text.len);
    buf_free(&text);
    return string;
}

json_t *jsonx_text(const char *text)
{
    return jsonx_string(text, strlen(text));
}

static int append_dumped(const char *bytes, size_t len, void *out)
{
    buf_append(out, bytes, len);
    return 0;
}

void jsonx_append(struct buf *out, const json_t *value)
{
    if (!value ||
        json_dump_callback(value, append_dumped, out, JSON_COMPACT | JSON_ENCODE_ANY) != 0)
        out->failed = true;
}
