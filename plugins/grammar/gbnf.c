/* gbnf.c: a rule is read when it is first used, so that all which do not recur become plain
 * expressions. */
#include "grammar/gbnf.h"

#include "grammar/regular/charset.h"
#include "grammar/scan.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

struct rule {
    const char *name;
    size_t name_len;
    const char *body;
    const char *end;

    uint32_t node;
    uint32_t recurring; /* the node for its uses within itself, if it has any */
    bool is_being_read;
    bool is_read;
};

struct reader {
    struct syntax *syntax;
    struct work *work;
    const struct slices *slices;
    const char *text;
    const char *at;
    const char *end;
    VECTOR(struct rule) rules; /* sorted by name */
};

static _Noreturn void refuse(const struct reader *reader, const char *problem)
{
    unsigned line = 1;
    int len = 0;

    for (const char *at = reader->text; at < reader->at; at++)
        line += *at == '\n';
    while (len < 40 && reader->at + len < reader->end && isgraph((uint8_t)reader->at[len]))
        len++;

    work_fail(reader->work, TENON_EINVAL, "line %u%s%.*s: %s", line, len ? ", at " : "", len,
              reader->at, problem);
}

static bool take(struct reader *reader, const char *text)
{
    return read_text(&reader->at, reader->end, text);
}

static void skip_space(struct reader *reader)
{
    for (bool is_comment = false; reader->at < reader->end; reader->at++) {
        is_comment = *reader->at == '#' || (is_comment && *reader->at != '\n');
        if (!is_comment && !isspace((uint8_t)*reader->at))
            break;
    }
}

static size_t name_len(const struct reader *reader)
{
    const char *at = reader->at;

    while (at < reader->end && (isalnum((uint8_t)*at) || *at == '-' || *at == '_'))
        at++;
    return at - reader->at;
}

/* Within quotes or brackets. */
static uint32_t read_char(struct reader *reader)
{
    static const char letters[] = "abtnvfr";
    bool is_escaped = take(reader, "\\");

    if (reader->at == reader->end)
        refuse(reader, "a string or a class of characters is not closed");

    uint32_t c = read_character(&reader->at, reader->end);
    if (!is_escaped || c >= 0x80 || !isalnum((int)c))
        return c;
    if (strchr(letters, (int)c))
        return '\a' + (uint32_t)(strchr(letters, (int)c) - letters);

    uint32_t n_digits = c == 'x' ? 2 : c == 'u' ? 4 : c == 'U' ? 8 : 0;
    uint32_t code = n_digits ? read_hex(&reader->at, reader->end, n_digits) : UNBOUNDED;

    if (code > LAST_CODE_POINT)
        refuse(reader, "an escape is not valid");
    return code;
}

static uint32_t read_string(struct reader *reader)
{
    struct exprs *exprs = reader->syntax->exprs;
    id_vector characters = {0};
    uint32_t rest = EXPR_EMPTY;

    while (!take(reader, "\""))
        PUSH_SCRAP(reader->work, characters, read_char(reader));
    for (uint32_t i = characters.len; i-- > 0;)
        rest = expr_concat(exprs, expr_range(exprs, characters.at[i], characters.at[i]), rest);
    return rest;
}

static uint32_t read_class(struct reader *reader)
{
    bool is_negated = take(reader, "^");
    charset set = {0};

    while (!take(reader, "]")) {
        uint32_t first = read_char(reader);
        bool is_range = reader->end - reader->at > 1 && reader->at[1] != ']' && take(reader, "-");
        uint32_t last = is_range ? read_char(reader) : first;

        if (last < first)
            refuse(reader, "a range of characters is out of order");
        charset_add(reader->work, &set, first, last);
    }

    if (is_negated)
        charset_invert(reader->work, &set);
    return charset_expr(reader->syntax->exprs, &set);
}

/* <[ID]>, or a token spelled with its angle brackets. */
static uint32_t read_token(struct reader *reader)
{
    const char *close = memchr(reader->at, '>', reader->end - reader->at);
    unsigned long token = TENON_NO_TOKEN;
    char *after = NULL;

    if (close && reader->at[1] == '[' && isdigit((uint8_t)reader->at[2]))
        token = strtoul(reader->at + 2, &after, 10);
    else if (close)
        token = slices_find(reader->slices, (const uint8_t *)reader->at, close + 1 - reader->at);

    if (token >= reader->slices->vocabulary->n_tokens ||
        (after && (after + 1 != close || *after != ']')))
        refuse(reader, "there is no such token; write a special one by its id, as in <[7]>");

    reader->at = close + 1;
    return node_token(reader->syntax, token);
}

static int compare_rules(const void *left, const void *right)
{
    const struct rule *a = left;
    const struct rule *b = right;

    if (a->name_len != b->name_len)
        return a->name_len < b->name_len ? -1 : 1;
    return memcmp(a->name, b->name, a->name_len);
}

static struct rule *find_rule(const struct reader *reader, const char *name, size_t len)
{
    struct rule key = {.name = name, .name_len = len};

    if (reader->rules.len == 0)
        return NULL;
    return bsearch(&key, reader->rules.at, reader->rules.len, sizeof key, compare_rules);
}

static uint32_t read_options(struct reader *reader, const struct rule *own);

static uint32_t use_rule(struct reader *reader, struct rule *rule)
{
    if (rule->is_being_read && !rule->recurring)
        rule->recurring = node_rule(reader->syntax);
    if (rule->is_being_read || rule->is_read)
        return rule->is_read ? rule->node : rule->recurring;

    struct reader inner = *reader;
    inner.at = rule->body;
    inner.end = rule->end;

    rule->is_being_read = true;
    rule->node = read_options(&inner, rule);
    rule->is_being_read = false;
    rule->is_read = true;

    if (inner.at < inner.end)
        refuse(&inner, "a ) closes nothing");
    if (rule->recurring)
        node_define(reader->syntax, rule->recurring, rule->node);
    return rule->node;
}

static uint32_t read_atom(struct reader *reader)
{
    size_t len = name_len(reader);

    if (take(reader, "\""))
        return node_text(reader->syntax, read_string(reader), SPELLING_RAW);
    if (take(reader, "["))
        return node_text(reader->syntax, read_class(reader), SPELLING_RAW);
    if (take(reader, "."))
        return node_text(reader->syntax, EXPR_ANY, SPELLING_RAW);
    if (*reader->at == '<')
        return read_token(reader);

    if (take(reader, "(")) {
        uint32_t node = read_options(reader, NULL);

        if (!take(reader, ")"))
            refuse(reader, "a ( is not closed");
        return node;
    }

    struct rule *rule = find_rule(reader, reader->at, len);
    if (!rule)
        refuse(reader, len ? "there is no rule of that name" : "this is not GBNF that Tenon reads");
    reader->at += len;
    return use_rule(reader, rule);
}

static bool read_repetition(struct reader *reader, uint32_t *min, uint32_t *max)
{
    skip_space(reader);
    if (!read_quantifier(&reader->at, reader->end, min, max))
        return false;

    if (*min > *max)
        refuse(reader, "the counts of a repetition are out of order");
    return true;
}

static uint32_t read_sequence(struct reader *reader)
{
    id_vector parts = {0};
    uint32_t min;
    uint32_t max;

    while (reader->at < reader->end && *reader->at != '|' && *reader->at != ')') {
        uint32_t node = read_atom(reader);

        while (read_repetition(reader, &min, &max))
            node = node_repeat(reader->syntax, node, min, max);
        PUSH_SCRAP(reader->work, parts, node);
    }
    return node_all_of(reader->syntax, &parts);
}

/* Takes the rule's own name from the start of an option. */
static bool take_own_name(struct reader *reader, const struct rule *own)
{
    struct reader ahead = *reader;
    uint32_t unused;

    if (!own || name_len(reader) != own->name_len ||
        memcmp(reader->at, own->name, own->name_len) != 0)
        return false;

    ahead.at += own->name_len;
    if (read_repetition(&ahead, &unused, &unused))
        return false;
    reader->at = ahead.at;
    return true;
}

/* a ::= a x | y is read as y x*. */
static uint32_t read_options(struct reader *reader, const struct rule *own)
{
    struct syntax *syntax = reader->syntax;
    id_vector starts = {0};
    id_vector tails = {0};

    work_descend(reader->work);
    do {
        skip_space(reader);
        id_vector *list = take_own_name(reader, own) ? &tails : &starts;

        PUSH_SCRAP(reader->work, *list, read_sequence(reader));
    } while (take(reader, "|"));
    work_ascend(reader->work);

    uint32_t tail = node_repeat(syntax, node_any_of(syntax, &tails), 0, UNBOUNDED);
    return node_sequence(syntax, node_any_of(syntax, &starts), tail);
}

/* Moves past one item of a body, without looking up any name. */
static void skip_item(struct reader *reader)
{
    const char *close = *reader->at == '"' ? "\"" : *reader->at == '[' ? "]" : NULL;

    reader->at++;
    while (close && !take(reader, close))
        read_char(reader);
}

/* A body goes on until the next "name ::=". */
static void find_rules(struct reader *reader)
{
    for (skip_space(reader); reader->at < reader->end; skip_space(reader)) {
        struct rule rule = {.name = reader->at, .name_len = name_len(reader), .end = reader->end};

        reader->at += rule.name_len;
        skip_space(reader);

        if (rule.name_len > 0 && take(reader, "::=")) {
            if (reader->rules.len > 0)
                reader->rules.at[reader->rules.len - 1].end = rule.name;
            rule.body = reader->at;
            PUSH_SCRAP(reader->work, reader->rules, rule);
        } else if (reader->rules.len == 0) {
            reader->at = rule.name;
            refuse(reader, "a grammar must begin with a rule, as in root ::= \"yes\" | \"no\"");
        } else if (rule.name_len == 0) {
            skip_item(reader);
        }
    }
}

uint32_t gbnf_read(struct syntax *syntax, const struct slices *slices, const char *text, size_t len)
{
    struct reader reader = {syntax, syntax->work, slices, text, text, text + len, {0}};

    find_rules(&reader);
    if (reader.rules.len > 1)
        qsort(reader.rules.at, reader.rules.len, sizeof *reader.rules.at, compare_rules);

    for (uint32_t i = 1; i < reader.rules.len; i++) {
        const struct rule *pair = &reader.rules.at[i - 1];

        reader.at = pair[0].name > pair[1].name ? pair[0].name : pair[1].name;
        if (compare_rules(&pair[0], &pair[1]) == 0)
            refuse(&reader, "the rule is defined twice");
    }

    struct rule *root = find_rule(&reader, "root", strlen("root"));
    if (!root)
        work_fail(reader.work, TENON_EINVAL, "it has no rule named root");

    uint32_t node = use_rule(&reader, root);

    /* A mistake in a rule that is not used is still worth an error. */
    for (uint32_t i = 0; i < reader.rules.len; i++)
        use_rule(&reader, &reader.rules.at[i]);
    return node;
}
