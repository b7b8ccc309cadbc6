/* objects.c: the node for the objects of a shape.
 *
 * The members that it names come first, in order, and any others after them. Those others could
 * repeat a name, so together they count as one towards a minimum.
 */
#include "grammar/json/keywords.h"
#include "grammar/json/schema.h"

enum { MAX_CLASSES = 256 };

/* Names whose values all meet one term. */
struct class
{
    uint32_t names;
    uint32_t value;
};

typedef VECTOR(struct class) class_vector;

struct builder {
    struct schema *schema;
    const struct shape *shape;
    uint32_t min;
    uint32_t close;
    uint32_t comma; /* with the quote that opens the next name */

    /* Each begins after that quote. */
    uint32_t other;
    uint32_t last; /* another that the shape needs, if it does */
};

static uint32_t member_node(struct schema *schema, uint32_t names, uint32_t value)
{
    uint32_t rest = node_sequence(schema->syntax, schema->nodes.colon, schema_node(schema, value));

    return rest == NODE_NONE ? rest
                             : node_sequence(schema->syntax, string_node(schema, names), rest);
}

static void add_class(struct schema *schema, class_vector *classes, uint32_t a, uint32_t b,
                      uint32_t value)
{
    uint32_t names = term_may(schema, value) ? expr_and(schema->exprs, a, b) : EXPR_NONE;

    if (classes->len < MAX_CLASSES && expr_is_live(schema->exprs, names))
        PUSH_SCRAP(schema->work, *classes, {names, value});
}

/* Splits a class by each rule. A name that validators would sort differently is left out. */
static uint32_t unnamed_member(struct schema *schema, const struct shape *shape, struct class all)
{
    struct exprs *exprs = schema->exprs;
    class_vector classes = {0};
    id_vector named = {0};
    uint32_t node = NODE_NONE;

    add_class(schema, &classes, all.names, EXPR_ALL, all.value);
    for (uint32_t i = 0; i < shape->rules.len; i++) {
        const struct term rule = *term_at(schema, shape->rules.at[i]);
        struct key_set keys = key_set_at(schema, rule.a);
        uint32_t value = term_resolve(schema, rule.c);
        class_vector split = {0};

        if (value == TERM_TRUE)
            continue;

        for (uint32_t k = 0; k < classes.len; k++) {
            struct class class = classes.at[k];

            add_class(schema, &split, class.names, keys.must, term_and(schema, class.value, value));
            add_class(schema, &split, class.names, expr_not(exprs, keys.may), class.value);
        }
        classes = split;
    }

    for (uint32_t i = 0; classes.len > 0 && i < shape->members.len; i++)
        PUSH_SCRAP(schema->work, named, shape->members.at[i].name);
    uint32_t unnamed = expr_not(exprs, expr_any_of(exprs, &named));

    for (uint32_t i = 0; i < classes.len; i++) {
        uint32_t names = expr_and(exprs, classes.at[i].names, unnamed);

        node = node_choice(schema->syntax, node, member_node(schema, names, classes.at[i].value));
    }
    return node;
}

/* One member meets all needs, and comes last so that none can replace it. */
static uint32_t needed_member(struct schema *schema, const struct shape *shape)
{
    struct exprs *exprs = schema->exprs;
    struct class class = {EXPR_ALL, TERM_TRUE};

    for (uint32_t i = 0; i < shape->needs.len; i++) {
        const struct term need = *term_at(schema, shape->needs.at[i]);
        struct key_set keys = key_set_at(schema, need.a);
        uint32_t names = expr_and(exprs, keys.must, expr_not(exprs, keys.except));

        class.names = expr_and(exprs, class.names, names);
        class.value = term_and(schema, class.value, term_resolve(schema, need.c));
    }
    return unnamed_member(schema, shape, class);
}

/* The ways to go on from some point. */
struct onward {
    uint32_t member; /* from after its opening quote to the end of the object */
    bool can_end;
};

static uint32_t after_member(const struct builder *builder, struct onward onward)
{
    struct syntax *syntax = builder->schema->syntax;

    return node_choice(syntax, node_sequence(syntax, builder->comma, onward.member),
                       onward.can_end ? builder->close : NODE_NONE);
}

static struct onward after_named(const struct builder *builder, uint32_t count)
{
    struct syntax *syntax = builder->schema->syntax;
    const struct shape *shape = builder->shape;
    bool has_needs = shape->needs.len > 0;
    struct onward onward = {.can_end = !has_needs && count >= builder->min && count <= shape->max};

    if (count < shape->max && count + 1 >= builder->min) {
        uint32_t n_more = bound_after(shape->max, count + 1);
        uint32_t first = has_needs ? node_sequence(syntax, builder->other, builder->comma)
                                   : node_sequence(syntax, builder->comma, builder->other);
        uint32_t more = node_repeat(syntax, first, 0, n_more);
        uint32_t all = has_needs ? node_sequence(syntax, more, builder->last)
                                 : node_sequence(syntax, builder->other, more);

        onward.member = node_sequence(syntax, all, builder->close);
    }
    return onward;
}

/* Puts a member before onward[], which has an entry for each count of members so far. */
static void prepend(const struct builder *builder, const struct member *member,
                    struct onward *onward, uint32_t top_count)
{
    struct syntax *syntax = builder->schema->syntax;
    uint32_t node = member_node(builder->schema, member->name, member->value);

    for (uint32_t count = 0; count <= top_count; count++) {
        uint32_t rest = after_member(builder, onward[lesser(count + 1, top_count)]);
        uint32_t with = node_sequence(syntax, node, rest);

        work_spend(syntax->work, 1);
        if (member->is_required)
            onward[count] = (struct onward){.member = with};
        else
            onward[count].member = node_choice(syntax, with, onward[count].member);
    }
}

static uint32_t usable_minimum(const struct builder *builder)
{
    const struct shape *shape = builder->shape;
    uint32_t n_possible = 1;

    for (uint32_t i = 0; i < shape->members.len; i++)
        n_possible += shape->members.at[i].value != TERM_FALSE;
    if (shape->min <= n_possible || builder->other == NODE_NONE)
        return shape->min;

    keyword_unsupported(builder->schema, shape->min_place,
                        "it can count only the members that the schema names, and one more");
    return n_possible;
}

uint32_t object_node(struct schema *schema, const struct shape *shape)
{
    struct syntax *syntax = schema->syntax;
    uint32_t bracket = schema_literal(schema, "}");
    struct builder builder = {
        .schema = schema,
        .shape = shape,
        .close = node_sequence(syntax, schema->nodes.space, bracket),
        .comma = node_sequence(syntax, schema->nodes.comma, schema->nodes.quote),
    };

    if (shape->min > shape->max)
        return NODE_NONE;

    builder.other = unnamed_member(schema, shape, (struct class){EXPR_ALL, TERM_TRUE});
    builder.last = shape->needs.len > 0 ? needed_member(schema, shape) : NODE_NONE;
    builder.min = usable_minimum(&builder);

    /* Counts from this one on are all alike. */
    uint32_t top_count =
        lesser(shape->members.len, shape->max == UNBOUNDED ? builder.min : shape->max + 1);
    struct onward *onward = work_scrap(schema->work, (top_count + 1) * sizeof *onward);

    for (uint32_t count = 0; count <= top_count; count++)
        onward[count] = after_named(&builder, count);

    for (int declared = 0; declared <= 1; declared++) {
        for (uint32_t i = shape->members.len; i-- > 0;) {
            if (shape->members.at[i].is_declared == declared)
                prepend(&builder, &shape->members.at[i], onward, top_count);
        }
    }

    return node_choice(syntax, node_sequence(syntax, schema->nodes.quote, onward[0].member),
                       onward[0].can_end ? bracket : NODE_NONE);
}
