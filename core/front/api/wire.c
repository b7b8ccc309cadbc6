#include "front/api/wire.h"

#include "base/utf8.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

/* The length of a character at `at` that must be escaped, or 0. Beyond what JSON asks for, those
 * are U+0085, U+2028 and U+2029, at which some clients split an event stream into lines. */
static size_t escaped_len(const unsigned char *at, unsigned *code_point)
{
    *code_point = at[0];
    if (at[0] < ' ' || at[0] == '"' || at[0] == '\\')
        return 1;

    if (at[0] == 0xC2 && at[1] == 0x85) {
        *code_point = 0x85;
        return 2;
    }
    if (at[0] == 0xE2 && at[1] == 0x80 && (at[2] == 0xA8 || at[2] == 0xA9)) {
        *code_point = at[2] == 0xA8 ? 0x2028 : 0x2029;
        return 3;
    }
    return 0;
}

static void append_escape(struct buf *out, unsigned code_point)
{
    static const char letters[] = {
        ['\t'] = 't', ['\n'] = 'n', ['\r'] = 'r', ['"'] = '"', ['\\'] = '\\'};

    if (code_point < sizeof letters && letters[code_point])
        buf_append(out, (char[]){'\\', letters[code_point]}, 2);
    else
        buf_printf(out, "\\u%04x", code_point);
}

static void append_valid_string(struct buf *out, const char *text, size_t len)
{
    size_t copied = 0;

    buf_append_char(out, '"');
    for (size_t i = 0; i < len; i++) {
        unsigned code_point;
        size_t n_bytes = escaped_len((const unsigned char *)text + i, &code_point);

        if (n_bytes > 0) {
            buf_append(out, text + copied, i - copied);
            append_escape(out, code_point);
            copied = i + n_bytes;
        }
    }
    buf_append(out, text + copied, len - copied);
    buf_append_char(out, '"');
}

void wire_string(struct buf *out, const char *bytes, size_t len)
{
    struct buf repaired = {0};

    if (utf8_valid_len(bytes, len) == len) {
        append_valid_string(out, bytes, len);
        return;
    }

    utf8_append_repaired(&repaired, bytes, len);
    if (repaired.failed)
        out->failed = true;
    else
        append_valid_string(out, buf_text(&repaired), repaired.len);
    buf_free(&repaired);
}

void wire_text(struct buf *out, const char *text)
{
    if (text)
        wire_string(out, text, strlen(text));
    else
        buf_append_text(out, "null");
}

static int append_dumped(const char *bytes, size_t len, void *out)
{
    buf_append(out, bytes, len);
    return 0;
}

void wire_json(struct buf *out, const json_t *value)
{
    if (json_dump_callback(value, append_dumped, out,
                           JSON_COMPACT | JSON_ENCODE_ANY | JSON_ENSURE_ASCII) != 0)
        out->failed = true;
}

void wire_logprob(struct buf *out, float logprob)
{
    char digits[32];

    snprintf(digits, sizeof digits, "%.9g", isfinite(logprob) ? logprob : -9999.0);
    buf_append_text(out, digits);
    if (!strpbrk(digits, ".e"))
        buf_append_text(out, ".0");
}

void wire_ids(struct buf *out, const struct tokens *tokens)
{
    buf_append_char(out, '[');
    for (size_t i = 0; i < tokens->len; i++)
        buf_printf(out, "%s%u", i > 0 ? "," : "", tokens->ids[i]);
    buf_append_char(out, ']');
}

void wire_token(struct buf *out, const struct tokenizer *tokenizer, uint32_t id)
{
    size_t len;
    const char *bytes = tokenizer_bytes(tokenizer, id, &len);

    if (utf8_valid_len(bytes, len) == len) {
        append_valid_string(out, len > 0 ? bytes : "", len);
        return;
    }

    buf_append_text(out, "\"bytes:");
    for (size_t i = 0; i < len; i++)
        buf_printf(out, "\\\\x%02x", (unsigned char)bytes[i]);
    buf_append_char(out, '"');
}

void wire_token_bytes(struct buf *out, const struct tokenizer *tokenizer, uint32_t id)
{
    size_t len;
    const char *bytes = tokenizer_bytes(tokenizer, id, &len);

    buf_append_char(out, '[');
    for (size_t i = 0; i < len; i++)
        buf_printf(out, "%s%u", i > 0 ? "," : "", (unsigned char)bytes[i]);
    buf_append_char(out, ']');
}

void wire_comma(struct buf *out)
{
    if (out->len > 0 && out->data[out->len - 1] != '[' && out->data[out->len - 1] != '{')
        buf_append_char(out, ',');
}

void wire_open_event(struct buf *out, const char *type)
{
    buf_printf(out, "event: %s\ndata: {\"type\":\"%s\"", type, type);
}

void wire_close_event(struct buf *out)
{
    buf_append_text(out, "}\n\n");
}
