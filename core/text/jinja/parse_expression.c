/* parse_expression.c: expressions, from the tightest binding to the loosest. */
#include "base/array.h"
#include "text/jinja/builtins.h"
#include "text/jinja/parser.h"

static struct node *constant(struct parser *parser, struct value value)
{
    struct node *node = parser_node(parser, NODE_CONSTANT, NULL);

    node->value = value;
    return node;
}

static struct node *parse_word(struct parser *parser)
{
    struct value word = parser->current.value;
    struct node *node;

    if (str_is(word, "true") || str_is(word, "True"))
        node = constant(parser, value_bool(true));
    else if (str_is(word, "false") || str_is(word, "False"))
        node = constant(parser, value_bool(false));
    else if (str_is(word, "none") || str_is(word, "None"))
        node = constant(parser, NONE);
    else
        node = parser_name(parser, word);

    parser_advance(parser);
    return node;
}

/* Strings side by side are one. */
static struct node *parse_strings(struct parser *parser)
{
    struct node *node = constant(parser, STR_EMPTY);

    while (parser->current.kind == LEXEME_STRING)
        str_append(parser->vm, &node->value, parser_advance(parser).value);
    dict_set(parser->vm, parser->ast->literals, node->value, NONE);
    return node;
}

static struct node *parse_collection(struct parser *parser, enum node_kind kind, const char *close)
{
    struct node *node = parser_node(parser, kind, NULL);
    struct node **tail = &node->items;

    while (parser_more(parser, close, !node->items)) {
        tail = parser_append(tail, parse_expression(parser));
        if (kind == NODE_DICT) {
            parser_expect(parser, ":");
            tail = parser_append(tail, parse_expression(parser));
        }
    }
    return node;
}

struct node *parse_primary(struct parser *parser)
{
    if (parser->current.kind == LEXEME_NAME)
        return parse_word(parser);
    if (parser->current.kind == LEXEME_STRING)
        return parse_strings(parser);
    if (parser->current.kind == LEXEME_NUMBER)
        return constant(parser, parser_advance(parser).value);

    if (parser_take(parser, "["))
        return parse_collection(parser, NODE_LIST, "]");
    if (parser_take(parser, "{"))
        return parse_collection(parser, NODE_DICT, "}");
    if (!parser_take(parser, "("))
        parser_unexpected(parser, "an expression");

    struct node *node = parser_at(parser, ")") ? parser_node(parser, NODE_TUPLE, NULL)
                                               : parse_tuple(parser, parse_expression);
    parser_expect(parser, ")");
    return node;
}

static struct node *parse_argument(struct parser *parser)
{
    if (parser_take(parser, "*"))
        return parser_node(parser, NODE_SPREAD, parse_expression(parser));
    if (parser_take(parser, "**"))
        return parser_node(parser, NODE_SPREAD_DICT, parse_expression(parser));
    if (parser->current.kind != LEXEME_NAME || !parser_is(&parser->ahead, "="))
        return parse_expression(parser);

    struct node *node = parser_node(parser, NODE_KEYWORD, NULL);
    node->value = parser_advance(parser).value;
    parser_advance(parser);
    node->left = parse_expression(parser);
    return node;
}

/* After the opening parenthesis. */
static struct node *parse_arguments(struct parser *parser, struct node *call)
{
    struct node **tail = &call->items;
    bool after_keyword = false;

    while (parser_more(parser, ")", !call->items)) {
        struct node *argument = parse_argument(parser);
        bool is_keyword = argument->kind == NODE_KEYWORD || argument->kind == NODE_SPREAD_DICT;

        if (after_keyword && !is_keyword && argument->kind != NODE_SPREAD)
            vm_raise(parser->vm, "a positional argument follows a keyword");
        after_keyword |= is_keyword;
        tail = parser_append(tail, argument);
    }
    return call;
}

static struct node *parse_slice_part(struct parser *parser)
{
    if (parser_at(parser, ":") || parser_at(parser, "]"))
        return constant(parser, NONE);
    return parse_expression(parser);
}

static struct node *parse_subscript(struct parser *parser, struct node *object)
{
    struct node *node = parser_node(parser, NODE_ITEM, object);
    struct node *first = parser_at(parser, ":") ? constant(parser, NONE) : parse_expression(parser);

    if (parser_take(parser, ":")) {
        struct node **tail = parser_append(&node->items, first);

        node->kind = NODE_SLICE;
        tail = parser_append(tail, parse_slice_part(parser));
        *tail = parser_take(parser, ":") ? parse_slice_part(parser) : constant(parser, NONE);
    } else if (parser_take(parser, ",")) {
        node->right = parse_collection(parser, NODE_TUPLE, "]");
        first->next = node->right->items;
        node->right->items = first;
        return node;
    } else {
        node->right = first;
    }

    parser_expect(parser, "]");
    return node;
}

static struct node *parse_dot(struct parser *parser, struct node *object)
{
    struct node *node = parser_node(parser, NODE_ATTRIBUTE, object);

    if (parser->current.kind == LEXEME_NUMBER && parser->current.value.type == VALUE_INT) {
        node->kind = NODE_ITEM;
        node->right = parse_primary(parser);
    } else {
        node->value = parser_expect_kind(parser, LEXEME_NAME, "a name after the dot");
    }
    return node;
}

static struct node *parse_postfix(struct parser *parser, struct node *node)
{
    for (;;) {
        if (parser_take(parser, "."))
            node = parse_dot(parser, node);
        else if (parser_take(parser, "["))
            node = parse_subscript(parser, node);
        else if (parser_take(parser, "("))
            node = parse_arguments(parser, parser_node(parser, NODE_CALL, node));
        else
            return node;
    }
}

struct node *parse_filter(struct parser *parser, struct node *input)
{
    struct node *node = parser_node(parser, NODE_FILTER, input);

    node->value = parser_expect_kind(parser, LEXEME_NAME, "the name of a filter");
    node->builtin = builtin_find_filter(node->value);
    return parser_take(parser, "(") ? parse_arguments(parser, node) : node;
}

/* A test's one argument needs no parentheses: `x is divisibleby 3`. */
static bool at_bare_argument(const struct parser *parser)
{
    if (parser->current.kind == LEXEME_NAME)
        return !parser_at(parser, "else") && !parser_at(parser, "or") && !parser_at(parser, "and");
    return parser->current.kind == LEXEME_STRING || parser->current.kind == LEXEME_NUMBER ||
           parser_at(parser, "[") || parser_at(parser, "{");
}

static struct node *parse_test(struct parser *parser, struct node *input)
{
    struct node *node = parser_node(parser, NODE_TEST, input);
    bool negated = parser_take(parser, "not");

    node->value = parser_expect_kind(parser, LEXEME_NAME, "the name of a test");
    node->builtin = builtin_find_test(node->value);

    if (parser_at(parser, "is"))
        vm_raise(parser->vm, "tests cannot be chained");
    if (parser_take(parser, "("))
        parse_arguments(parser, node);
    else if (at_bare_argument(parser))
        node->items = parse_postfix(parser, parse_primary(parser));

    return negated ? parser_node(parser, NODE_NOT, node) : node;
}

static struct node *parse_signed(struct parser *parser)
{
    if (!parser_at(parser, "-") && !parser_at(parser, "+"))
        return parse_postfix(parser, parse_primary(parser));

    struct node *node = parser_node(parser, NODE_UNARY, NULL);
    node->op = str_is(parser_advance(parser).value, "-") ? OP_SUBTRACT : OP_ADD;

    parser_enter(parser);
    node->left = parse_signed(parser);
    parser_leave(parser);
    return node;
}

static struct node *parse_filtered(struct parser *parser)
{
    struct node *node = parse_signed(parser);

    for (;;) {
        if (parser_take(parser, "|"))
            node = parse_filter(parser, node);
        else if (parser_take(parser, "is"))
            node = parse_test(parser, node);
        else if (parser_take(parser, "("))
            node = parse_arguments(parser, parser_node(parser, NODE_CALL, node));
        else
            return node;
    }
}

static bool take_operator(struct parser *parser, enum op first, enum op last, enum op *op)
{
    for (*op = first; *op <= last; ++*op) {
        if (parser_take(parser, operator_spelling(*op)))
            return true;
    }
    return false;
}

/* Unlike in Python, ** groups from the left like the others. */
static struct node *parse_arithmetic(struct parser *parser, size_t level)
{
    static const enum op levels[][2] = {
        {OP_ADD, OP_SUBTRACT},
        {OP_CONCAT, OP_CONCAT},
        {OP_MULTIPLY, OP_MODULO},
        {OP_POWER, OP_POWER},
    };
    enum op op;

    if (level == COUNT(levels))
        return parse_filtered(parser);

    struct node *node = parse_arithmetic(parser, level + 1);
    while (take_operator(parser, levels[level][0], levels[level][1], &op)) {
        node = parser_node(parser, NODE_BINARY, node);
        node->op = op;
        node->right = parse_arithmetic(parser, level + 1);
    }
    return node;
}

static bool take_comparison(struct parser *parser, enum op *op)
{
    if (!parser_at(parser, "not") || !parser_is(&parser->ahead, "in"))
        return take_operator(parser, OP_EQUAL, OP_IN, op);

    parser_advance(parser);
    parser_advance(parser);
    *op = OP_NOT_IN;
    return true;
}

static struct node *parse_comparison(struct parser *parser)
{
    struct node *first = parse_arithmetic(parser, 0);
    enum op op;

    if (!take_comparison(parser, &op))
        return first;

    struct node *node = parser_node(parser, NODE_COMPARE, first);
    struct node **tail = &node->items;
    do {
        struct node *link = parser_node(parser, NODE_UNARY, parse_arithmetic(parser, 0));

        link->op = op;
        tail = parser_append(tail, link);
    } while (take_comparison(parser, &op));
    return node;
}

static struct node *parse_not(struct parser *parser)
{
    parser_enter(parser);
    struct node *node = parser_take(parser, "not")
                            ? parser_node(parser, NODE_NOT, parse_not(parser))
                            : parse_comparison(parser);
    parser_leave(parser);
    return node;
}

static struct node *parse_and(struct parser *parser)
{
    struct node *node = parse_not(parser);

    while (parser_take(parser, "and")) {
        node = parser_node(parser, NODE_AND, node);
        node->right = parse_not(parser);
    }
    return node;
}

struct node *parse_or(struct parser *parser)
{
    struct node *node = parse_and(parser);

    while (parser_take(parser, "or")) {
        node = parser_node(parser, NODE_OR, node);
        node->right = parse_and(parser);
    }
    return node;
}

struct node *parse_expression(struct parser *parser)
{
    struct node *node = parse_or(parser);

    while (parser_take(parser, "if")) {
        node = parser_node(parser, NODE_CONDITIONAL, node);
        node->condition = parse_or(parser);

        parser_enter(parser);
        if (parser_take(parser, "else"))
            node->right = parse_expression(parser);
        parser_leave(parser);
    }
    return node;
}

static bool at_tuple_end(const struct parser *parser)
{
    return parser->current.kind == LEXEME_PRINT_END || parser->current.kind == LEXEME_BLOCK_END ||
           parser_at(parser, ")");
}

struct node *parse_tuple(struct parser *parser, struct node *(*parse_item)(struct parser *))
{
    struct node *first = parse_item(parser);

    if (!parser_at(parser, ","))
        return first;

    struct node *node = parser_node(parser, NODE_TUPLE, NULL);
    struct node **tail = parser_append(&node->items, first);

    while (parser_take(parser, ",") && !at_tuple_end(parser))
        tail = parser_append(tail, parse_item(parser));
    return node;
}
