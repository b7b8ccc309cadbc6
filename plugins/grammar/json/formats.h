/* formats.h: the string formats that JSON Schema defines. */
#ifndef GRAMMAR_FORMATS_H
#define GRAMMAR_FORMATS_H

#include "grammar/regular/expr.h"

#define NO_FORMAT UINT32_MAX

uint32_t format_find(const char *name);

/* The strings that validators agree have the format, and those that they agree have not. */
uint32_t format_strings(struct exprs *pool, uint32_t format);
uint32_t format_misfits(struct exprs *pool, uint32_t format);

#endif
