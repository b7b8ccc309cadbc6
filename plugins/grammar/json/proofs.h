/* proofs.h: what can be shown of shapes and terms. An answer of false means only "not shown". */
#ifndef GRAMMAR_PROOFS_H
#define GRAMMAR_PROOFS_H

#include "grammar/json/shape.h"

bool prove_impossible(struct schema *schema, const struct shape *shape);

/* That every value of the shape meets the term. */
bool prove_meets(struct schema *schema, const struct shape *shape, uint32_t term);

#endif
