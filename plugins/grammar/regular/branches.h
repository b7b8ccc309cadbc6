/* branches.h: a pattern that has been read, and the expression for it.
 *
 * It is a tree only where it has assertions. The rest is made into expressions at once.
 */
#ifndef GRAMMAR_BRANCHES_H
#define GRAMMAR_BRANCHES_H

#include "grammar/regular/expr.h"

enum part_kind { PART_PLAIN, PART_START, PART_END, PART_AHEAD, PART_NOT_AHEAD, PART_GROUP };

struct part {
    enum part_kind kind;
    uint32_t expr; /* the text of a plain part, or what may follow an end */
    uint32_t min, max;
    const struct branch *branches;
    const struct part *before;
};

struct branch {
    const struct part *last;
    const struct branch *next;
};

/* Whether it has no assertion. */
bool branches_are_plain(const struct branch *branch);

/* The texts that it matches whole or, for a search, anywhere. */
uint32_t branches_expr(struct exprs *pool, const struct branch *branches, bool is_search);

#endif
