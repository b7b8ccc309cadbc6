#include "grammar/json/shape.h"

#include "grammar/json/keywords.h"

struct member *shape_find(struct schema *schema, const struct shape *shape, uint32_t name)
{
    work_spend(schema->work, shape->members.len / 32);

    for (uint32_t i = 0; i < shape->members.len; i++) {
        if (shape->members.at[i].name == name)
            return &shape->members.at[i];
    }
    return NULL;
}

static uint32_t and_nested(struct schema *schema, uint32_t term, uint32_t nested)
{
    return term_and(schema, term, term_resolve(schema, nested));
}

/* A member that is asked to fail a term has to be there. */
static void add_member(struct schema *schema, struct shape *shape, struct term term, bool holds)
{
    struct member *member = shape_find(schema, shape, term.a);
    struct member added = {.name = term.a};

    /* A name has its place from where it is declared, not from where it is required. */
    if (member && holds && !member->is_declared) {
        added = *member;
        for (shape->members.len--; member < shape->members.at + shape->members.len; member++)
            member[0] = member[1];
        member = NULL;
    }
    if (!member) {
        PUSH_SCRAP(schema->work, shape->members, added);
        member = &shape->members.at[shape->members.len - 1];
    }

    member->is_declared |= holds;
    member->is_required |= !holds;
    member->value = and_nested(schema, member->value, term.c ^ !holds);
}

static void add_size(struct shape *shape, struct term term, bool holds)
{
    if (!holds && term.a == 0) {
        shape->min = UNBOUNDED;
        shape->max = 0;
    } else if (!holds) {
        shape->max = lesser(shape->max, term.a - 1);
    } else if (term.a > shape->min) {
        shape->min = term.a;
        shape->min_place = term.b;
    }
}

static void add_items(struct schema *schema, struct shape *shape, uint32_t id)
{
    const struct term term = *term_at(schema, id);

    if (term_is_negated(id)) {
        shape->min = greater(shape->min, term.a + 1);
        if (term.b == UNBOUNDED)
            PUSH_SCRAP(schema->work, shape->needs, id);
        else
            PUSH_SCRAP(schema->work, shape->rules,
                       term_make(schema, TERM_ITEMS, term.a, term.b, term_not(term.c)));
    } else if (term.c == TERM_FALSE) {
        shape->max = lesser(shape->max, term.a);
    } else {
        PUSH_SCRAP(schema->work, shape->rules, id);
    }
    shape->n_distinct = greater(shape->n_distinct, term.b == UNBOUNDED ? term.a : term.b);
}

static void add(struct schema *schema, struct shape *shape, uint32_t id)
{
    const struct term term = *term_at(schema, id);
    bool holds = !term_is_negated(id);

    work_spend(schema->work, 1);
    if (term.kind == TERM_MEMBER)
        add_member(schema, shape, term, holds);
    else if (term.kind == TERM_MIN_ITEMS || term.kind == TERM_MIN_MEMBERS)
        add_size(shape, term, holds);
    else if (term.kind == TERM_ITEMS)
        add_items(schema, shape, id);
    else if (term.kind == TERM_MEMBERS && holds)
        PUSH_SCRAP(schema->work, shape->rules, id);
    else if (term.kind == TERM_LAST_MEMBER)
        PUSH_SCRAP(schema->work, shape->needs, id);
    else if (term.kind == TERM_UNIQUE && !term_is_negated(shape->unique))
        shape->unique = id;
}

static uint32_t under_rules(struct schema *schema, const struct shape *shape, uint32_t name,
                            uint32_t value)
{
    for (uint32_t i = 0; i < shape->rules.len; i++) {
        const struct term rule = *term_at(schema, shape->rules.at[i]);

        if (key_set_has(schema, rule.a, name, false))
            value = and_nested(schema, value, rule.c);
    }
    return value;
}

struct shape *shape_new(struct schema *schema, enum type type, const id_vector *terms)
{
    struct shape *shape = work_scrap(schema->work, sizeof *shape);

    shape->type = type;
    shape->max = UNBOUNDED;
    for (uint32_t i = 0; i < terms->len; i++)
        add(schema, shape, terms->at[i]);

    for (uint32_t i = 0; i < shape->members.len; i++) {
        struct member *member = &shape->members.at[i];

        member->value = under_rules(schema, shape, member->name, member->value);
    }
    return shape;
}

uint32_t shape_member(struct schema *schema, const struct shape *shape, uint32_t name)
{
    const struct member *member = shape_find(schema, shape, name);

    return member ? member->value : under_rules(schema, shape, name, TERM_TRUE);
}

uint32_t shape_item(struct schema *schema, const struct shape *shape, uint32_t index)
{
    uint32_t item = index < shape->max ? TERM_TRUE : TERM_FALSE;

    work_spend(schema->work, shape->rules.len / 8);
    for (uint32_t i = 0; i < shape->rules.len; i++) {
        const struct term rule = *term_at(schema, shape->rules.at[i]);

        if (index >= rule.a && index < rule.b)
            item = and_nested(schema, item, rule.c);
    }
    return item;
}
