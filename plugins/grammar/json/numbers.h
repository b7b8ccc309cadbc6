/* numbers.h: sets of numbers, as expressions for their JSON texts.
 *
 * A text is in a set only if it is so both as a decimal and once it has been rounded to a double.
 */
#ifndef GRAMMAR_NUMBERS_H
#define GRAMMAR_NUMBERS_H

#include "grammar/regular/expr.h"

#include <jansson.h>

uint32_t numbers_any(struct exprs *pool);
uint32_t numbers_whole(struct exprs *pool);
uint32_t numbers_fractional(struct exprs *pool);
uint32_t numbers_above(struct exprs *pool, const json_t *bound, bool or_equal);
uint32_t numbers_below(struct exprs *pool, const json_t *bound, bool or_equal);
uint32_t numbers_equal(struct exprs *pool, const json_t *number);
uint32_t numbers_multiple(struct exprs *pool, uint32_t divisor, uint32_t n_decimals, bool is_one);

/* False if reading the schema may have rounded its whole part. */
bool number_is_exact(const json_t *number);

/* A positive number as divisor / 10^n_decimals. False if that is too large to follow. */
bool number_as_divisor(const json_t *number, uint32_t *divisor, uint32_t *n_decimals);

#endif
