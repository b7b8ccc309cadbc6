/* arrays.c: the node for the arrays of a shape. */
#include "grammar/json/keywords.h"
#include "grammar/json/scalars.h"
#include "grammar/json/schema.h"

enum { MAX_NEEDS = 5, MAX_UNIQUE_VALUES = 12, MAX_UNIQUE_LEN = 200 };

struct builder {
    struct schema *schema;
    const struct shape *shape;
    uint32_t close;
};

/* With the comma before it, unless it is the first. */
static uint32_t item_then(const struct builder *builder, uint32_t index, uint32_t item,
                          uint32_t rest)
{
    struct schema *schema = builder->schema;

    rest = node_sequence(schema->syntax, item, rest);
    return index > 0 ? node_sequence(schema->syntax, schema->nodes.comma, rest) : rest;
}

static uint32_t end_at(const struct builder *builder, uint32_t index)
{
    struct schema *schema = builder->schema;

    if (index < builder->shape->min)
        return NODE_NONE;
    return node_sequence(schema->syntax, index > 0 ? schema->nodes.space : NODE_EMPTY,
                         builder->close);
}

/* An item that also meets a set of the needs, which has a bit for each. */
static uint32_t item_meeting(const struct builder *builder, uint32_t index, uint32_t needs)
{
    struct schema *schema = builder->schema;
    uint32_t item = shape_item(schema, builder->shape, index);

    for (uint32_t i = 0; i < builder->shape->needs.len; i++) {
        const struct term need = *term_at(schema, builder->shape->needs.at[i]);

        if (needs >> i & 1)
            item = term_and(schema, item,
                            index < need.a ? TERM_FALSE : term_resolve(schema, term_not(need.c)));
    }
    return schema_node(schema, item);
}

/* An item that meets some of the open needs, and after it rest[those that are left]. */
static uint32_t meet_some(const struct builder *builder, uint32_t index, uint32_t open,
                          const uint32_t *rest)
{
    uint32_t node = NODE_NONE;

    for (uint32_t met = open; met > 0; met = (met - 1) & open) {
        uint32_t item = item_meeting(builder, index, met);

        node = node_choice(builder->schema->syntax, node,
                           item_then(builder, index, item, rest[open & ~met]));
    }
    return node;
}

/* Items are laid out one by one as far as they differ, from the last to the first. */
static uint32_t any_items(const struct builder *builder)
{
    struct syntax *syntax = builder->schema->syntax;
    const struct shape *shape = builder->shape;
    uint32_t n_sets = 1U << shape->needs.len;
    uint32_t n_laid = greater(shape->n_distinct, 1);
    uint32_t rest[1 << MAX_NEEDS] = {0};

    if (shape->needs.len > 0)
        n_laid = shape->max != UNBOUNDED ? shape->max : greater(n_laid, shape->min);
    n_laid = lesser(n_laid, shape->max);

    uint32_t more = item_then(builder, 1, item_meeting(builder, n_laid, 0), NODE_EMPTY);
    more =
        node_repeat(syntax, more, bound_after(shape->min, n_laid), bound_after(shape->max, n_laid));
    rest[0] = node_sequence(syntax, more, end_at(builder, greater(n_laid, shape->min)));
    for (uint32_t open = 1; open < n_sets; open++)
        rest[open] = node_sequence(syntax, more, meet_some(builder, n_laid, open, rest));

    for (uint32_t index = n_laid; index-- > 0;) {
        for (uint32_t open = n_sets; open-- > 0;) {
            uint32_t plain = item_then(builder, index, item_meeting(builder, index, 0), rest[open]);
            uint32_t other = open ? meet_some(builder, index, open, rest) : end_at(builder, index);

            rest[open] = node_choice(syntax, plain, other);
        }
    }
    return rest[n_sets - 1];
}

/* Adds the texts of an expression, each after `start`. False if there are too many. */
static bool list_texts(struct exprs *exprs, uint32_t start, uint32_t expr, id_vector *texts)
{
    if (expr_at(exprs, start)->min_len > MAX_UNIQUE_LEN)
        return false;
    if (expr_at(exprs, expr)->is_nullable)
        PUSH_SCRAP(exprs->work, *texts, start);

    for (uint32_t i = expr_edges(exprs, expr), c = 0; c <= LAST_CODE_POINT; i++) {
        struct edge edge = exprs->edges.at[i];

        for (; c <= edge.last && expr_is_live(exprs, edge.next); c++) {
            uint32_t longer = expr_concat(exprs, start, expr_range(exprs, c, c));

            if (!list_texts(exprs, longer, edge.next, texts))
                return false;
        }
        c = edge.last + 1;
    }
    return texts->len <= MAX_UNIQUE_VALUES;
}

/* The nodes for an item's values, if they are a few strings or a few integers. */
static bool list_values(struct schema *schema, uint32_t item, id_vector *values)
{
    struct exprs *exprs = schema->exprs;
    bool is_string = term_may(schema, item) == TYPE_STRING;
    uint32_t whole = term_and(schema, item, term_make(schema, TERM_WHOLE, 0, 0, 0));
    uint32_t texts = is_string ? scalars_strings(schema, item) : scalars_numbers(schema, item);

    if (!is_string && (term_may(schema, item) != TYPE_NUMBER || whole != item))
        return false;
    if (!is_string)
        texts = expr_and(exprs, texts, expr_not(exprs, expr_text(exprs, "-0")));
    if (!list_texts(exprs, EXPR_EMPTY, texts, values))
        return false;

    for (uint32_t i = 0; i < values->len; i++) {
        uint32_t node =
            node_text(schema->syntax, values->at[i], is_string ? SPELLING_FIXED : SPELLING_RAW);

        values->at[i] = is_string ? node_sequence(schema->syntax, schema->nodes.quote, node) : node;
    }
    return true;
}

/* There is a node for each set of values that have been used. */
static uint32_t unique_items(const struct builder *builder, const id_vector *values)
{
    struct syntax *syntax = builder->schema->syntax;
    uint32_t *rest = work_scrap(syntax->work, sizeof *rest << values->len);

    for (uint32_t used = 1U << values->len; used-- > 0;) {
        uint32_t index = __builtin_popcount(used);
        uint32_t next = NODE_NONE;

        if (index > builder->shape->max)
            continue;

        for (uint32_t i = 0; i < values->len; i++) {
            if (!(used >> i & 1))
                next = node_choice(syntax, next,
                                   node_sequence(syntax, values->at[i], rest[used | 1U << i]));
        }
        next = item_then(builder, index, NODE_EMPTY, next);
        rest[used] = node_choice(syntax, next, end_at(builder, index));
    }
    return rest[0];
}

uint32_t array_node(struct schema *schema, const struct shape *shape)
{
    struct builder builder = {schema, shape, schema_literal(schema, "]")};
    uint32_t unique_place = term_at(schema, shape->unique)->a;

    /* Leaving out the arrays that would need more than can be followed only makes it stricter. */
    if (shape->min > shape->max || shape->needs.len > MAX_NEEDS || term_is_negated(shape->unique))
        return NODE_NONE;

    if (shape->unique != TERM_TRUE && shape->max > 1 &&
        !place_at(&schema->places, unique_place)->is_lenient) {
        id_vector values = {0};

        if (shape->n_distinct > 0 || shape->needs.len > 0 ||
            !list_values(schema, shape_item(schema, shape, 0), &values))
            keyword_unsupported(schema, unique_place,
                                "it can be enforced only on a choice of 12 strings or integers");
        return unique_items(&builder, &values);
    }
    return any_items(&builder);
}
