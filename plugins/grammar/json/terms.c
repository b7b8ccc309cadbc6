#include "grammar/json/terms.h"

static unsigned subject_of(enum term_kind kind)
{
    return kind >= TERM_MIN_MEMBERS ? TYPE_OBJECT
           : kind >= TERM_MIN_ITEMS ? TYPE_ARRAY
           : kind >= TERM_WHOLE     ? TYPE_NUMBER
                                    : TYPE_STRING;
}

static void find_types(const struct schema *schema, struct term *term)
{
    switch (term->kind) {
    case TERM_TYPES:
        term->may[0] = term->sure[0] = term->a;
        term->may[1] = term->sure[1] = TYPE_ANY & ~term->a;
        break;
    case TERM_BOTH:
        term->may[0] = term_may(schema, term->a) & term_may(schema, term->b);
        term->sure[0] = term_sure(schema, term->a) & term_sure(schema, term->b);
        term->may[1] = term_may(schema, term_not(term->a)) | term_may(schema, term_not(term->b));
        term->sure[1] = term_sure(schema, term_not(term->a)) | term_sure(schema, term_not(term->b));
        break;
    case TERM_SCHEMA:
        term->may[0] = term->may[1] = TYPE_ANY;
        break;
    case TERM_HEDGED:
    case TERM_RIVAL:
        for (uint32_t sign = 0; sign <= (term->kind == TERM_RIVAL); sign++) {
            term->may[sign] = term_may(schema, term->a ^ sign);
            term->sure[sign] = term_sure(schema, term->a ^ sign);
        }
        break;
    case TERM_IGNORED:
        term->may[0] = term->sure[0] = term->may[1] = term->sure[1] = TYPE_ANY;
        break;
    default:
        term->may[0] = TYPE_ANY;
        term->may[1] = subject_of(term->kind);
        term->sure[0] = TYPE_ANY & ~term->may[1];
    }
}

uint32_t term_make(struct schema *schema, enum term_kind kind, uint32_t a, uint32_t b, uint32_t c)
{
    uint32_t n_before = schema->terms.len;
    uint32_t index = table_intern(schema->work, &schema->terms, kind, a, b, c);

    if (index == n_before)
        find_types(schema, term_at(schema, 2 * index));
    return 2 * index;
}

uint32_t term_types(struct schema *schema, unsigned types)
{
    return types ? term_make(schema, TERM_TYPES, types, 0, 0) : TERM_FALSE;
}

static bool is_list(const struct schema *schema, uint32_t term)
{
    return !term_is_negated(term) && term_at(schema, term)->kind == TERM_BOTH;
}

/* Adds the terms of a list, or else the term itself, unless they have the mark. */
static void add_new(struct schema *schema, id_vector *terms, uint32_t rest)
{
    for (bool goes_on = true; goes_on; rest = term_at(schema, rest)->b) {
        goes_on = is_list(schema, rest);

        uint32_t term = goes_on ? term_at(schema, rest)->a : rest;
        uint32_t *mark = &term_at(schema, term)->mark[term & 1];

        work_spend(schema->work, 1);
        if (term != TERM_TRUE && *mark != schema->mark)
            PUSH_SCRAP(schema->work, *terms, term);
        *mark = schema->mark;
    }
}

/* With a sign of 1, all that goes in and comes out is negated. */
static uint32_t join(struct schema *schema, const uint32_t *operands, uint32_t n, uint32_t sign)
{
    id_vector terms = {0};
    uint32_t list = TERM_TRUE;

    if (n == 1)
        return operands[0];

    schema->mark++;
    for (uint32_t i = 0; i < n; i++)
        add_new(schema, &terms, operands[i] ^ sign);
    if (term_at(schema, TERM_FALSE)->mark[1] == schema->mark)
        return TERM_FALSE ^ sign;

    for (uint32_t i = terms.len; i-- > 0;)
        list = list == TERM_TRUE ? terms.at[i] : term_make(schema, TERM_BOTH, terms.at[i], list, 0);
    return list ^ sign;
}

uint32_t term_all_of(struct schema *schema, const id_vector *terms)
{
    return join(schema, terms->at, terms->len, 0);
}

uint32_t term_any_of(struct schema *schema, const id_vector *terms)
{
    return join(schema, terms->at, terms->len, 1);
}

uint32_t term_and(struct schema *schema, uint32_t a, uint32_t b)
{
    if (a == TERM_TRUE || b == TERM_TRUE)
        return greater(a, b);
    return join(schema, (uint32_t[]){a, b}, 2, 0);
}

uint32_t term_or(struct schema *schema, uint32_t a, uint32_t b)
{
    return term_not(term_and(schema, term_not(a), term_not(b)));
}

id_vector term_operands(struct schema *schema, uint32_t term)
{
    id_vector operands = {0};
    uint32_t sign = term & 1;

    for (term ^= sign; is_list(schema, term); term = term_at(schema, term)->b)
        PUSH_SCRAP(schema->work, operands, term_at(schema, term)->a ^ sign);
    PUSH_SCRAP(schema->work, operands, term ^ sign);
    return operands;
}

struct memo *schema_memo(struct schema *schema, enum question question, uint32_t a, uint32_t b)
{
    uint32_t id = table_intern(schema->work, &schema->memos, question, a, b, 0);

    return table_item(&schema->memos, id);
}

uint32_t key_set_make(struct schema *schema, uint32_t may, uint32_t must, const id_vector *except)
{
    uint32_t names = except ? expr_any_of(schema->exprs, except) : EXPR_NONE;

    for (uint32_t i = 0; except && i < except->len; i++)
        schema_memo(schema, ASK_EXCEPTED, names, except->at[i])->is_known = true;
    return table_intern(schema->work, &schema->key_sets, may, must, names, 0);
}

bool key_set_has(struct schema *schema, uint32_t id, uint32_t name, bool surely)
{
    struct key_set keys = key_set_at(schema, id);

    if (keys.except != EXPR_NONE && schema_memo(schema, ASK_EXCEPTED, keys.except, name)->is_known)
        return false;
    return expr_holds(schema->exprs, surely ? keys.must : keys.may, name);
}
