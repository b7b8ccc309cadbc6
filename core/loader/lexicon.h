/* lexicon.h: a vocabulary as strategies see it, with the tables that they share. */
#ifndef LOADER_LEXICON_H
#define LOADER_LEXICON_H

#include "base/error.h"
#include "text/vocabulary.h"

#include <tenon/strategy.h>

/* It borrows the vocabulary's bytes. n_tokens is the width of the logits, and ids that the
 * tokenizer lacks count as special. Clear it either way. */
int lexicon_init(struct tenon_vocabulary *lexicon, const struct vocabulary *vocabulary,
                 uint32_t n_tokens, struct tenon_error *err);
void lexicon_clear(struct tenon_vocabulary *lexicon);

#endif
