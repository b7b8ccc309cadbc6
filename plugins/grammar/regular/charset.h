/* charset.h: sets of characters while they are being read. They live in scrap memory. */
#ifndef GRAMMAR_CHARSET_H
#define GRAMMAR_CHARSET_H

#include "grammar/regular/expr.h"

typedef VECTOR(struct range) charset;

void charset_add(struct work *work, charset *set, uint32_t first, uint32_t last);
void charset_add_all(struct work *work, charset *set, const charset *more);

/* Adds the general categories whose names begin so, such as "L" or "Nd". False if none do. */
bool charset_add_category(struct work *work, charset *set, const char *name, size_t len);

void charset_add_other_cases(struct work *work, charset *set);
void charset_invert(struct work *work, charset *set);
uint32_t charset_expr(struct exprs *pool, charset *set);

#endif
