/* mask.h: the tokens that a state allows. */
#ifndef GRAMMAR_MASK_H
#define GRAMMAR_MASK_H

#include "grammar/match/machine.h"
#include "grammar/match/slices.h"

void mask_fill(struct machine *machine, const struct slices *slices, uint32_t state,
               uint32_t *allowed);

/* The state after a token, which is STATE_DEAD just where the mask lacks the token. */
uint32_t mask_follow(struct machine *machine, const struct slices *slices, uint32_t state,
                     uint32_t token);

#endif
