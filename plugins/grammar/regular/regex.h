/* regex.h: reads regular expressions.
 *
 * JavaScript and Python differ on \d, \w, \s, the dot and $, and users check our output with both.
 * So a pattern stands for the texts that both match or, to be negated, for those that either does.
 */
#ifndef GRAMMAR_REGEX_H
#define GRAMMAR_REGEX_H

#include "grammar/regular/expr.h"

enum regex_flag {
    REGEX_SEARCH = 1, /* it may match anywhere in the text, as in JSON Schema */
    REGEX_WIDE = 2,   /* what either language matches */
};

/* Returns NULL, or why the pattern cannot be used. */
const char *regex_parse(struct exprs *pool, const char *pattern, size_t len, unsigned flags,
                        uint32_t *expr);

/* The same for a pattern of our own. */
uint32_t regex_builtin(struct exprs *pool, const char *pattern, unsigned flags);

#endif
