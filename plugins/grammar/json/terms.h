/* terms.h: what a schema says of a value, as a formula of simple statements.
 *
 * A statement about one type is true of all values of other types, as a keyword is. Where
 * validators disagree about a value, neither a term nor its negation allows it. So whatever is
 * built from terms by "and" and "or" can be too strict, but never too lax.
 */
#ifndef GRAMMAR_TERMS_H
#define GRAMMAR_TERMS_H

#include "grammar/json/places.h"
#include "grammar/syntax.h"

/* A term is twice an index, plus 1 if it is negated. */
enum { TERM_TRUE, TERM_FALSE };

enum type {
    TYPE_NULL = 1,
    TYPE_TRUE = 2,
    TYPE_FALSE = 4,
    TYPE_NUMBER = 8,
    TYPE_STRING = 16,
    TYPE_ARRAY = 32,
    TYPE_OBJECT = 64,
    TYPE_WORD = TYPE_NULL | TYPE_TRUE | TYPE_FALSE,
    TYPE_ANY = 127,
};

enum term_kind {
    TERM_TYPES,   /* it has one of the types a */
    TERM_BOTH,    /* a and b, where b may go on with the list */
    TERM_SCHEMA,  /* the schema at place a, which is read when needed: see term_resolve() */
    TERM_HEDGED,  /* a, which some validators would not check */
    TERM_RIVAL,   /* a, as another branch of a oneOf */
    TERM_IGNORED, /* neither it nor its negation forbids anything */

    TERM_STRINGS, /* the string is in expression a */
    TERM_PATTERN, /* it has a match for the pattern at place a, which expression b is */
    TERM_FORMAT,  /* it has format a */

    TERM_WHOLE,    /* the number is an integer */
    TERM_AT_LEAST, /* these three compare it with the number at place a */
    TERM_AT_MOST,
    TERM_EQUAL,
    TERM_MULTIPLE, /* of a, over 10 to the power of b */

    TERM_MIN_ITEMS, /* the array has a items or more */
    TERM_ITEMS,     /* its items from index a up to b meet term c */
    TERM_UNIQUE,    /* as asked at place a */

    TERM_MIN_MEMBERS, /* the object has a members or more, as asked at place b */
    TERM_MEMBER,      /* if it has the name whose literal expression is a, its value meets term c */
    TERM_MEMBERS,     /* the same for every name in key set a */
    TERM_LAST_MEMBER, /* its last member has a name in key set a, and meets term c */
};

struct term {
    uint32_t kind, a, b, c;
    uint32_t place; /* the first keyword that it was the meaning of */

    /* Each of these is for the term, and then for its negation. */
    uint8_t may[2];  /* the types of which it may allow a value */
    uint8_t sure[2]; /* those of which it allows every value */
    uint32_t mark[2];
    uint32_t node[2]; /* plus 1 */
};

/* The names in `must` and perhaps those in `may`, which holds them, other than those in `except`.
 */
struct key_set {
    uint32_t may, must, except;
    uint32_t unused;
};

/* The kinds of answer in a schema's memos. */
enum question { ASK_TEXTS, ASK_EXCEPTED, ASK_IMPLIES, ASK_CASES };

/* One compilation, which may have many documents. Its vectors are in scrap memory. */
struct schema {
    struct work *work;
    struct exprs *exprs;
    struct syntax *syntax;
    struct places places;
    struct table terms;
    struct table key_sets;
    struct table memos;
    uint32_t mark;

    VECTOR(const struct cases *) cases;
    uint32_t proof_depth;
    id_vector undefined; /* terms whose node is a rule with no body yet */

    uint32_t any_number; /* an expression */
    struct {
        uint32_t space, comma, colon, quote;
    } nodes;
};

static inline uint32_t term_not(uint32_t term)
{
    return term ^ 1;
}

static inline bool term_is_negated(uint32_t term)
{
    return term & 1;
}

/* Valid until the next term is made. */
static inline struct term *term_at(const struct schema *schema, uint32_t term)
{
    return (struct term *)schema->terms.items + term / 2;
}

static inline unsigned term_may(const struct schema *schema, uint32_t term)
{
    return term_at(schema, term)->may[term & 1];
}

static inline unsigned term_sure(const struct schema *schema, uint32_t term)
{
    return term_at(schema, term)->sure[term & 1];
}

uint32_t term_make(struct schema *schema, enum term_kind kind, uint32_t a, uint32_t b, uint32_t c);
uint32_t term_types(struct schema *schema, unsigned types);

/* These keep the order of their operands, which decides that of an object's members. */
uint32_t term_all_of(struct schema *schema, const id_vector *terms);
uint32_t term_any_of(struct schema *schema, const id_vector *terms);
uint32_t term_and(struct schema *schema, uint32_t a, uint32_t b);
uint32_t term_or(struct schema *schema, uint32_t a, uint32_t b);

/* The terms that a TERM_BOTH needs all of, or that its negation needs one of. */
id_vector term_operands(struct schema *schema, uint32_t term);

uint32_t key_set_make(struct schema *schema, uint32_t may, uint32_t must, const id_vector *except);

static inline struct key_set key_set_at(const struct schema *schema, uint32_t id)
{
    return ((struct key_set *)schema->key_sets.items)[id];
}

/* Whether it surely holds the name, or else whether it may. */
bool key_set_has(struct schema *schema, uint32_t id, uint32_t name, bool surely);

/* Valid until the next one is asked for. */
struct memo *schema_memo(struct schema *schema, enum question question, uint32_t a, uint32_t b);

#endif
