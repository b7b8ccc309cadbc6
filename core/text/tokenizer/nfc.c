/* utf8proc_NFC() would do, but that it orders marks in quadratic time. */
#include "text/tokenizer/nfc.h"

#include "base/array.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#define OPTIONS (UTF8PROC_STABLE | UTF8PROC_COMPOSE)

/* U+11A7 composes with nothing, but some releases of utf8proc drop it after a Hangul syllable. */
#define LONE_JAMO "\xE1\x86\xA7"

enum {
    MAX_DECOMPOSITION = 4,
    CHARACTER_BITS = 21,
    CLASS_SHIFT = 56,

    /* The first byte of U+0300. Nothing below that changes, or composes with what is before it. */
    FIRST_UNSTABLE_LEAD = 0xCC,
};

void nfc_free(struct nfc *nfc)
{
    buf_free(&nfc->text);
    free(nfc->characters);
    free(nfc->keys);
}

static bool is_continuation(char byte)
{
    return (byte & 0xC0) == 0x80;
}

static bool is_lone_jamo(const char *text, size_t len)
{
    return len >= strlen(LONE_JAMO) && memcmp(text, LONE_JAMO, strlen(LONE_JAMO)) == 0;
}

static bool may_change(const char *text, size_t len)
{
    return (uint8_t)text[0] >= FIRST_UNSTABLE_LEAD && !is_lone_jamo(text, len);
}

bool nfc_find_run(const char *text, size_t len, size_t from, size_t *start, size_t *end)
{
    size_t at = from;

    while (at < len && !may_change(text + at, len - at))
        at++;
    if (at == len)
        return false;

    /* Marks may compose with the character before them. */
    *start = at > from ? at - 1 : at;
    while (is_continuation(text[*start]))
        --*start;

    while (at < len && (is_continuation(text[at]) || may_change(text + at, len - at)))
        at++;
    *end = at;
    return true;
}

static bool decompose(struct nfc *nfc, const char *run, size_t len)
{
    nfc->n_characters = 0;

    for (size_t at = 0; at < len;) {
        int32_t character;

        if (!array_reserve(nfc->characters, nfc->capacity, nfc->n_characters + MAX_DECOMPOSITION))
            return false;

        at += (size_t)utf8proc_iterate((const uint8_t *)run + at, (ssize_t)(len - at), &character);
        ssize_t n = utf8proc_decompose_char(character, nfc->characters + nfc->n_characters,
                                            MAX_DECOMPOSITION, OPTIONS, NULL);

        ASSERT(n > 0 && n <= MAX_DECOMPOSITION);
        nfc->n_characters += (size_t)n;
    }
    return true;
}

static uint64_t combining_class(int32_t character)
{
    return (uint64_t)utf8proc_get_property(character)->combining_class;
}

static int compare_keys(const void *a, const void *b)
{
    uint64_t left = *(const uint64_t *)a;
    uint64_t right = *(const uint64_t *)b;

    return (left > right) - (left < right);
}

/* By class, and otherwise as they were: a key is the class, the position and the character. */
static bool sort_marks(struct nfc *nfc, int32_t *marks, size_t n_marks)
{
    if (!array_reserve(nfc->keys, nfc->keys_capacity, n_marks))
        return false;

    for (uint64_t i = 0; i < n_marks; i++)
        nfc->keys[i] =
            combining_class(marks[i]) << CLASS_SHIFT | i << CHARACTER_BITS | (uint64_t)marks[i];
    qsort(nfc->keys, n_marks, sizeof *nfc->keys, compare_keys);

    for (size_t i = 0; i < n_marks; i++)
        marks[i] = (int32_t)(nfc->keys[i] & ((1 << CHARACTER_BITS) - 1));
    return true;
}

static bool reorder(struct nfc *nfc)
{
    for (size_t at = 0; at < nfc->n_characters; at++) {
        size_t start = at;

        while (at < nfc->n_characters && combining_class(nfc->characters[at]) != 0)
            at++;
        if (at - start > 1 && !sort_marks(nfc, nfc->characters + start, at - start))
            return false;
    }
    return true;
}

bool nfc_compose(struct nfc *nfc, const char *run, size_t len)
{
    if (!decompose(nfc, run, len) || !reorder(nfc))
        return false;

    ssize_t n = utf8proc_normalize_utf32(nfc->characters, (ssize_t)nfc->n_characters, OPTIONS);
    ASSERT(n > 0);

    buf_truncate(&nfc->text, 0);
    char *at = buf_extend(&nfc->text, 4 * (size_t)n);
    if (!at)
        return false;

    for (ssize_t i = 0; i < n; i++)
        at += utf8proc_encode_char(nfc->characters[i], (uint8_t *)at);
    buf_truncate(&nfc->text, (size_t)(at - nfc->text.data));
    return true;
}
