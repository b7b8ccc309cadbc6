#include "text/jinja/parser.h"

#include "base/array.h"

enum { MAX_NESTING = 200 };

void parser_init(struct parser *parser, struct vm *vm, const char *source, size_t len,
                 struct ast *ast)
{
    static const char *const fixed_names[N_FIXED_SYMBOLS] = {"loop", "caller", "varargs", "kwargs"};

    *parser = (struct parser){.vm = vm, .ast = ast};
    ast->symbols = dict_new(vm);
    ast->literals = dict_new(vm);
    for (size_t i = 0; i < COUNT(fixed_names); i++)
        parser_name(parser, str_from(vm, fixed_names[i]));

    lexer_init(&parser->lexer, vm, source, len);
    parser->ahead = lexer_next(&parser->lexer);
    parser_advance(parser);
}

struct lexeme parser_advance(struct parser *parser)
{
    struct lexeme taken = parser->current;

    parser->current = parser->ahead;
    parser->ahead = lexer_next(&parser->lexer);
    parser->vm->line = parser->current.line;
    return taken;
}

bool parser_is(const struct lexeme *lexeme, const char *text)
{
    return (lexeme->kind == LEXEME_NAME || lexeme->kind == LEXEME_PUNCTUATION) &&
           str_is(lexeme->value, text);
}

bool parser_at(const struct parser *parser, const char *text)
{
    return parser_is(&parser->current, text);
}

bool parser_take(struct parser *parser, const char *text)
{
    if (!parser_at(parser, text))
        return false;
    parser_advance(parser);
    return true;
}

void parser_unexpected(struct parser *parser, const char *wanted)
{
    const struct lexeme *found = &parser->current;

    if (found->kind == LEXEME_END_OF_SOURCE)
        vm_raise(parser->vm, "expected %s, but the template ends", wanted);
    if (found->kind == LEXEME_NUMBER || found->kind == LEXEME_STRING)
        vm_raise(parser->vm, "expected %s, not a %s", wanted,
                 found->kind == LEXEME_NUMBER ? "number" : "string");
    vm_raise(parser->vm, "expected %s, not '%.*s'", wanted, STR_FORMAT(found->value));
}

void parser_expect(struct parser *parser, const char *text)
{
    struct value wanted = STR_EMPTY;

    if (!parser_take(parser, text)) {
        str_printf(parser->vm, &wanted, ORIGIN_USER, "'%s'", text);
        parser_unexpected(parser, str_terminated(parser->vm, wanted));
    }
}

struct value parser_expect_kind(struct parser *parser, enum lexeme_kind kind, const char *wanted)
{
    if (parser->current.kind != kind)
        parser_unexpected(parser, wanted);
    return parser_advance(parser).value;
}

bool parser_more(struct parser *parser, const char *close, bool is_first)
{
    if (is_first || parser_take(parser, ","))
        return !parser_take(parser, close);

    parser_expect(parser, close);
    return false;
}

void parser_enter(struct parser *parser)
{
    if (++parser->depth > MAX_NESTING)
        vm_raise_as(parser->vm, TENON_ELIMIT, "the template nests more than %d deep", MAX_NESTING);
}

void parser_leave(struct parser *parser)
{
    parser->depth--;
}

struct node *parser_node(struct parser *parser, enum node_kind kind, struct node *left)
{
    struct node *node = vm_new(parser->vm, sizeof *node, 0);

    node->kind = kind;
    node->line = parser->current.line;
    node->left = left;
    return node;
}

struct node *parser_name(struct parser *parser, struct value name)
{
    struct node *node = parser_node(parser, NODE_NAME, NULL);
    struct value symbols = parser->ast->symbols;
    struct value symbol = dict_get(parser->vm, symbols, name);

    if (symbol.type == VALUE_ABSENT) {
        symbol = value_int((int64_t)dict_len(symbols));
        dict_set(parser->vm, symbols, name, symbol);
    }

    node->symbol = (uint32_t)symbol.integer;
    node->value = name;
    return node;
}

struct node **parser_append(struct node **tail, struct node *node)
{
    *tail = node;
    return &node->next;
}
