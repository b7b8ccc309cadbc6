/* structure.h: what an answer may be, as the `structure` that a grammar plugin takes. Any thread.
 */
#ifndef TEXT_STRUCTURE_H
#define TEXT_STRUCTURE_H

#include "text/markup.h"
#include "text/tools.h"

struct answer_shape {
    const struct markup *markup; /* which has a format, if there are tools */
    const struct toolset *tools;
    const json_t *schema; /* of an answer that is not calls, or NULL for free text */

    /* The prompt ends in reasoning, and the engine cannot see where that ends. */
    bool begins_with_reasoning;
};

/* Needs tools or a schema. Fails with TENON_EINVAL for a parameter whose name the format cannot
 * write, and TENON_ELIMIT if the result would be too large. */
int structure_make(const struct answer_shape *shape, json_t **out, struct tenon_error *err);

#endif
