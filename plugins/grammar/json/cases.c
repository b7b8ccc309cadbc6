/* cases.c: a search that replaces each choice in a list of terms by each of its options.
 *
 * The usual oneOf never branches on its rivals, since each of its branches can be shown to fail
 * them. Where that is not so, the ways to fail multiply, and the search settles for fewer of them.
 */
#include "grammar/json/cases.h"

#include "grammar/json/keywords.h"
#include "grammar/json/proofs.h"

enum { MAX_CASES = 2048 };

/* Which of the ways to fail a rival are kept. */
enum breadth { EVERY_WAY, PLAIN_WAYS, ONE_WAY, N_BREADTHS };

static const uint32_t max_rival_tries[N_BREADTHS] = {100, 400, 4 * MAX_CASES};

struct search {
    struct schema *schema;
    enum type type;
    enum breadth breadth;
    uint32_t n_tries;
    uint32_t n_rival_tries;
    struct cases *cases;
};

/* Choices are made in this order, so that the most is known when the last ones come up. */
enum choice { CHOICE_OWN, CHOICE_RIVAL, CHOICE_WITNESS, N_CHOICES };

static enum choice choice_of(const struct schema *schema, uint32_t term)
{
    uint32_t kind = term_at(schema, term)->kind;

    if (!term_is_negated(term))
        return N_CHOICES;
    return kind == TERM_BOTH      ? CHOICE_OWN
           : kind == TERM_RIVAL   ? CHOICE_RIVAL
           : kind == TERM_MEMBERS ? CHOICE_WITNESS
                                  : N_CHOICES;
}

/* Of a list in which only one term says anything about the type, that term. */
static uint32_t essence_of(const struct search *search, uint32_t term)
{
    if (term_is_negated(term) || term_at(search->schema, term)->kind != TERM_BOTH)
        return term;

    id_vector operands = term_operands(search->schema, term);
    uint32_t found = TERM_TRUE;

    for (uint32_t i = 0; i < operands.len; i++) {
        if (term_sure(search->schema, operands.at[i]) & search->type)
            continue;
        if (found != TERM_TRUE)
            return term;
        found = operands.at[i];
    }
    return found;
}

static void add_options(struct search *search, uint32_t term, id_vector *options)
{
    struct schema *schema = search->schema;

    if (!(term_may(schema, term) & search->type))
        return;

    term = essence_of(search, term);
    work_descend(schema->work);
    if (choice_of(schema, term) == CHOICE_RIVAL) {
        add_options(search, term_not(term_at(schema, term)->a), options);
    } else if (choice_of(schema, term) == CHOICE_OWN) {
        id_vector operands = term_operands(schema, term);

        for (uint32_t i = 0; i < operands.len; i++)
            add_options(search, operands.at[i], options);
    } else {
        PUSH_SCRAP(schema->work, *options, term);
    }
    work_ascend(schema->work);
}

/* Appends a term that may be met, as statements and as choices with two options or more. */
static void add_term(struct search *search, uint32_t term, id_vector *terms)
{
    struct schema *schema = search->schema;
    uint32_t kind = term_at(schema, term)->kind;
    id_vector parts = {0};

    if (term_sure(schema, term) & search->type)
        return;

    if (kind == TERM_BOTH && !term_is_negated(term))
        parts = term_operands(schema, term);
    else if (kind == TERM_BOTH)
        add_options(search, term, &parts);
    else if ((kind == TERM_HEDGED || kind == TERM_RIVAL) && !term_is_negated(term))
        PUSH_SCRAP(schema->work, parts, term_at(schema, term)->a);

    if (parts.len == 0 || (parts.len > 1 && term_is_negated(term))) {
        PUSH_SCRAP(schema->work, *terms, term);
        return;
    }

    work_descend(schema->work);
    for (uint32_t i = 0; i < parts.len; i++)
        add_term(search, parts.at[i], terms);
    work_ascend(schema->work);
}

static bool is_closed(const struct schema *schema, const struct shape *shape)
{
    for (uint32_t i = 0; i < shape->rules.len; i++) {
        const struct term *rule = term_at(schema, shape->rules.at[i]);

        if (rule->c == TERM_FALSE && key_set_at(schema, rule->a).may == EXPR_ALL)
            return true;
    }
    return false;
}

/* The member that fails a TERM_MEMBERS is one of those with a name here, or some other. */
static void add_witnesses(struct search *search, const struct shape *shape, uint32_t term,
                          id_vector *options)
{
    struct schema *schema = search->schema;
    const struct term rule = *term_at(schema, term);

    for (uint32_t i = 0; i < shape->members.len; i++) {
        uint32_t name = shape->members.at[i].name;

        if (key_set_has(schema, rule.a, name, true))
            PUSH_SCRAP(schema->work, *options,
                       term_not(term_make(schema, TERM_MEMBER, name, 0, rule.c)));
    }

    if (!is_closed(schema, shape)) {
        PUSH_SCRAP(schema->work, *options,
                   term_make(schema, TERM_LAST_MEMBER, rule.a, 0, term_not(rule.c)));
        search->cases->is_complete = false;
    }
}

/* Moves the options that cost the least to the front, and gives how many there are. Those only
 * leave out a name which the shape has no use for. */
static uint32_t sort_options(struct schema *schema, const struct shape *shape, id_vector *options)
{
    uint32_t n_plain = 0;

    for (uint32_t i = 0; i < options->len; i++) {
        uint32_t option = options->at[i];
        const struct term *term = term_at(schema, option);

        if (term->kind == TERM_MEMBER && term->c == TERM_FALSE && !term_is_negated(option) &&
            !shape_find(schema, shape, term->a)) {
            options->at[i] = options->at[n_plain];
            options->at[n_plain++] = option;
        }
    }
    return n_plain;
}

static void visit(struct search *search, id_vector *terms, bool is_first);

static void try_option(struct search *search, const id_vector *terms, uint32_t at, uint32_t option)
{
    id_vector next = {0};

    RESERVE_BY(work_grow_scrap, search->schema->work, next, terms->len);
    for (uint32_t i = 0; i < terms->len; i++) {
        if (i == at)
            add_term(search, option, &next);
        else if (terms->at[i] != TERM_TRUE)
            PUSH_SCRAP(search->schema->work, next, terms->at[i]);
    }

    work_descend(search->schema->work);
    visit(search, &next, false);
    work_ascend(search->schema->work);
}

static void branch(struct search *search, const struct shape *shape, const id_vector *terms,
                   uint32_t at)
{
    struct schema *schema = search->schema;
    struct cases *cases = search->cases;
    uint32_t term = terms->at[at];
    enum choice choice = choice_of(schema, term);
    uint32_t n_before = cases->shapes.len;
    id_vector options = {0};

    if (choice == CHOICE_WITNESS)
        add_witnesses(search, shape, term, &options);
    else
        add_options(search, term, &options);

    bool is_narrowed = choice == CHOICE_RIVAL && search->breadth != EVERY_WAY &&
                       (sort_options(schema, shape, &options) > 0 || search->breadth == ONE_WAY);

    for (uint32_t i = 0; i < options.len && !cases->has_overflowed; i++) {
        if (is_narrowed && cases->shapes.len > n_before) {
            cases->is_complete = false;
            break;
        }

        search->n_rival_tries += choice == CHOICE_RIVAL && i > 0;
        cases->has_overflowed = cases->shapes.len >= MAX_CASES ||
                                ++search->n_tries > 16 * MAX_CASES ||
                                search->n_rival_tries > max_rival_tries[search->breadth];
        if (!cases->has_overflowed)
            try_option(search, terms, at, options.at[i]);
    }

    if (cases->has_overflowed && term_at(schema, term)->place != NO_PLACE)
        cases->blamed = term_at(schema, term)->place;
}

static void visit(struct search *search, id_vector *terms, bool is_first)
{
    struct schema *schema = search->schema;
    const struct shape *shape = shape_new(schema, search->type, terms);

    if (!is_first && prove_impossible(schema, shape))
        return;

    for (enum choice choice = CHOICE_OWN; choice < N_CHOICES; choice++) {
        for (uint32_t i = 0; i < terms->len; i++) {
            if (choice_of(schema, terms->at[i]) != choice)
                continue;

            /* Options of its own are kept even if one is met, since they declare members. */
            if ((choice == CHOICE_OWN && is_first) || !prove_meets(schema, shape, terms->at[i])) {
                branch(search, shape, terms, i);
                return;
            }
            terms->at[i] = TERM_TRUE;
        }
    }
    PUSH_SCRAP(schema->work, search->cases->shapes, shape);
}

static struct cases search_cases(struct schema *schema, uint32_t term, enum type type)
{
    struct cases cases;
    struct search search = {.schema = schema, .type = type, .cases = &cases};
    id_vector terms = {0};

    do {
        cases = (struct cases){.is_complete = true};
        terms.len = search.n_tries = search.n_rival_tries = 0;
        add_term(&search, term, &terms);
        visit(&search, &terms, true);
    } while (cases.has_overflowed && search.n_rival_tries > 0 && ++search.breadth < N_BREADTHS);

    if (cases.has_overflowed) {
        cases.shapes.len = 0;
        cases.is_complete = false;
        if (place_at(&schema->places, cases.blamed)->is_lenient) {
            PUSH_SCRAP(schema->work, cases.shapes, shape_new(schema, type, &terms));
            cases.has_overflowed = false;
        }
    }
    return cases;
}

const struct cases *cases_find(struct schema *schema, uint32_t term, enum type type)
{
    struct memo *memo = schema_memo(schema, ASK_CASES, term, type);

    if (memo->is_known)
        return schema->cases.at[memo->value];

    /* A proof that asks for them while they are being found sees that they are not complete. */
    struct cases *cases = work_scrap(schema->work, sizeof *cases);

    memo->is_known = true;
    memo->value = schema->cases.len;
    PUSH_SCRAP(schema->work, schema->cases, cases);

    *cases = search_cases(schema, term, type);
    return cases;
}
