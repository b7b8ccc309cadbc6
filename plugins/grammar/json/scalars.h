/* scalars.h: the strings and the numbers that a term allows, each as one expression. */
#ifndef GRAMMAR_SCALARS_H
#define GRAMMAR_SCALARS_H

#include "grammar/json/terms.h"

uint32_t scalars_strings(struct schema *schema, uint32_t term);
uint32_t scalars_numbers(struct schema *schema, uint32_t term);

#endif
