/* cases.h: splits what a term says of arrays, or of objects, into shapes with no "or" in them. */
#ifndef GRAMMAR_CASES_H
#define GRAMMAR_CASES_H

#include "grammar/json/shape.h"

struct cases {
    VECTOR(const struct shape *) shapes; /* they may overlap */
    bool is_complete;                    /* every value that the term allows has one of them */

    /* If there were too many, there are none, and this is a keyword that made them. */
    bool has_overflowed;
    uint32_t blamed;
};

const struct cases *cases_find(struct schema *schema, uint32_t term, enum type type);

#endif
