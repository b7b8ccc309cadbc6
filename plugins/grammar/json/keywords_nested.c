/* keywords_nested.c: the keywords about the items of arrays and the members of objects. */
#include "grammar/json/keywords.h"
#include "grammar/json/scalars.h"
#include "grammar/regular/regex.h"

#include <string.h>

static uint32_t nested(struct schema *schema, uint32_t place)
{
    const json_t *json = keyword_value(schema, place);

    if (json_is_boolean(json))
        return json_is_true(json) ? TERM_TRUE : TERM_FALSE;
    return term_make(schema, TERM_SCHEMA, place, 0, 0);
}

static json_t *value_beside(struct schema *schema, uint32_t place, const char *name)
{
    return (json_t *)keyword_value(schema, keyword_beside(schema, place, name));
}

/* Makes a term that implies a type true of the other types. */
static uint32_t if_type(struct schema *schema, enum type type, uint32_t term)
{
    return term_or(schema, term_not(term_types(schema, type)), term);
}

/* Arrays. */

static uint32_t items_from(struct schema *schema, size_t first, uint32_t place)
{
    uint32_t item = nested(schema, place);

    return item == TERM_TRUE ? item : term_make(schema, TERM_ITEMS, first, UNBOUNDED, item);
}

uint32_t read_items(struct schema *schema, uint32_t place, uint32_t variant)
{
    const json_t *list = keyword_value(schema, place);
    id_vector terms = {0};

    (void)variant;
    if (!json_is_array(list)) {
        uint32_t prefix = keyword_beside(schema, place, "prefixItems");
        bool has_prefix = place_at(&schema->places, place)->draft >= DRAFT_2020;

        if (prefix == place)
            return keyword_malformed(schema, place, "it must be a list of schemas");
        return items_from(schema, has_prefix ? json_array_size(keyword_value(schema, prefix)) : 0,
                          place);
    }

    for (uint32_t i = 0; i < json_array_size(list); i++) {
        uint32_t item = nested(schema, place_item(&schema->places, place, i));

        PUSH_SCRAP(schema->work, terms, term_make(schema, TERM_ITEMS, i, i + 1, item));
    }
    return term_all_of(schema, &terms);
}

uint32_t read_later_items(struct schema *schema, uint32_t place, uint32_t variant)
{
    const json_t *list = value_beside(schema, place, "items");

    (void)variant;
    return json_is_array(list) ? items_from(schema, json_array_size(list), place) : TERM_TRUE;
}

uint32_t read_contains(struct schema *schema, uint32_t place, uint32_t variant)
{
    uint32_t least = keyword_beside(schema, place, "minContains");
    uint32_t most = keyword_beside(schema, place, "maxContains");
    double n_least = least ? json_number_value(keyword_value(schema, least)) : 1;

    (void)variant;
    if (most || n_least > 1)
        return keyword_unsupported(schema, most ? most : least, "matches cannot be counted");
    if (n_least < 1 && place_at(&schema->places, place)->draft >= DRAFT_2019)
        return TERM_TRUE;

    uint32_t none = term_make(schema, TERM_ITEMS, 0, UNBOUNDED, term_not(nested(schema, place)));
    return if_type(schema, TYPE_ARRAY, term_not(none));
}

uint32_t read_unique(struct schema *schema, uint32_t place, uint32_t variant)
{
    const json_t *value = keyword_value(schema, place);

    (void)variant;
    if (!json_is_boolean(value))
        return keyword_malformed(schema, place, "it must be true or false");
    return json_is_true(value) ? term_make(schema, TERM_UNIQUE, place, 0, 0) : TERM_TRUE;
}

/* Objects. */

uint32_t term_has_name(struct schema *schema, uint32_t name)
{
    return term_not(term_make(schema, TERM_MEMBER, name, 0, TERM_FALSE));
}

typedef uint32_t entry_reader(struct schema *schema, uint32_t place, const char *key);

/* For a keyword whose value is an object, each entry of which says something. */
static uint32_t read_entries(struct schema *schema, uint32_t place, entry_reader *read)
{
    json_t *object = (json_t *)keyword_value(schema, place);
    id_vector terms = {0};

    if (!json_is_object(object))
        return keyword_malformed(schema, place, "it must be an object");

    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        const char *key = json_object_iter_key(at);

        PUSH_SCRAP(schema->work, terms,
                   read(schema, place_member(&schema->places, place, key), key));
    }
    return term_all_of(schema, &terms);
}

static uint32_t read_property(struct schema *schema, uint32_t place, const char *key)
{
    uint32_t name = expr_text(schema->exprs, key);

    return term_make(schema, TERM_MEMBER, name, 0, nested(schema, place));
}

uint32_t read_properties(struct schema *schema, uint32_t place, uint32_t variant)
{
    (void)variant;
    return read_entries(schema, place, read_property);
}

/* Adds the pattern's matches to a key set. Returns NULL, or why it cannot. */
static const char *add_matches(struct schema *schema, const char *pattern, struct key_set *keys)
{
    struct exprs *exprs = schema->exprs;
    uint32_t must = EXPR_NONE;
    uint32_t may = EXPR_ALL;
    const char *problem = regex_parse(exprs, pattern, strlen(pattern), REGEX_SEARCH, &must);

    regex_parse(exprs, pattern, strlen(pattern), REGEX_SEARCH | REGEX_WIDE, &may);
    keys->must = expr_or(exprs, keys->must, must);
    keys->may = expr_or(exprs, keys->may, may);
    return problem;
}

static uint32_t read_pattern_property(struct schema *schema, uint32_t place, const char *pattern)
{
    struct key_set keys = {0};
    const char *problem = add_matches(schema, pattern, &keys);

    if (problem)
        return keyword_unsupported(schema, place_at(&schema->places, place)->parent, problem);

    uint32_t set = key_set_make(schema, keys.may, keys.must, NULL);
    return term_make(schema, TERM_MEMBERS, set, 0, nested(schema, place));
}

uint32_t read_pattern_properties(struct schema *schema, uint32_t place, uint32_t variant)
{
    (void)variant;
    return read_entries(schema, place, read_pattern_property);
}

/* What the `properties` and `patternProperties` of some schemas cover. */
struct coverage {
    id_vector names;
    struct key_set matches;
    uint32_t n_items;
    bool is_complete;
    bool is_unknown;
};

static void cover_members(struct schema *schema, const json_t *json, struct coverage *coverage)
{
    json_t *named = json_object_get(json, "properties");
    json_t *matched = json_object_get(json, "patternProperties");

    for (void *at = json_object_iter(named); at; at = json_object_iter_next(named, at))
        PUSH_SCRAP(schema->work, coverage->names,
                   expr_text(schema->exprs, json_object_iter_key(at)));

    /* A bad pattern is refused as its own keyword is read. */
    for (void *at = json_object_iter(matched); at; at = json_object_iter_next(matched, at))
        coverage->is_complete |=
            add_matches(schema, json_object_iter_key(at), &coverage->matches) != NULL;
}

static uint32_t members_outside(struct schema *schema, const struct coverage *coverage,
                                uint32_t place)
{
    uint32_t value = nested(schema, place);

    if (value == TERM_TRUE || coverage->is_complete)
        return TERM_TRUE;

    uint32_t may = expr_not(schema->exprs, coverage->matches.must);
    uint32_t must = expr_not(schema->exprs, coverage->matches.may);
    uint32_t keys = key_set_make(schema, may, must, &coverage->names);

    return term_make(schema, TERM_MEMBERS, keys, 0, value);
}

uint32_t read_other_properties(struct schema *schema, uint32_t place, uint32_t variant)
{
    struct coverage coverage = {0};

    (void)variant;
    cover_members(schema, keyword_value(schema, place_at(&schema->places, place)->parent),
                  &coverage);
    return members_outside(schema, &coverage, place);
}

/* Adds what a schema evaluates of a type, through those of its parts that always apply. */
static void cover(struct schema *schema, uint32_t place, enum type type, uint32_t asker,
                  struct coverage *coverage)
{
    static const char *const conditional[] = {"anyOf", "oneOf", "if", "dependentSchemas",
                                              "contains"};
    const json_t *json = keyword_value(schema, place);
    const json_t *items = json_object_get(json, "items");
    const char *reference = json_string_value(json_object_get(json, "$ref"));
    uint32_t parts = place_member(&schema->places, place, "allOf");
    uint32_t unevaluated = place_member(
        &schema->places, place, type == TYPE_ARRAY ? "unevaluatedItems" : "unevaluatedProperties");

    for (size_t i = 0; i < COUNT(conditional); i++)
        coverage->is_unknown |= json_object_get(json, conditional[i]) != NULL;
    coverage->is_complete |= unevaluated != NO_PLACE && unevaluated != asker;

    if (type == TYPE_OBJECT) {
        cover_members(schema, json, coverage);
        coverage->is_complete |= json_object_get(json, "additionalProperties") != NULL;
    } else {
        const json_t *prefix = json_is_array(items) ? items : json_object_get(json, "prefixItems");

        /* That draft has `unevaluatedItems`, and no `prefixItems` yet. */
        if (prefix != items && place_at(&schema->places, place)->draft == DRAFT_2019)
            prefix = NULL;
        coverage->n_items = greater(coverage->n_items, json_array_size(prefix));
        coverage->is_complete |=
            items && (!json_is_array(items) || json_object_get(json, "additionalItems"));
    }

    work_descend(schema->work);
    for (size_t i = 0; i < json_array_size(keyword_value(schema, parts)); i++)
        cover(schema, place_item(&schema->places, parts, i), type, asker, coverage);
    if (reference)
        cover(schema, place_referred(&schema->places, place, reference), type, asker, coverage);
    work_ascend(schema->work);
}

uint32_t read_unevaluated(struct schema *schema, uint32_t place, uint32_t variant)
{
    struct coverage coverage = {0};

    cover(schema, place_at(&schema->places, place)->parent, variant, place, &coverage);
    if (coverage.is_complete || json_is_true(keyword_value(schema, place)))
        return TERM_TRUE;
    if (coverage.is_unknown)
        return keyword_unsupported(schema, place,
                                   "it cannot be enforced beside branches or conditions");

    return variant == TYPE_ARRAY ? items_from(schema, coverage.n_items, place)
                                 : members_outside(schema, &coverage, place);
}

uint32_t read_property_names(struct schema *schema, uint32_t place, uint32_t variant)
{
    uint32_t term = keywords_read(schema, place);
    uint32_t may = expr_not(schema->exprs, scalars_strings(schema, term));
    uint32_t must = scalars_strings(schema, term_not(term));

    (void)variant;
    return term_make(schema, TERM_MEMBERS, key_set_make(schema, may, must, NULL), 0, TERM_FALSE);
}

uint32_t read_required(struct schema *schema, uint32_t place, uint32_t variant)
{
    const json_t *list = keyword_value(schema, place);
    id_vector terms = {0};

    (void)variant;
    for (size_t i = 0; json_is_string(json_array_get(list, i)); i++) {
        const json_t *key = json_array_get(list, i);
        uint32_t name =
            expr_literal(schema->exprs, json_string_value(key), json_string_length(key));

        PUSH_SCRAP(schema->work, terms, term_has_name(schema, name));
    }

    if (!json_is_array(list) || terms.len < json_array_size(list))
        return keyword_malformed(schema, place, "it must be a list of names");
    return if_type(schema, TYPE_OBJECT, term_all_of(schema, &terms));
}

static uint32_t read_dependency(struct schema *schema, uint32_t place, const char *key)
{
    uint32_t has_name = term_has_name(schema, expr_text(schema->exprs, key));
    uint32_t needed = json_is_array(keyword_value(schema, place)) ? read_required(schema, place, 0)
                                                                  : keywords_read(schema, place);
    uint32_t term = term_or(schema, term_not(has_name), term_and(schema, has_name, needed));

    term_at(schema, term)->place = place_at(&schema->places, place)->parent;
    return term;
}

uint32_t read_dependencies(struct schema *schema, uint32_t place, uint32_t variant)
{
    (void)variant;
    return read_entries(schema, place, read_dependency);
}
