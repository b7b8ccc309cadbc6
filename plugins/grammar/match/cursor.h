/* cursor.h: follows an expression byte by byte, through UTF-8 and JSON's escapes.
 *
 * It takes a byte only if some whole character that begins so would be allowed.
 */
#ifndef GRAMMAR_CURSOR_H
#define GRAMMAR_CURSOR_H

#include "grammar/syntax.h"

struct cursor {
    uint32_t expr;

    /* The spelling, and above it any part of a character. Between characters, just the spelling. */
    uint32_t pending;
};

enum cursor_result {
    CURSOR_GOES_ON = 1,
    CURSOR_CAN_END = 2,
};

/* Gives none, one or both of the results. */
unsigned cursor_step(struct exprs *pool, struct cursor *cursor, uint8_t byte);

struct byte_set {
    uint64_t words[4];
};

/* Adds every byte that it could take, and perhaps others. */
void cursor_add_first_bytes(struct exprs *pool, struct cursor cursor, struct byte_set *set);

#endif
