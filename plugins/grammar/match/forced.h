/* forced.h: the tokens that are likely to spell what a state leaves no choice about. */
#ifndef GRAMMAR_FORCED_H
#define GRAMMAR_FORCED_H

#include "grammar/match/machine.h"
#include "grammar/match/slices.h"

/* `earlier` has the tokens that led to the state. Returns how many it wrote. */
uint32_t forced_find(struct machine *machine, const struct slices *slices, uint32_t state,
                     const id_vector *earlier, uint32_t *tokens, uint32_t max_tokens);

#endif
