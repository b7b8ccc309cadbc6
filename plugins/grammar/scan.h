/* scan.h: the small pieces of text that patterns, grammars and references are made of.
 *
 * A function that reads does so at *at, and moves that on.
 */
#ifndef GRAMMAR_SCAN_H
#define GRAMMAR_SCAN_H

#include "grammar/work.h"

/* Reads that text, if it is what is there. */
bool read_text(const char **at, const char *end, const char *text);

/* Of valid UTF-8. */
uint32_t read_character(const char **at, const char *end);

/* Gives UNBOUNDED, and stays, unless there are n digits. */
uint32_t read_hex(const char **at, const char *end, uint32_t n_digits);

/* Reads *, +, ?, {n}, {n,}, {,m} or {n,m}, if that is what is there. Counts stop at 2^31. */
bool read_quantifier(const char **at, const char *end, uint32_t *min, uint32_t *max);

int hex_value(uint8_t c); /* or -1 */

#endif
