#include "loader/lexicon.h"

#include "base/array.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

/* Bytes that are no whole character count as part of a word, since nothing may come between them.
 */
static bool is_in_word(const char *bytes, size_t len)
{
    int32_t code_point;

    if (utf8proc_iterate((const uint8_t *)bytes, (utf8proc_ssize_t)len, &code_point) < 0)
        return true;

    utf8proc_category_t category = utf8proc_category(code_point);
    return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NO;
}

static bool ends_in_word(const char *bytes, size_t len)
{
    size_t last = len - 1;

    while (last > 0 && ((uint8_t)bytes[last] & 0xC0) == 0x80)
        last--;
    return is_in_word(bytes + last, len - last);
}

static bool is_numeric(const char *bytes, size_t len)
{
    size_t at = 0;

    while (at + 1 < len && bytes[at] == ' ')
        at++;
    while (at < len && bytes[at] >= '0' && bytes[at] <= '9')
        at++;
    return at == len;
}

static bool ends_sentence(const char *bytes, size_t len)
{
    static const char *const marks[] = {"\n", ".", "!", "?", "。", "！", "？"};

    /* Quotes, brackets and spaces may follow the mark. */
    while (len > 0 && bytes[len - 1] && strchr("\"') ", bytes[len - 1]))
        len--;

    for (size_t i = 0; i < COUNT(marks); i++) {
        size_t mark_len = strlen(marks[i]);

        if (len >= mark_len && memcmp(bytes + len - mark_len, marks[i], mark_len) == 0)
            return true;
    }
    return false;
}

static uint8_t flags_of(const char *bytes, size_t len)
{
    if (len == 0)
        return TENON_TOKEN_SPECIAL;

    return (is_numeric(bytes, len) ? TENON_TOKEN_NUMERIC : 0) |
           (ends_sentence(bytes, len) ? TENON_TOKEN_SENTENCE_END : 0) |
           (is_in_word(bytes, len) ? TENON_TOKEN_MID_WORD : 0) |
           (ends_in_word(bytes, len) ? TENON_TOKEN_ENDS_IN_WORD : 0);
}

int lexicon_init(struct tenon_vocabulary *lexicon, const struct vocabulary *vocabulary,
                 uint32_t n_tokens, struct tenon_error *err)
{
    uint32_t *offsets = calloc((size_t)n_tokens + 1, sizeof *offsets);
    uint8_t *flags = calloc(n_tokens, 1);
    bool thinks = vocabulary->think_start != vocabulary->think_end &&
                  vocabulary->think_start < n_tokens && vocabulary->think_end < n_tokens;

    *lexicon = (struct tenon_vocabulary){
        .size = TENON_VOCABULARY_SIZE,
        .n_tokens = n_tokens,
        .bytes = buf_text(&vocabulary->bytes),
        .offsets = offsets,
        .flags = flags,
        .think_start = thinks ? vocabulary->think_start : TENON_NO_TOKEN,
        .think_end = thinks ? vocabulary->think_end : TENON_NO_TOKEN,
    };
    if (!offsets || !flags)
        return fail_memory(err);

    for (uint32_t id = 0; id < n_tokens; id++) {
        size_t len;
        const char *bytes = vocabulary_bytes(vocabulary, id, &len);

        offsets[id + 1] = offsets[id] + (uint32_t)len;
        flags[id] = flags_of(bytes, len);
    }

    for (size_t i = 0; i < vocabulary->end_tokens.len; i++) {
        if (vocabulary->end_tokens.ids[i] < n_tokens)
            flags[vocabulary->end_tokens.ids[i]] |= TENON_TOKEN_END;
    }
    return TENON_OK;
}

void lexicon_clear(struct tenon_vocabulary *lexicon)
{
    free((void *)lexicon->offsets);
    free((void *)lexicon->flags);
    *lexicon = (struct tenon_vocabulary){0};
}
