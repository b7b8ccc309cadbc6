#include "grammar/json/proofs.h"

#include "grammar/json/cases.h"
#include "grammar/json/keywords.h"
#include "grammar/json/scalars.h"

enum { MAX_PROOF_DEPTH = 4 };

static bool is_within(struct exprs *exprs, uint32_t some, uint32_t all)
{
    if (some == EXPR_NONE || some == all)
        return true;
    return !expr_is_live(exprs, expr_and(exprs, some, expr_not(exprs, all)));
}

static bool all_cases_meet(struct schema *schema, uint32_t known, uint32_t goal, enum type type)
{
    if (schema->proof_depth >= MAX_PROOF_DEPTH || !(term_may(schema, goal) & type))
        return false;

    schema->proof_depth++;
    const struct cases *cases = cases_find(schema, known, type);
    bool is_shown = cases->is_complete;

    for (uint32_t i = 0; is_shown && i < cases->shapes.len; i++)
        is_shown = prove_meets(schema, cases->shapes.at[i], goal);
    schema->proof_depth--;
    return is_shown;
}

static bool find_implication(struct schema *schema, uint32_t known, uint32_t goal, unsigned open)
{
    if (open & TYPE_STRING) {
        uint32_t strings = scalars_strings(schema, known);

        if (!is_within(schema->exprs, strings, scalars_strings(schema, goal)))
            return false;
    }
    if (open & TYPE_NUMBER) {
        uint32_t numbers = scalars_numbers(schema, known);

        if (!is_within(schema->exprs, numbers, scalars_numbers(schema, goal)))
            return false;
    }
    return (!(open & TYPE_ARRAY) || all_cases_meet(schema, known, goal, TYPE_ARRAY)) &&
           (!(open & TYPE_OBJECT) || all_cases_meet(schema, known, goal, TYPE_OBJECT));
}

static bool implies(struct schema *schema, uint32_t known, uint32_t goal)
{
    goal = term_resolve(schema, goal);
    unsigned open = term_may(schema, known) & ~term_sure(schema, goal);

    if (open == 0 || known == goal)
        return true;
    if (open & TYPE_WORD)
        return false;

    struct memo *memo = schema_memo(schema, ASK_IMPLIES, known, goal);
    if (!memo->is_known) {
        memo->is_known = true; /* and false, for a proof that comes back to itself */
        bool is_shown = find_implication(schema, known, goal, open);

        memo = schema_memo(schema, ASK_IMPLIES, known, goal);
        memo->value = is_shown;
    }
    return memo->value;
}

bool prove_impossible(struct schema *schema, const struct shape *shape)
{
    uint32_t n_required = 0;

    for (uint32_t i = 0; i < shape->members.len; i++) {
        const struct member *member = &shape->members.at[i];

        n_required += member->is_required;
        if (member->is_required && implies(schema, member->value, TERM_FALSE))
            return true;
    }

    for (uint32_t i = 0; shape->type == TYPE_ARRAY && i < shape->min && i <= shape->n_distinct;
         i++) {
        if (implies(schema, shape_item(schema, shape, i), TERM_FALSE))
            return true;
    }
    return greater(shape->min, n_required) > shape->max;
}

static bool has_failing_member(struct schema *schema, const struct shape *shape, struct term term)
{
    for (uint32_t i = 0; i < shape->members.len; i++) {
        const struct member *member = &shape->members.at[i];

        if (!member->is_required)
            continue;
        if ((term.kind == TERM_MEMBER ? member->name == term.a
                                      : key_set_has(schema, term.a, member->name, true)) &&
            implies(schema, member->value, term_not(term.c)))
            return true;
    }
    return false;
}

static bool all_items_meet(struct schema *schema, const struct shape *shape, struct term term)
{
    for (uint32_t i = term.a; i < term.b && i <= greater(term.a, shape->n_distinct); i++) {
        if (!implies(schema, shape_item(schema, shape, i), term.c))
            return false;
    }
    return true;
}

/* All operands of a list, or one of a negated list. */
static bool meets_list(struct schema *schema, const struct shape *shape, uint32_t term)
{
    id_vector operands = term_operands(schema, term);
    bool needs_one = term_is_negated(term);

    for (uint32_t i = 0; i < operands.len; i++) {
        if (prove_meets(schema, shape, operands.at[i]) == needs_one)
            return needs_one;
    }
    return !needs_one;
}

static bool meets(struct schema *schema, const struct shape *shape, uint32_t id)
{
    const struct term term = *term_at(schema, id);
    bool holds = !term_is_negated(id);

    switch (term.kind) {
    case TERM_BOTH:
        return meets_list(schema, shape, id);
    case TERM_HEDGED:
    case TERM_RIVAL:
        return prove_meets(schema, shape, term.a ^ !holds);
    case TERM_MIN_ITEMS:
    case TERM_MIN_MEMBERS:
        return holds ? shape->min >= term.a : shape->max < term.a;
    case TERM_ITEMS:
        if (holds)
            return all_items_meet(schema, shape, term);
        return shape->min > term.a &&
               implies(schema, shape_item(schema, shape, term.a), term_not(term.c));
    case TERM_MEMBER:
        if (holds)
            return implies(schema, shape_member(schema, shape, term.a), term.c);
        return has_failing_member(schema, shape, term);
    case TERM_MEMBERS:
        return !holds && has_failing_member(schema, shape, term);
    default:
        return false;
    }
}

bool prove_meets(struct schema *schema, const struct shape *shape, uint32_t term)
{
    if (term_sure(schema, term) & shape->type)
        return true;
    if (!(term_may(schema, term) & shape->type))
        return false;

    work_descend(schema->work);
    bool is_shown = meets(schema, shape, term);
    work_ascend(schema->work);
    return is_shown;
}
