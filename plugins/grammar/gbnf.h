/* gbnf.h: reads a grammar in llama.cpp's notation. */
#ifndef GRAMMAR_GBNF_H
#define GRAMMAR_GBNF_H

#include "grammar/match/slices.h"
#include "grammar/syntax.h"

/* The node for its rule `root`. */
uint32_t gbnf_read(struct syntax *syntax, const struct slices *slices, const char *text,
                   size_t len);

#endif
