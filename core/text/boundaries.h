/* boundaries.h: where in a prompt a later prompt is likely to part from it.
 *
 * A model that cannot cut its state back keeps a snapshot at each. Nothing here knows any template:
 * it goes by where the messages' own text came out.
 */
#ifndef TEXT_BOUNDARIES_H
#define TEXT_BOUNDARIES_H

#include "text/jinja/jinja.h"
#include "text/tokenizer.h"

/* Fills an empty `out` with rising positions among the ids, which are those of the output's text.
 * Each stretch of the output is one message's. */
int boundaries_find(const struct tokenizer *tokenizer, const struct jinja_output *output,
                    const struct tokens *ids, struct tokens *out, struct tenon_error *err);

#endif
