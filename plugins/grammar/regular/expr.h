/* expr.h: regular languages over code points, with intersection, complement and counts.
 *
 * An expression is also a state of an automaton: its edges lead to its derivatives, the languages
 * of what may follow each character. Edges are made when first asked for, so a{0,524288} costs as
 * much as is used of it.
 */
#ifndef GRAMMAR_EXPR_H
#define GRAMMAR_EXPR_H

#include "grammar/table.h"

enum { LAST_CODE_POINT = 0x10FFFF, FIRST_SURROGATE = 0xD800, LAST_SURROGATE = 0xDFFF };

/* The ids that every pool starts with. */
enum {
    EXPR_NONE,  /* no text at all */
    EXPR_EMPTY, /* the empty text */
    EXPR_ANY,   /* one character */
    EXPR_ALL,   /* every text */
};

enum expr_kind {
    KIND_NONE,
    KIND_EMPTY,
    KIND_SET,      /* the characters a to b, and the higher ones of set c */
    KIND_CONCAT,   /* a, then b */
    KIND_REPEAT,   /* a, from b to c times */
    KIND_OR,       /* a or b, where b may go on with the list */
    KIND_AND,      /* likewise */
    KIND_NOT,      /* not a */
    KIND_MULTIPLE, /* a decimal that a divides; b is the remainder so far, c the decimals left */
};

/* In a multiple's c, once the point has been read. */
#define PAST_POINT 0x80000000U

enum life { LIFE_UNKNOWN, LIFE_LIVE, LIFE_DEAD };

enum { N_REACHES = 6 };

struct expr {
    uint32_t kind, a, b, c;

    uint32_t min_len; /* no text is shorter than this, or longer than max_len */
    uint32_t max_len;
    bool is_nullable;
    bool is_exact; /* some text has min_len characters */

    /* What has been found out so far. */
    uint8_t life;
    uint8_t reaches[N_REACHES]; /* each plus 1 */
    uint32_t edges;             /* an index, plus 1 */

    uint32_t search_mark;
    uint32_t search_parent;
    uint32_t reach_mark;
};

/* An expression's edges are in order, and the last ends at LAST_CODE_POINT. */
struct edge {
    uint32_t last;
    uint32_t next;
};

struct range {
    uint32_t first;
    uint32_t last;
};

struct exprs {
    struct work *work;
    struct table table;
    VECTOR(struct edge) edges;

    id_vector stack;
    id_vector visited;
    id_vector frontier;
    id_heap queue;
    uint32_t mark;
};

void exprs_init(struct exprs *pool, struct work *work);
void exprs_clear(struct exprs *pool);

/* Drops all edges, and the expressions after the first n. */
void exprs_forget(struct exprs *pool, uint32_t n);

/* Valid until the next expression is made. */
static inline struct expr *expr_at(const struct exprs *pool, uint32_t id)
{
    return (struct expr *)pool->table.items + id;
}

uint32_t expr_range(struct exprs *pool, uint32_t first, uint32_t last);
uint32_t expr_set(struct exprs *pool, const struct range *sorted, uint32_t n_ranges);
uint32_t expr_literal(struct exprs *pool, const char *utf8, size_t len);
uint32_t expr_text(struct exprs *pool, const char *utf8);
uint32_t expr_concat(struct exprs *pool, uint32_t a, uint32_t b);
uint32_t expr_repeat(struct exprs *pool, uint32_t a, uint32_t min, uint32_t max);
uint32_t expr_or(struct exprs *pool, uint32_t a, uint32_t b);
uint32_t expr_and(struct exprs *pool, uint32_t a, uint32_t b);
uint32_t expr_not(struct exprs *pool, uint32_t a);
uint32_t expr_multiple(struct exprs *pool, uint32_t divisor, uint32_t remainder, uint32_t decimals);

/* Pops the stack down to `base`, and joins what was there by KIND_OR or KIND_AND. */
uint32_t expr_join(struct exprs *pool, enum expr_kind kind, uint32_t base);
uint32_t expr_any_of(struct exprs *pool, const id_vector *options);
uint32_t expr_all_of(struct exprs *pool, const id_vector *parts);

/* Pushes the members of a list of that kind, or else the expression itself. */
void expr_push_members(struct exprs *pool, enum expr_kind kind, uint32_t id);

/* The index of its first edge. */
uint32_t expr_edges(struct exprs *pool, uint32_t id);

/* What may follow the character; EXPR_NONE if nothing can. */
uint32_t expr_step(struct exprs *pool, uint32_t id, uint32_t code_point);

/* Whether it holds any text, and whether one of its texts begins within a range. */
bool expr_is_live(struct exprs *pool, uint32_t id);
bool expr_can_begin(struct exprs *pool, uint32_t id, uint32_t first, uint32_t last);

/* Whether it has the text that expr_literal() made `literal` from. */
bool expr_holds(struct exprs *pool, uint32_t id, uint32_t literal);

/* Whether it plainly has one first character at the most, as a literal has. */
static inline bool expr_begins_one_way(const struct exprs *pool, uint32_t id)
{
    const struct expr *expr = expr_at(pool, id);

    if (expr->kind == KIND_CONCAT)
        expr = expr_at(pool, expr->a);
    return expr->kind <= KIND_SET && expr->a == expr->b && expr->c == EXPR_NONE;
}

struct alphabet {
    uint32_t index; /* below N_REACHES */
    uint32_t n_ranges;
    struct range ranges[5];
};

enum { MAX_REACH = 24 };

/* A length, up to MAX_REACH, such that every text in the alphabet which is no longer begins one of
 * the expression's. It may be less than the most that is true. */
uint32_t expr_reach(struct exprs *pool, uint32_t id, const struct alphabet *alphabet);

#endif
