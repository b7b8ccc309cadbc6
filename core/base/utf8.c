#include "base/utf8.h"

#include <stdbool.h>
#include <string.h>

static bool is_continuation(char byte)
{
    return ((uint8_t)byte & 0xC0) == 0x80;
}

/* Returns how many bytes fit the first character's form, and how many it needs in *needed. */
static size_t match_character(const char *text, size_t len, size_t *needed)
{
    const uint8_t *bytes = (const uint8_t *)text;
    uint8_t lead = bytes[0];

    *needed = 1;
    if (lead < 0x80)
        return 1;
    if (lead < 0xC2 || lead > 0xF4)
        return 0;
    *needed = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;

    /* The second byte's range rules out overlong forms, surrogates and values past U+10FFFF. */
    uint8_t low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    uint8_t high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    if (len < 2 || bytes[1] < low || bytes[1] > high)
        return 1;

    size_t n = 2;
    while (n < *needed && n < len && is_continuation(text[n]))
        n++;
    return n;
}

size_t utf8_valid_len(const char *bytes, size_t len)
{
    size_t at = 0;
    size_t needed;

    while (at < len && match_character(bytes + at, len - at, &needed) == needed)
        at += needed;
    return at;
}

size_t utf8_incomplete_len(const char *bytes, size_t len)
{
    for (size_t n = 1; n <= 3 && n <= len; n++) {
        size_t needed;

        if (match_character(bytes + len - n, n, &needed) == n && n < needed)
            return n;
    }
    return 0;
}

void utf8_append_repaired(struct buf *out, const char *bytes, size_t len)
{
    size_t at = 0;

    while (at < len) {
        size_t valid = utf8_valid_len(bytes + at, len - at);
        size_t needed;

        buf_append(out, bytes + at, valid);
        at += valid;
        if (at == len)
            break;

        size_t broken = match_character(bytes + at, len - at, &needed);
        buf_append_text(out, "\xEF\xBF\xBD");
        at += broken > 0 ? broken : 1;
    }
}

size_t utf8_count(const char *text, size_t len)
{
    size_t n = 0;

    for (size_t i = 0; i < len; i++)
        n += !is_continuation(text[i]);
    return n;
}

size_t utf8_bom_len(const char *bytes, size_t len)
{
    return len >= 3 && memcmp(bytes, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
}
