#include "text/tokenizer/added.h"

#include "base/array.h"
#include "base/utf8.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

enum { SPACE_MARK_CHARACTER = 0x2581 };

void added_free(struct added_set *set)
{
    free(set->tokens);
    arena_free(&set->arena);
}

bool added_add(struct added_set *set, const struct added_token *token)
{
    if (token->len == 0)
        return true;

    const char *text = arena_copy(&set->arena, token->text, token->len);
    if (!text || !array_reserve(set->tokens, set->capacity, set->n_tokens + 1))
        return false;

    set->tokens[set->n_tokens] = *token;
    set->tokens[set->n_tokens++].text = text;
    set->first_bytes[(uint8_t)text[0]] = true;
    return true;
}

static int compare_tokens(const void *a, const void *b)
{
    const struct added_token *left = a;
    const struct added_token *right = b;
    int order = memcmp(left->text, right->text, left->len < right->len ? left->len : right->len);

    if (order != 0)
        return order;
    if (left->len != right->len)
        return left->len < right->len ? -1 : 1;
    return (left->id > right->id) - (left->id < right->id);
}

void added_finish(struct added_set *set)
{
    if (set->n_tokens > 0)
        qsort(set->tokens, set->n_tokens, sizeof *set->tokens, compare_tokens);
}

/* Reads the character at *at, and moves past it. */
static int32_t read_forward(const char *text, size_t len, size_t *at)
{
    int32_t character;

    *at += (size_t)utf8proc_iterate((const uint8_t *)text + *at, (ssize_t)(len - *at), &character);
    return character;
}

/* Reads the character that ends at *at, and moves to its start. */
static int32_t read_backward(const char *text, size_t *at)
{
    size_t end = *at;

    do
        --*at;
    while ((text[*at] & 0xC0) == 0x80);

    size_t start = *at;
    return read_forward(text, end, &start);
}

static bool is_space(int32_t character)
{
    utf8proc_category_t category = utf8proc_category(character);

    return (character >= '\t' && character <= '\r') || character == 0x85 ||
           (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

/* Unicode's \w: letters, marks, digits, connectors, the joiners and the enclosed letters. */
static bool is_word(int32_t character)
{
    static const int32_t ranges[][2] = {
        {0x200C, 0x200D},   {0x24B6, 0x24E9},   {0x1F130, 0x1F149},
        {0x1F150, 0x1F169}, {0x1F170, 0x1F189},
    };
    utf8proc_category_t category = utf8proc_category(character);

    for (size_t i = 0; i < COUNT(ranges); i++) {
        if (character >= ranges[i][0] && character <= ranges[i][1])
            return true;
    }
    return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
           category == UTF8PROC_CATEGORY_PC;
}

bool added_is_blank(const char *text, size_t len)
{
    if (utf8_valid_len(text, len) != len)
        return false;

    for (size_t at = 0; at < len;) {
        int32_t character = read_forward(text, len, &at);

        if (!is_space(character) && character != SPACE_MARK_CHARACTER)
            return false;
    }
    return true;
}

static bool stands_alone(const struct passage *passage, size_t start, size_t end)
{
    if (start > 0 && is_word(read_backward(passage->text, &start)))
        return false;
    return end == passage->len || !is_word(read_forward(passage->text, passage->len, &end));
}

static size_t skip_spaces_backward(const struct passage *passage, size_t at, size_t limit)
{
    for (size_t next = at; at > limit && is_space(read_backward(passage->text, &next));)
        at = next;
    return at;
}

static size_t skip_spaces_forward(const struct passage *passage, size_t at)
{
    for (size_t next = at;
         at < passage->len && is_space(read_forward(passage->text, passage->len, &next));)
        at = next;
    return at;
}

/* The first of tokens [low, high) whose byte at `depth` is `byte` or more. */
static size_t lower_bound(const struct added_set *set, size_t low, size_t high, size_t depth,
                          unsigned byte)
{
    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if ((uint8_t)set->tokens[middle].text[depth] < byte)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* The longest token that is spelled at `start` and allowed there, or NULL. */
static const struct added_token *match_at(const struct added_set *set,
                                          const struct passage *passage, size_t start)
{
    const struct added_token *best = NULL;
    enum origin least = ORIGIN_TEMPLATE;
    size_t low = 0;
    size_t high = set->n_tokens;

    /* Tokens [low, high) begin with the `depth` bytes so far, and are longer than that. */
    for (size_t depth = 0; low < high && start + depth < passage->len; depth++) {
        unsigned byte = (uint8_t)passage->text[start + depth];

        low = lower_bound(set, low, high, depth, byte);
        high = lower_bound(set, low, high, depth, byte + 1);
        if (passage_origin(passage, start + depth) < least)
            least = passage_origin(passage, start + depth);

        for (; low < high && set->tokens[low].len == depth + 1; low++) {
            if (set->tokens[low].least_origin <= least)
                best = &set->tokens[low];
        }
    }
    return best;
}

static void take_match(struct added_search *search, const struct added_token *token, size_t start,
                       struct passage *before)
{
    const struct passage *passage = search->passage;

    if (token->lstrip)
        start = skip_spaces_backward(passage, start, search->taken);
    *before = passage_slice(passage, search->taken, start > search->taken ? start : search->taken);

    /* The search goes on from the end of the spelling, as in the tokenizers library, so a blank
     * token may still match in what rstrip took. That white space is measured only once. */
    if (token->rstrip && search->spaces_end < search->at)
        search->spaces_end = skip_spaces_forward(passage, search->at);
    search->taken = token->rstrip ? search->spaces_end : search->at;
}

uint32_t added_next(struct added_search *search, struct passage *before)
{
    const struct added_set *set = search->set;
    const struct passage *passage = search->passage;

    while (set->n_tokens > 0 && search->at < passage->len) {
        size_t start = search->at++;
        const struct added_token *token;

        if (!set->first_bytes[(uint8_t)passage->text[start]] ||
            !(token = match_at(set, passage, start)))
            continue;

        search->at = start + token->len;
        if (token->single_word && !stands_alone(passage, start, search->at))
            continue;

        take_match(search, token, start, before);
        return token->id;
    }

    *before = passage_slice(passage, search->taken, passage->len);
    return TOKEN_NONE;
}
