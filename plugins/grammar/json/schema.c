#include "grammar/json/schema.h"

#include "grammar/json/cases.h"
#include "grammar/json/keywords.h"
#include "grammar/json/numbers.h"
#include "grammar/json/scalars.h"

/* A model that is kept from what it wants to write would fill a run of any length. */
static uint32_t white_space(struct exprs *exprs, uint32_t max_indent)
{
    static const struct range blanks[] = {{'\t', '\t'}, {' ', ' '}};
    uint32_t blank = expr_set(exprs, blanks, COUNT(blanks));
    uint32_t line_end = expr_or(exprs, expr_text(exprs, "\n"), expr_text(exprs, "\r\n"));
    uint32_t indent = expr_repeat(exprs, blank, 0, max_indent);
    uint32_t new_line = expr_concat(exprs, expr_repeat(exprs, line_end, 1, 2), indent);

    return expr_concat(exprs, expr_repeat(exprs, blank, 0, 2), expr_repeat(exprs, new_line, 0, 1));
}

static uint32_t spaced(struct schema *schema, const char *mark)
{
    uint32_t rest =
        node_sequence(schema->syntax, schema_literal(schema, mark), schema->nodes.space);

    return node_sequence(schema->syntax, schema->nodes.space, rest);
}

void schema_init(struct schema *schema, struct syntax *syntax, uint32_t max_indent)
{
    *schema = (struct schema){
        .work = syntax->work,
        .exprs = syntax->exprs,
        .syntax = syntax,
        .terms = TABLE_OF(struct term),
        .key_sets = TABLE_OF(struct key_set),
        .memos = TABLE_OF(struct memo),
    };
    places_init(&schema->places, schema->work);
    term_types(schema, TYPE_ANY);
    schema->any_number = numbers_any(schema->exprs);

    schema->nodes.space = node_text(syntax, white_space(schema->exprs, max_indent), SPELLING_RAW);
    schema->nodes.quote = schema_literal(schema, "\"");
    schema->nodes.comma = spaced(schema, ",");
    schema->nodes.colon = spaced(schema, ":");
}

void schema_clear(struct schema *schema)
{
    places_clear(&schema->places);
    table_clear(&schema->terms);
    table_clear(&schema->key_sets);
    table_clear(&schema->memos);
}

uint32_t schema_read(struct schema *schema, const json_t *document, const json_t *root,
                     bool is_lenient)
{
    uint32_t outer = root ? place_document(&schema->places, root, NO_PLACE, is_lenient) : NO_PLACE;

    return keywords_read(schema, place_document(&schema->places, document, outer, is_lenient));
}

uint32_t schema_literal(struct schema *schema, const char *text)
{
    return node_text(schema->syntax, expr_text(schema->exprs, text), SPELLING_RAW);
}

uint32_t string_node(struct schema *schema, uint32_t strings)
{
    const struct expr *expr = expr_at(schema->exprs, strings);
    bool is_free = expr->kind == KIND_NOT || (expr->kind == KIND_REPEAT && expr->a == EXPR_ANY);

    return node_text(schema->syntax, strings, is_free ? SPELLING_QUOTED : SPELLING_FIXED);
}

static uint32_t scalar_node(struct schema *schema, uint32_t term)
{
    static const struct {
        enum type type;
        const char *text;
    } words[] = {{TYPE_NULL, "null"}, {TYPE_TRUE, "true"}, {TYPE_FALSE, "false"}};

    struct syntax *syntax = schema->syntax;
    uint32_t bare = scalars_numbers(schema, term);

    for (size_t i = 0; i < COUNT(words); i++) {
        if (term_sure(schema, term) & words[i].type)
            bare = expr_or(schema->exprs, bare, expr_text(schema->exprs, words[i].text));
    }

    uint32_t string = string_node(schema, scalars_strings(schema, term));
    string = node_sequence(syntax, schema->nodes.quote, string);
    return node_choice(syntax, string, node_text(syntax, bare, SPELLING_RAW));
}

static uint32_t nested_node(struct schema *schema, uint32_t term, enum type type)
{
    struct syntax *syntax = schema->syntax;
    uint32_t inside = NODE_NONE;

    if (!(term_may(schema, term) & type))
        return NODE_NONE;

    const struct cases *cases = cases_find(schema, term, type);
    if (cases->has_overflowed)
        place_fail(&schema->places, cases->blamed, TENON_ELIMIT,
                   "it has too many combinations to be enforced");

    for (uint32_t i = 0; i < cases->shapes.len; i++) {
        const struct shape *shape = cases->shapes.at[i];
        uint32_t node = type == TYPE_ARRAY ? array_node(schema, shape) : object_node(schema, shape);

        inside = node_choice(syntax, node, inside);
    }

    uint32_t open = schema_literal(schema, type == TYPE_ARRAY ? "[" : "{");
    return node_sequence(syntax, node_sequence(syntax, open, schema->nodes.space), inside);
}

uint32_t schema_node(struct schema *schema, uint32_t term)
{
    if (term_at(schema, term)->node[term & 1] == 0) {
        bool nests = term_may(schema, term) & (TYPE_ARRAY | TYPE_OBJECT);
        uint32_t node = nests ? node_rule(schema->syntax) : scalar_node(schema, term);

        if (nests)
            PUSH_SCRAP(schema->work, schema->undefined, term);
        term_at(schema, term)->node[term & 1] = node + 1;
    }
    return term_at(schema, term)->node[term & 1] - 1;
}

void schema_finish(struct schema *schema)
{
    struct syntax *syntax = schema->syntax;

    while (schema->undefined.len > 0) {
        uint32_t term = schema->undefined.at[--schema->undefined.len];
        uint32_t body = scalar_node(schema, term);

        body = node_choice(syntax, body, nested_node(schema, term, TYPE_ARRAY));
        body = node_choice(syntax, body, nested_node(schema, term, TYPE_OBJECT));
        node_define(syntax, schema_node(schema, term), body);
    }
}
