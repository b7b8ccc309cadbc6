/* parse_statement.c: tags, and the bodies between them. */
#include "base/array.h"
#include "text/jinja/parser.h"

static struct node *parse_statements(struct parser *parser);

/* Reads from the end of an opening tag to the first word of a tag that closes or divides a body. */
static struct node *parse_body(struct parser *parser, const char *end)
{
    parser_take(parser, ":");
    parser_expect_kind(parser, LEXEME_BLOCK_END, "'%}'");

    struct node *body = parse_statements(parser);
    if (end)
        parser_expect(parser, end);
    return body;
}

static void check_target(struct parser *parser, const struct node *target)
{
    if (target->kind == NODE_TUPLE) {
        for (const struct node *item = target->items; item; item = item->next)
            check_target(parser, item);
    } else if (target->kind != NODE_NAME) {
        vm_raise(parser->vm, "only names can be assigned to");
    }
}

static struct node *parse_target(struct parser *parser)
{
    struct node *target = parse_primary(parser);

    check_target(parser, target);
    return target;
}

static struct node *parse_name(struct parser *parser)
{
    if (parser->current.kind != LEXEME_NAME)
        parser_unexpected(parser, "a name");
    return parse_target(parser);
}

/* Only `set` can assign to an attribute of a namespace. */
static struct node *parse_set_target(struct parser *parser)
{
    struct node *target = parse_target(parser);

    if (target->kind == NODE_NAME && parser_take(parser, ".")) {
        target = parser_node(parser, NODE_ATTRIBUTE, target);
        target->value = parser_expect_kind(parser, LEXEME_NAME, "a name after the dot");
    }
    return target;
}

static struct node *parse_if(struct parser *parser)
{
    struct node *node = parser_node(parser, NODE_IF, NULL);
    struct node **tail = &node->items;

    do {
        struct node *branch = parser_node(parser, NODE_BRANCH, NULL);

        branch->condition = parse_tuple(parser, parse_or);
        branch->body = parse_body(parser, NULL);
        tail = parser_append(tail, branch);
    } while (parser_take(parser, "elif"));

    if (parser_take(parser, "else")) {
        *tail = parser_node(parser, NODE_BRANCH, NULL);
        (*tail)->body = parse_body(parser, NULL);
    }
    parser_expect(parser, "endif");
    return node;
}

static struct node *parse_for(struct parser *parser)
{
    struct node *node = parser_node(parser, NODE_FOR, parse_tuple(parser, parse_target));

    parser_expect(parser, "in");
    node->right = parse_tuple(parser, parse_or);
    if (parser_take(parser, "if"))
        node->condition = parse_expression(parser);
    node->is_recursive = parser_take(parser, "recursive");

    node->body = parse_body(parser, NULL);
    if (parser_take(parser, "else"))
        node->otherwise = parse_body(parser, NULL);
    parser_expect(parser, "endfor");
    return node;
}

static struct node *parse_block_text(struct parser *parser, struct node *filters, const char *end)
{
    struct node *node = parser_node(parser, NODE_BLOCK_TEXT, NULL);

    while (parser_take(parser, "|"))
        filters = parse_filter(parser, filters);
    node->right = filters;
    node->body = parse_body(parser, end);
    return node;
}

static struct node *parse_set(struct parser *parser)
{
    struct node *node = parser_node(parser, NODE_SET, parse_tuple(parser, parse_set_target));

    if (parser_take(parser, "="))
        node->right = parse_tuple(parser, parse_expression);
    else
        node->right = parse_block_text(parser, NULL, "endset");
    return node;
}

static struct node *parse_filter_block(struct parser *parser)
{
    struct node *first = parse_filter(parser, NULL);

    return parser_node(parser, NODE_PRINT, parse_block_text(parser, first, "endfilter"));
}

static struct node *parse_with(struct parser *parser)
{
    struct node *node = parser_node(parser, NODE_WITH, NULL);
    struct node **tail = &node->items;

    while (parser->current.kind != LEXEME_BLOCK_END) {
        if (node->items)
            parser_expect(parser, ",");

        struct node *set = parser_node(parser, NODE_SET, parse_tuple(parser, parse_target));
        parser_expect(parser, "=");
        set->right = parse_expression(parser);
        tail = parser_append(tail, set);
    }
    node->body = parse_body(parser, "endwith");
    return node;
}

/* After the opening parenthesis. */
static void parse_parameters(struct parser *parser, struct node *macro)
{
    struct node **tail = &macro->items;
    bool after_default = false;

    while (!parser_take(parser, ")")) {
        if (macro->items)
            parser_expect(parser, ",");

        struct node *parameter = parse_name(parser);
        if (parser_take(parser, "="))
            parameter->right = parse_expression(parser);
        else if (after_default)
            vm_raise(parser->vm, "a parameter with no default follows one with a default");

        after_default = parameter->right;
        tail = parser_append(tail, parameter);
    }
}

/* A macro is an assignment of a function. */
static struct node *parse_macro(struct parser *parser)
{
    struct node *node = parser_node(parser, NODE_SET, parse_name(parser));
    struct node *macro = parser_node(parser, NODE_MACRO, NULL);

    macro->value = node->left->value;
    parser_expect(parser, "(");
    parse_parameters(parser, macro);
    macro->body = parse_body(parser, "endmacro");

    node->right = macro;
    return node;
}

/* A call block prints a call, with its body as the argument `caller`. */
static struct node *parse_call(struct parser *parser)
{
    struct node *macro = parser_node(parser, NODE_MACRO, NULL);
    struct node *caller = parser_node(parser, NODE_KEYWORD, macro);

    macro->value = dict_key_at(parser->ast->symbols, SYMBOL_CALLER);
    caller->value = macro->value;
    if (parser_take(parser, "("))
        parse_parameters(parser, macro);

    struct node *call = parse_expression(parser);
    if (call->kind != NODE_CALL)
        vm_raise(parser->vm, "{%% call %%} needs a call");

    caller->next = call->items;
    call->items = caller;
    macro->body = parse_body(parser, "endcall");
    return parser_node(parser, NODE_PRINT, call);
}

/* transformers marks the assistant's text with this tag. It is a call block, so it has a scope. */
static struct node *parse_generation(struct parser *parser)
{
    struct node *macro = parser_node(parser, NODE_MACRO, NULL);
    struct node *call = parser_node(parser, NODE_CALL, macro);

    macro->value = str_from(parser->vm, "generation");
    macro->body = parse_body(parser, "endgeneration");
    return parser_node(parser, NODE_PRINT, call);
}

static struct node *parse_print(struct parser *parser)
{
    return parser_node(parser, NODE_PRINT, parse_tuple(parser, parse_expression));
}

static struct node *parse_break(struct parser *parser)
{
    return parser_node(parser, NODE_BREAK, NULL);
}

static struct node *parse_continue(struct parser *parser)
{
    return parser_node(parser, NODE_CONTINUE, NULL);
}

static const struct {
    const char *word;
    struct node *(*parse)(struct parser *);
} tags[] = {
    {"if", parse_if},
    {"set", parse_set},
    {"for", parse_for},
    {"macro", parse_macro},
    {"call", parse_call},
    {"filter", parse_filter_block},
    {"with", parse_with},
    {"print", parse_print},
    {"break", parse_break},
    {"continue", parse_continue},
    {"generation", parse_generation},
};

/* Returns NULL at a tag that begins no statement. */
static struct node *parse_tag(struct parser *parser)
{
    for (size_t i = 0; i < COUNT(tags); i++) {
        if (parser_take(parser, tags[i].word)) {
            struct node *node = tags[i].parse(parser);

            parser_expect_kind(parser, LEXEME_BLOCK_END, "'%}'");
            return node;
        }
    }

    if (parser->current.kind != LEXEME_NAME)
        parser_unexpected(parser, "the name of a tag");

    struct value word = parser->current.value;
    if (!str_is(word, "else") && !str_is(word, "elif") &&
        !str_is(str_slice(word, 0, word.len < 3 ? word.len : 3), "end"))
        vm_raise(parser->vm, "the tag '%.*s' is not supported", STR_FORMAT(word));
    return NULL;
}

static struct node *parse_statement(struct parser *parser)
{
    struct lexeme first = parser_advance(parser);
    struct node *node;

    if (first.kind == LEXEME_BLOCK_BEGIN) {
        node = parse_tag(parser);
    } else if (first.kind == LEXEME_PRINT_BEGIN) {
        node = parse_print(parser);
        parser_expect_kind(parser, LEXEME_PRINT_END, "'}}'");
    } else {
        node = parser_node(parser, NODE_PRINT, parser_node(parser, NODE_CONSTANT, NULL));
        node->left->value = first.value;
    }

    if (node)
        node->line = first.line;
    return node;
}

static struct node *parse_statements(struct parser *parser)
{
    struct node *body = parser_node(parser, NODE_BODY, NULL);
    struct node **tail = &body->items;

    parser_enter(parser);
    while (parser->current.kind != LEXEME_END_OF_SOURCE) {
        if (parser->current.kind == LEXEME_TEXT && parser->current.value.len == 0) {
            parser_advance(parser);
            continue;
        }

        struct node *statement = parse_statement(parser);
        if (!statement)
            break;
        tail = parser_append(tail, statement);
    }
    parser_leave(parser);
    return body;
}

void ast_parse(struct vm *vm, const char *source, size_t len, struct ast *out)
{
    struct parser parser;

    parser_init(&parser, vm, source, len, out);
    out->body = parse_statements(&parser);
    if (parser.current.kind != LEXEME_END_OF_SOURCE)
        vm_raise(vm, "'%.*s' has no opening tag", STR_FORMAT(parser.current.value));
}
