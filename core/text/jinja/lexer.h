/* lexer.h: a template's source as tokens, with trim_blocks and lstrip_blocks applied. */
#ifndef TEXT_JINJA_LEXER_H
#define TEXT_JINJA_LEXER_H

#include "text/jinja/value.h"

enum lexeme_kind {
    LEXEME_END_OF_SOURCE,
    LEXEME_TEXT,
    LEXEME_PRINT_BEGIN, /* {{ */
    LEXEME_PRINT_END,
    LEXEME_BLOCK_BEGIN, /* {% */
    LEXEME_BLOCK_END,
    LEXEME_NAME,
    LEXEME_STRING,
    LEXEME_NUMBER,
    LEXEME_PUNCTUATION,
};

struct lexeme {
    enum lexeme_kind kind;
    uint32_t line;
    struct value value; /* a literal's value, or else the text as written */
};

struct lexer {
    struct vm *vm;
    struct value source;
    const char *bytes; /* the source, followed by a NUL */
    size_t at;

    enum lexeme_kind tag_end; /* what will close the tag that is open, or LEXEME_TEXT */
    uint32_t n_open_brackets;

    uint32_t line; /* at the offset `counted` */
    size_t counted;
};

void lexer_init(struct lexer *lexer, struct vm *vm, const char *source, size_t len);
struct lexeme lexer_next(struct lexer *lexer);

#endif
