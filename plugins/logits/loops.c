#include "loops.h"

#include <string.h>

#define A_NUMBER TENON_NO_TOKEN

enum {
    MAX_EXTRA_COUNT = 8,
    SLACK = 2,     /* differences that a near-copy may have before it has earned them */
    LOOKAHEAD = 3, /* symbols that decide whether a difference is a gap */
};

struct symbol {
    uint32_t token; /* or A_NUMBER */
    uint32_t position;
};

/* How far back from the end the trail repeats itself, at one distance. */
struct repeat {
    uint32_t start;
    bool is_loop;
};

void loop_rules_read(struct reader *reader, const struct tenon_host *host, struct loop_rules *rules)
{
    *rules = (struct loop_rules){
        .min_pattern = 2,
        .max_pattern = 64,
        .min_count = 3,
        .extra_count = 1,
        .max_difference = 0.1f,
        .min_words = 1,
        .max_number = 20,
    };

    value_count(value_of_setting(reader, host, "min_pattern_size"), 1, MAX_PATTERN,
                &rules->min_pattern);
    value_count(value_of_setting(reader, host, "max_pattern_size"), 1, MAX_PATTERN,
                &rules->max_pattern);
    value_count(value_of_setting(reader, host, "min_count"), 2, MAX_SPAN, &rules->min_count);
    value_count(value_of_setting(reader, host, "extra_count"), 0, MAX_EXTRA_COUNT,
                &rules->extra_count);
    value_number(value_of_setting(reader, host, "max_difference"), 0, 0.5, &rules->max_difference);
    value_count(value_of_setting(reader, host, "min_words"), 0, MAX_SPAN, &rules->min_words);
    value_count(value_of_setting(reader, host, "max_number_tokens"), 0, MAX_SPAN,
                &rules->max_number);
    loop_rules_check(reader, rules);
}

void loop_rules_check(struct reader *reader, const struct loop_rules *rules)
{
    struct value size = {.reader = reader, .name = "max_pattern_size"};

    if (rules->max_pattern < rules->min_pattern)
        value_fail(size, "is %u, which is less than `min_pattern_size`", rules->max_pattern);
    if (rules->max_pattern * rules->min_count > MAX_SPAN)
        value_fail(size, "times `min_count` may be at most %d", MAX_SPAN);
}

bool trail_push(struct trail *trail, uint32_t token)
{
    const struct symbol *symbols = trail->symbols.items;
    bool is_digits = trail->vocabulary->flags[token] & TENON_TOKEN_NUMERIC;
    struct symbol symbol = {is_digits ? A_NUMBER : token, trail->tokens.len};
    bool joins =
        is_digits && trail->symbols.len > 0 && symbols[trail->symbols.len - 1].token == A_NUMBER;

    return stack_push(&trail->tokens, &token, 1, sizeof token) &&
           (joins || stack_push(&trail->symbols, &symbol, 1, sizeof symbol));
}

void trail_wind_back(struct trail *trail, uint32_t n_tokens)
{
    const struct symbol *symbols = trail->symbols.items;

    trail->tokens.len -= n_tokens;
    while (trail->symbols.len > 0 && symbols[trail->symbols.len - 1].position >= trail->tokens.len)
        trail->symbols.len--;
}

bool trail_copy(struct trail *copy, const struct trail *trail)
{
    *copy = (struct trail){.vocabulary = trail->vocabulary};
    return stack_copy(&copy->tokens, &trail->tokens, sizeof(uint32_t)) &&
           stack_copy(&copy->symbols, &trail->symbols, sizeof(struct symbol));
}

void trail_clear(struct trail *trail)
{
    stack_clear(&trail->tokens);
    stack_clear(&trail->symbols);
}

bool trail_ends_sentence(const struct trail *trail, uint32_t position)
{
    const struct tenon_vocabulary *vocabulary = trail->vocabulary;
    uint32_t token = ((const uint32_t *)trail->tokens.items)[position];

    return vocabulary->flags[token] & (TENON_TOKEN_SENTENCE_END | TENON_TOKEN_SPECIAL) ||
           token == vocabulary->think_start || token == vocabulary->think_end;
}

/* Of a symbol, or the trail's length for the one past the last. */
static uint32_t position_of(const struct trail *trail, uint32_t index)
{
    const struct symbol *symbols = trail->symbols.items;

    return index < trail->symbols.len ? symbols[index].position : trail->tokens.len;
}

static bool is_within_a_number(const struct trail *trail, const struct loop_rules *rules,
                               uint32_t n_tokens)
{
    const struct symbol *last =
        (const struct symbol *)trail->symbols.items + trail->symbols.len - 1;
    uint32_t len = trail->tokens.len - last->position;

    return last->token == A_NUMBER && n_tokens <= len && len <= rules->max_number;
}

static struct repeat find_exact(const struct trail *trail, const struct loop_rules *rules,
                                uint32_t size)
{
    const uint32_t *tokens = trail->tokens.items;
    uint32_t needed = (rules->min_count - 1) * size;
    uint32_t earliest = trail->tokens.len > MAX_SPAN ? trail->tokens.len - MAX_SPAN : 0;
    uint32_t start = trail->tokens.len;

    while (start > size && start > earliest && tokens[start - 1] == tokens[start - 1 - size])
        start--;

    bool is_loop =
        trail->tokens.len - start >= needed && !is_within_a_number(trail, rules, needed + size);
    return (struct repeat){start, is_loop};
}

static bool are_same_tokens(const struct trail *trail, uint32_t a, uint32_t b)
{
    const uint32_t *tokens = trail->tokens.items;
    uint32_t len = position_of(trail, a + 1) - position_of(trail, a);

    return len == position_of(trail, b + 1) - position_of(trail, b) &&
           memcmp(tokens + position_of(trail, a), tokens + position_of(trail, b),
                  len * sizeof *tokens) == 0;
}

static uint32_t count_words(const struct trail *trail, uint32_t n_symbols)
{
    const struct symbol *symbols = trail->symbols.items;
    uint32_t n_words = 0;

    for (uint32_t i = trail->symbols.len - n_symbols; i < trail->symbols.len; i++) {
        uint32_t token = symbols[i].token;

        n_words += token != A_NUMBER && trail->vocabulary->flags[token] & TENON_TOKEN_ENDS_IN_WORD;
    }
    return n_words;
}

/* Of the symbols before `later` and those before `earlier`, up to LOOKAHEAD. */
static uint32_t count_matches(const struct symbol *symbols, uint32_t later, uint32_t earlier)
{
    uint32_t n = 0;

    while (n < LOOKAHEAD && n < earlier && earlier < later &&
           symbols[later - 1 - n].token == symbols[earlier - 1 - n].token)
        n++;
    return n;
}

/* Past what was replaced, added or left out, whichever lines up best. Returns its length. */
static uint32_t skip_difference(const struct symbol *symbols, uint32_t *later, uint32_t *earlier)
{
    static const struct gap {
        uint32_t later;
        uint32_t earlier;
    } gaps[] = {{1, 1}, {1, 0}, {0, 1}, {2, 0}, {0, 2}};
    struct gap best = gaps[0];
    uint32_t most = 0;

    for (const struct gap *gap = gaps; gap < gaps + COUNT(gaps); gap++) {
        if (gap->earlier > *earlier)
            continue;

        uint32_t n = count_matches(symbols, *later - gap->later, *earlier - gap->earlier);
        if (n > most) {
            most = n;
            best = *gap;
        }
    }

    *later -= best.later;
    *earlier -= best.earlier;
    return best.later > best.earlier ? best.later : best.earlier;
}

/* Copies may differ in all of their numbers, or in a few tokens of any kind. A list whose items
 * have a number and a word of their own is mostly neither. */
static struct repeat find_inexact(const struct trail *trail, const struct loop_rules *rules,
                                  uint32_t size)
{
    const struct symbol *symbols = trail->symbols.items;
    uint32_t len = trail->symbols.len;
    uint32_t n_repeats = rules->min_count + rules->extra_count - 1;
    uint32_t needed = n_repeats * size;
    uint32_t first_match = len;
    uint32_t n_edits = 0;
    uint32_t n_renumbered = 0;
    uint32_t later = len;
    uint32_t earlier = len > size ? len - size : 0;

    while (earlier > 0 && len - later < needed) {
        if (symbols[later - 1].token == symbols[earlier - 1].token) {
            first_match = --later;
            earlier--;
            n_renumbered +=
                symbols[later].token == A_NUMBER && !are_same_tokens(trail, later, earlier);
        } else if ((float)(n_edits + 1) > SLACK + rules->max_difference * (float)(len - later)) {
            break;
        } else {
            n_edits += skip_difference(symbols, &later, &earlier);

            /* A gap changes the distance between copies, and it is whole copies that count. */
            if (later - earlier < rules->min_pattern || later - earlier > rules->max_pattern)
                break;
            if (n_repeats * (later - earlier) > needed)
                needed = n_repeats * (later - earlier);
        }
    }

    struct repeat repeat = {.start = position_of(trail, first_match)};
    if (first_match == len || count_words(trail, size) < rules->min_words)
        return (struct repeat){.start = trail->tokens.len};

    bool is_near = (float)(n_edits + n_renumbered) <= rules->max_difference * (float)needed;
    repeat.is_loop = len - later >= needed && (n_edits == 0 || is_near);
    return repeat;
}

/* A repeat may open with the full stop that the first copy shares with the text before it. */
static uint32_t skip_sentence_ends(const struct trail *trail, uint32_t start, uint32_t size)
{
    for (uint32_t n = 1; n < size && start < trail->tokens.len; n++, start++) {
        if (!trail_ends_sentence(trail, start))
            break;
    }
    return start;
}

bool trail_find_loop(const struct trail *trail, const struct loop_rules *rules, uint32_t *start)
{
    *start = trail->tokens.len;

    for (uint32_t size = rules->min_pattern; size <= rules->max_pattern; size++) {
        struct repeat repeats[] = {find_exact(trail, rules, size),
                                   find_inexact(trail, rules, size)};

        for (size_t i = 0; i < COUNT(repeats); i++) {
            uint32_t at = skip_sentence_ends(trail, repeats[i].start, size);

            if (repeats[i].is_loop || at < *start)
                *start = at;
            if (repeats[i].is_loop)
                return true;
        }
    }
    return false;
}
