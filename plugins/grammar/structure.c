/* structure.c: the `structure` field, which composes the other kinds with tokens and free text. */
#include "grammar/compiler.h"
#include "grammar/json/scalars.h"

static uint32_t text_of(struct compiler *compiler, const json_t *text, const char *key)
{
    if (!json_is_string(text))
        REFUSE(compiler, "`%s` must be a string", key);
    return expr_literal(compiler->syntax->exprs, json_string_value(text), json_string_length(text));
}

static uint32_t count_of(struct compiler *compiler, const json_t *node, const char *key,
                         uint32_t otherwise)
{
    const json_t *count = json_object_get(node, key);

    if (!count || json_is_null(count))
        return otherwise;
    if (!json_is_integer(count) || json_integer_value(count) < 0 ||
        json_integer_value(count) > INT32_MAX)
        REFUSE(compiler, "`%s` must be a whole number, 0 or more", key);
    return (uint32_t)json_integer_value(count);
}

static uint32_t token_of(struct compiler *compiler, const json_t *node, const char *key)
{
    uint32_t token = count_of(compiler, node, key, TENON_NO_TOKEN);

    if (token >= compiler->slices->vocabulary->n_tokens)
        REFUSE(compiler, "`%s` must be a token's id, below %u", key,
               compiler->slices->vocabulary->n_tokens);
    return token;
}

static uint32_t read_literal(struct compiler *compiler, const json_t *node, const json_t *text)
{
    (void)node;
    return node_text(compiler->syntax, text_of(compiler, text, "literal"), SPELLING_RAW);
}

static uint32_t read_token(struct compiler *compiler, const json_t *node, const json_t *id)
{
    (void)id;
    return node_token(compiler->syntax, token_of(compiler, node, "token"));
}

static uint32_t read_regex(struct compiler *compiler, const json_t *node, const json_t *pattern)
{
    (void)node;
    return compile_regex(compiler, pattern);
}

static uint32_t term_of(struct compiler *compiler, const json_t *node, const json_t *schema)
{
    const json_t *root = json_object_get(node, "root");

    return schema_read(&compiler->schema, schema, json_is_null(root) ? NULL : root,
                       json_is_true(json_object_get(node, "lenient")));
}

static uint32_t read_schema(struct compiler *compiler, const json_t *node, const json_t *schema)
{
    return schema_node(&compiler->schema, term_of(compiler, node, schema));
}

static uint32_t read_list(struct compiler *compiler, const json_t *node, const json_t *list)
{
    bool is_choice = json_object_get(node, "sequence") != list;
    id_vector parts = {0};

    if (!json_is_array(list))
        REFUSE(compiler, "`%s` must be a list", is_choice ? "choice" : "sequence");

    for (size_t i = 0; i < json_array_size(list); i++)
        PUSH_SCRAP(compiler->syntax->work, parts,
                   compile_structure(compiler, json_array_get(list, i)));
    return is_choice ? node_any_of(compiler->syntax, &parts)
                     : node_all_of(compiler->syntax, &parts);
}

static uint32_t read_repeat(struct compiler *compiler, const json_t *node, const json_t *part)
{
    uint32_t min = count_of(compiler, node, "min", 0);
    uint32_t max = count_of(compiler, node, "max", UNBOUNDED);

    return node_repeat(compiler->syntax, compile_structure(compiler, part), min, max);
}

/* The texts that have none of the marks with at least n characters after it. */
static uint32_t without(struct exprs *exprs, uint32_t marks, uint32_t n)
{
    uint32_t rest = expr_concat(exprs, marks, expr_repeat(exprs, EXPR_ANY, n, UNBOUNDED));

    return expr_not(exprs, expr_concat(exprs, EXPR_ALL, rest));
}

/* One of the texts, and then `mark`, with none of the marks ending any sooner. */
static uint32_t up_to(struct syntax *syntax, uint32_t texts, uint32_t mark, uint32_t marks)
{
    uint32_t ended = expr_concat(syntax->exprs, texts, mark);

    return node_text(syntax, expr_and(syntax->exprs, ended, without(syntax->exprs, marks, 1)),
                     SPELLING_RAW);
}

static uint32_t read_until(struct compiler *compiler, const json_t *node, const json_t *end)
{
    const json_t *schema = json_object_get(node, "schema");
    uint32_t mark = text_of(compiler, end, "until");
    uint32_t term = schema ? term_of(compiler, node, schema) : TERM_TRUE;

    if (mark == EXPR_EMPTY)
        REFUSE(compiler, "`until` must not be empty");
    return up_to(compiler->syntax, scalars_strings(&compiler->schema, term), mark, mark);
}

/* A trigger's text, which is EXPR_NONE for a special token. */
static uint32_t mark_of(struct compiler *compiler, const json_t *entry)
{
    const json_t *trigger = json_object_get(entry, "trigger");
    uint32_t len = json_string_length(trigger);
    const char *bytes = json_string_value(trigger);

    if (len == 0 && !json_is_integer(trigger))
        REFUSE(compiler, "`trigger` must be some text, or a token's id");
    if (!bytes)
        bytes = (const char *)slices_bytes(compiler->slices, token_of(compiler, entry, "trigger"),
                                           &len);
    return len > 0 ? expr_literal(compiler->syntax->exprs, bytes, len) : EXPR_NONE;
}

static uint32_t read_free(struct compiler *compiler, const json_t *node, const json_t *entries)
{
    struct syntax *syntax = compiler->syntax;
    id_vector marks = {0};
    uint32_t triggered = NODE_NONE;

    if (!json_is_array(entries))
        REFUSE(compiler, "`free` must be a list of triggers");
    for (size_t i = 0; i < json_array_size(entries); i++)
        PUSH_SCRAP(syntax->work, marks, mark_of(compiler, json_array_get(entries, i)));

    uint32_t any_mark = expr_any_of(syntax->exprs, &marks);
    uint32_t text = node_text(syntax, without(syntax->exprs, any_mark, 0), SPELLING_RAW);

    for (uint32_t i = 0; i < marks.len; i++) {
        const json_t *entry = json_array_get(entries, i);
        uint32_t then = compile_structure(compiler, json_object_get(entry, "then"));
        uint32_t start = up_to(syntax, EXPR_ALL, marks.at[i], any_mark);

        if (marks.at[i] == EXPR_NONE)
            start = node_sequence(syntax, text,
                                  node_token(syntax, token_of(compiler, entry, "trigger")));
        triggered = node_choice(syntax, triggered, node_sequence(syntax, start, then));
    }

    uint32_t max = count_of(compiler, node, "max", UNBOUNDED);
    return node_sequence(syntax, node_repeat(syntax, triggered, 0, max), text);
}

uint32_t compile_structure(struct compiler *compiler, const json_t *node)
{
    /* `until` comes before `schema`, which it may have too. */
    static const struct {
        const char *key;
        uint32_t (*read)(struct compiler *compiler, const json_t *node, const json_t *value);
    } kinds[] = {
        {"literal", read_literal}, {"token", read_token},   {"regex", read_regex},
        {"until", read_until},     {"schema", read_schema}, {"sequence", read_list},
        {"choice", read_list},     {"repeat", read_repeat}, {"free", read_free},
    };

    for (size_t i = 0; i < COUNT(kinds); i++) {
        const json_t *value = json_object_get(node, kinds[i].key);

        if (value) {
            work_descend(compiler->syntax->work);
            uint32_t compiled = kinds[i].read(compiler, node, value);
            work_ascend(compiler->syntax->work);
            return compiled;
        }
    }
    REFUSE(compiler,
           "each part must be an object with one of literal, token, regex, until, schema, "
           "sequence, choice, repeat and free");
}
