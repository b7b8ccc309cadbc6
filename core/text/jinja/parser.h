/* parser.h: what the parsers of expressions and of statements share. */
#ifndef TEXT_JINJA_PARSER_H
#define TEXT_JINJA_PARSER_H

#include "text/jinja/ast.h"
#include "text/jinja/lexer.h"

struct parser {
    struct vm *vm;
    struct ast *ast;
    struct lexer lexer;
    struct lexeme current;
    struct lexeme ahead;
    uint32_t depth;
};

void parser_init(struct parser *parser, struct vm *vm, const char *source, size_t len,
                 struct ast *ast);

/* Returns the current lexeme, and moves on. */
struct lexeme parser_advance(struct parser *parser);

/* `text` is a word or punctuation. */
bool parser_is(const struct lexeme *lexeme, const char *text);
bool parser_at(const struct parser *parser, const char *text);
bool parser_take(struct parser *parser, const char *text);
void parser_expect(struct parser *parser, const char *text);

struct value parser_expect_kind(struct parser *parser, enum lexeme_kind kind, const char *wanted);
_Noreturn void parser_unexpected(struct parser *parser, const char *wanted);

/* Between the items of a list: false at `close`, which it takes, and else takes the comma that is
 * due. */
bool parser_more(struct parser *parser, const char *close, bool is_first);

void parser_enter(struct parser *parser);
void parser_leave(struct parser *parser);

struct node *parser_node(struct parser *parser, enum node_kind kind, struct node *left);
struct node *parser_name(struct parser *parser, struct value name);

/* Links node at *tail, and returns the new tail. */
struct node **parser_append(struct node **tail, struct node *node);

struct node *parse_expression(struct parser *parser);
struct node *parse_or(struct parser *parser); /* an expression with no `if` */
struct node *parse_primary(struct parser *parser);

/* One item, or several with commas as a tuple. */
struct node *parse_tuple(struct parser *parser, struct node *(*parse_item)(struct parser *));

/* `name(arguments)`, after a bar. */
struct node *parse_filter(struct parser *parser, struct node *input);

#endif
