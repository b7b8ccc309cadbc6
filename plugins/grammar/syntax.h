/* syntax.h: the context-free grammar that every kind of constraint compiles to. */
#ifndef GRAMMAR_SYNTAX_H
#define GRAMMAR_SYNTAX_H

#include "grammar/regular/expr.h"

/* The ids that every syntax starts with. */
enum { NODE_NONE, NODE_EMPTY };

enum node_kind {
    NODE_TEXT,     /* expression a, in spelling b */
    NODE_TOKEN,    /* token a */
    NODE_SEQUENCE, /* a, then b */
    NODE_CHOICE,   /* a or b */
    NODE_REPEAT,   /* a, from b to c times */
    NODE_RULE,     /* its body, which may lead back to it */
};

enum spelling {
    SPELLING_RAW,
    SPELLING_QUOTED, /* the inside of a JSON string, and its closing quote */
    SPELLING_FIXED,  /* likewise, but printable ASCII is escaped only where it must be */
    SPELLING_TOKEN,  /* for the matcher: not an expression, but a token */
};

struct node {
    uint32_t kind, a, b, c;
    uint32_t body;

    /* From syntax_finish(). */
    bool is_live;
    bool is_nullable;
    uint32_t rank; /* higher than that of any node that it can begin with */

    uint32_t waiting; /* the matcher's: the stacks under which it is about to be entered */
};

struct syntax {
    struct work *work;
    struct exprs *exprs;
    struct table nodes;
    uint32_t root;
};

void syntax_init(struct syntax *syntax, struct exprs *exprs);
void syntax_clear(struct syntax *syntax);

/* Valid until the next node is made. */
static inline struct node *node_at(const struct syntax *syntax, uint32_t id)
{
    return (struct node *)syntax->nodes.items + id;
}

uint32_t node_text(struct syntax *syntax, uint32_t expr, enum spelling spelling);
uint32_t node_token(struct syntax *syntax, uint32_t token);
uint32_t node_sequence(struct syntax *syntax, uint32_t a, uint32_t b);
uint32_t node_choice(struct syntax *syntax, uint32_t a, uint32_t b);
uint32_t node_repeat(struct syntax *syntax, uint32_t a, uint32_t min, uint32_t max);
uint32_t node_all_of(struct syntax *syntax, const id_vector *parts);
uint32_t node_any_of(struct syntax *syntax, const id_vector *options);

/* A node that can be used before it is defined. */
uint32_t node_rule(struct syntax *syntax);
void node_define(struct syntax *syntax, uint32_t rule, uint32_t body);

/* Fails if the root holds no text, or if a rule can begin with itself. */
void syntax_finish(struct syntax *syntax, uint32_t root);

#endif
