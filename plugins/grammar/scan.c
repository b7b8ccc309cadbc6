#include "grammar/scan.h"

#include <string.h>
#include <utf8proc.h>

bool read_text(const char **at, const char *end, const char *text)
{
    size_t len = strlen(text);

    if ((size_t)(end - *at) < len || memcmp(*at, text, len) != 0)
        return false;
    *at += len;
    return true;
}

uint32_t read_character(const char **at, const char *end)
{
    int32_t code_point;
    ssize_t n = utf8proc_iterate((const uint8_t *)*at, end - *at, &code_point);

    *at += n > 0 ? n : *at < end;
    return n > 0 ? (uint32_t)code_point : 0xFFFD;
}

int hex_value(uint8_t c)
{
    if (c >= '0' && c <= '9')
        return c - '0';

    c |= 0x20;
    return c >= 'a' && c <= 'f' ? c - 'a' + 10 : -1;
}

uint32_t read_hex(const char **at, const char *end, uint32_t n_digits)
{
    uint32_t value = 0;

    if (end - *at < (ptrdiff_t)n_digits)
        return UNBOUNDED;

    for (uint32_t i = 0; i < n_digits; i++) {
        if (hex_value((*at)[i]) < 0)
            return UNBOUNDED;
        value = value << 4 | hex_value((*at)[i]);
    }
    *at += n_digits;
    return value;
}

/* UNBOUNDED if there are no digits. */
static uint32_t read_count(const char **at, const char *end)
{
    uint64_t count = UNBOUNDED;

    for (const char *start = *at; *at < end && **at >= '0' && **at <= '9'; ++*at) {
        count = (*at == start ? 0 : count * 10) + (**at - '0');
        if (count > 1U << 31)
            count = 1U << 31;
    }
    return (uint32_t)count;
}

bool read_quantifier(const char **at, const char *end, uint32_t *min, uint32_t *max)
{
    if (*at < end && (**at == '*' || **at == '+' || **at == '?')) {
        *min = **at == '+';
        *max = **at == '?' ? 1 : UNBOUNDED;
        ++*at;
        return true;
    }
    if (*at == end || **at != '{')
        return false;

    const char *next = *at + 1;
    *min = *max = read_count(&next, end);
    if (next < end && *next == ',') {
        next++;
        *max = read_count(&next, end);
    }
    if (next == end || *next != '}' || next == *at + 1)
        return false;

    if (*min == UNBOUNDED)
        *min = 0;
    *at = next + 1;
    return true;
}
