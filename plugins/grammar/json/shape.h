/* shape.h: what some simple statements, taken together, ask of an array or an object. */
#ifndef GRAMMAR_SHAPE_H
#define GRAMMAR_SHAPE_H

#include "grammar/json/terms.h"

struct member {
    uint32_t name;  /* a literal expression */
    uint32_t value; /* a term */
    bool is_declared;
    bool is_required;
};

/* It lives in scrap memory. */
struct shape {
    enum type type;
    uint32_t min, max; /* of items or members */
    uint32_t min_place;

    VECTOR(struct member) members; /* in the order of their first mention */
    id_vector rules;               /* each a TERM_ITEMS or a TERM_MEMBERS */
    id_vector needs;               /* each a negated TERM_ITEMS or a TERM_LAST_MEMBER */
    uint32_t n_distinct;           /* from this index on, all items are alike */
    uint32_t unique;               /* a TERM_UNIQUE of either sign, or TERM_TRUE */
};

/* Terms that are not such statements are passed over. */
struct shape *shape_new(struct schema *schema, enum type type, const id_vector *terms);

/* NULL if no statement mentions the name. */
struct member *shape_find(struct schema *schema, const struct shape *shape, uint32_t name);

/* The term for the value under any name, or at any index. */
uint32_t shape_member(struct schema *schema, const struct shape *shape, uint32_t name);
uint32_t shape_item(struct schema *schema, const struct shape *shape, uint32_t index);

#endif
