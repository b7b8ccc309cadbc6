/* keywords.c: the table of keywords, and those that combine schemas. */
#include "grammar/json/keywords.h"

#include <stdlib.h>
#include <string.h>

enum { ALL_OF, ANY_OF, ONE_OF };

uint32_t keyword_beside(struct schema *schema, uint32_t place, const char *name)
{
    return place_member(&schema->places, place_at(&schema->places, place)->parent, name);
}

static uint32_t refuse(struct schema *schema, uint32_t place, int32_t status, const char *problem)
{
    if (!place_at(&schema->places, place)->is_lenient)
        place_fail(&schema->places, place, status, problem);
    return term_make(schema, TERM_IGNORED, 0, 0, 0);
}

uint32_t keyword_malformed(struct schema *schema, uint32_t place, const char *problem)
{
    return refuse(schema, place, TENON_EINVAL, problem);
}

uint32_t keyword_unsupported(struct schema *schema, uint32_t place, const char *problem)
{
    return refuse(schema, place, TENON_EUNSUPPORTED, problem);
}

static uint32_t read_unsupported(struct schema *schema, uint32_t place, uint32_t variant)
{
    (void)variant;
    return keyword_unsupported(schema, place, "it cannot be enforced");
}

static uint32_t read_reference(struct schema *schema, uint32_t place, uint32_t variant)
{
    const char *reference = json_string_value(keyword_value(schema, place));
    uint32_t target = reference ? place_referred(&schema->places, place, reference) : NO_PLACE;

    (void)variant;
    if (target == NO_PLACE)
        return keyword_malformed(schema, place, "it must name a part of this schema");
    if (place_at(&schema->places, target)->is_being_read)
        return keyword_malformed(schema, place, "it leads back to itself with no value between");
    return keywords_read(schema, target);
}

static uint32_t exactly_one(struct schema *schema, const id_vector *branches, uint32_t place)
{
    id_vector options = {0};
    id_vector parts = {0};

    for (uint32_t i = 0; i < branches->len; i++) {
        parts.len = 0;
        PUSH_SCRAP(schema->work, parts, branches->at[i]);

        for (uint32_t k = 0; k < branches->len; k++) {
            unsigned apart = term_sure(schema, term_not(branches->at[k]));

            work_spend(schema->work, 1);
            if (k == i || !(term_may(schema, branches->at[i]) & ~apart))
                continue;

            uint32_t rival = term_make(schema, TERM_RIVAL, branches->at[k], 0, 0);
            term_at(schema, rival)->place = place;
            PUSH_SCRAP(schema->work, parts, term_not(rival));
        }
        PUSH_SCRAP(schema->work, options, term_all_of(schema, &parts));
    }
    return term_any_of(schema, &options);
}

static uint32_t read_branches(struct schema *schema, uint32_t place, uint32_t variant)
{
    const json_t *list = keyword_value(schema, place);
    id_vector branches = {0};

    if (!json_is_array(list))
        return keyword_malformed(schema, place, "it must be a list of schemas");

    for (size_t i = 0; i < json_array_size(list); i++)
        PUSH_SCRAP(schema->work, branches,
                   keywords_read(schema, place_item(&schema->places, place, i)));

    if (variant == ALL_OF)
        return term_all_of(schema, &branches);
    if (variant == ANY_OF || place_at(&schema->places, place)->is_lenient)
        return term_any_of(schema, &branches);
    return exactly_one(schema, &branches, place);
}

static uint32_t read_not(struct schema *schema, uint32_t place, uint32_t variant)
{
    (void)variant;
    return term_not(keywords_read(schema, place));
}

static uint32_t read_condition(struct schema *schema, uint32_t place, uint32_t variant)
{
    uint32_t then = keyword_beside(schema, place, "then");
    uint32_t otherwise = keyword_beside(schema, place, "else");

    (void)variant;
    if (!then && !otherwise)
        return TERM_TRUE;

    uint32_t condition = keywords_read(schema, place);
    uint32_t met = term_and(schema, condition, then ? keywords_read(schema, then) : TERM_TRUE);
    uint32_t unmet = otherwise ? keywords_read(schema, otherwise) : TERM_TRUE;

    return term_or(schema, met, term_and(schema, term_not(condition), unmet));
}

/* In strcmp() order. Any other name is an annotation, or is read along with one of these. */
static const struct keyword {
    const char *name;
    keyword_reader *read;
    uint32_t variant;
    enum draft since;
} keywords[] = {
    {"$dynamicRef", read_unsupported, 0, DRAFT_2020},
    {"$recursiveRef", read_unsupported, 0, DRAFT_2019},
    {"$ref", read_reference, 0, DRAFT_4},
    {"additionalItems", read_later_items, 0, DRAFT_4},
    {"additionalProperties", read_other_properties, 0, DRAFT_4},
    {"allOf", read_branches, ALL_OF, DRAFT_4},
    {"anyOf", read_branches, ANY_OF, DRAFT_4},
    {"const", read_const, 0, DRAFT_6},
    {"contains", read_contains, 0, DRAFT_6},
    {"dependencies", read_dependencies, 0, DRAFT_4},
    {"dependentRequired", read_dependencies, 0, DRAFT_2019},
    {"dependentSchemas", read_dependencies, 0, DRAFT_2019},
    {"enum", read_enum, 0, DRAFT_4},
    {"exclusiveMaximum", read_bound, BOUND_UPPER | BOUND_EXCLUSIVE, DRAFT_4},
    {"exclusiveMinimum", read_bound, BOUND_EXCLUSIVE, DRAFT_4},
    {"format", read_format, 0, DRAFT_4},
    {"if", read_condition, 0, DRAFT_7},
    {"items", read_items, 0, DRAFT_4},
    {"maxItems", read_size, BOUND_UPPER | BOUND_OF_ITEMS, DRAFT_4},
    {"maxLength", read_size, BOUND_UPPER, DRAFT_4},
    {"maxProperties", read_size, BOUND_UPPER | BOUND_OF_MEMBERS, DRAFT_4},
    {"maximum", read_bound, BOUND_UPPER, DRAFT_4},
    {"minItems", read_size, BOUND_OF_ITEMS, DRAFT_4},
    {"minLength", read_size, 0, DRAFT_4},
    {"minProperties", read_size, BOUND_OF_MEMBERS, DRAFT_4},
    {"minimum", read_bound, 0, DRAFT_4},
    {"multipleOf", read_multiple, 0, DRAFT_4},
    {"not", read_not, 0, DRAFT_4},
    {"oneOf", read_branches, ONE_OF, DRAFT_4},
    {"pattern", read_pattern, 0, DRAFT_4},
    {"patternProperties", read_pattern_properties, 0, DRAFT_4},
    {"prefixItems", read_items, 0, DRAFT_2020},
    {"properties", read_properties, 0, DRAFT_4},
    {"propertyNames", read_property_names, 0, DRAFT_6},
    {"required", read_required, 0, DRAFT_4},
    {"type", read_type, 0, DRAFT_4},
    {"unevaluatedItems", read_unevaluated, TYPE_ARRAY, DRAFT_2019},
    {"unevaluatedProperties", read_unevaluated, TYPE_OBJECT, DRAFT_2019},
    {"uniqueItems", read_unique, 0, DRAFT_4},
};

static int compare_keyword(const void *name, const void *keyword)
{
    return strcmp(name, ((const struct keyword *)keyword)->name);
}

static uint32_t read_keyword(struct schema *schema, uint32_t object, const struct keyword *keyword)
{
    uint32_t place = place_member(&schema->places, object, keyword->name);
    uint32_t draft = place_at(&schema->places, place)->draft;
    uint32_t term = keyword->read(schema, place, keyword->variant);

    /* The author meant it, though a validator of the declared draft would pass it over. */
    if (draft < keyword->since || (draft >= DRAFT_2019 && !strcmp(keyword->name, "dependencies")))
        term = term_make(schema, TERM_HEDGED, term, 0, 0);

    if (term_at(schema, term)->place == NO_PLACE)
        term_at(schema, term)->place = place;
    return term;
}

static uint32_t read_object(struct schema *schema, uint32_t place)
{
    json_t *json = (json_t *)keyword_value(schema, place);
    id_vector terms = {0};

    if (place_at(&schema->places, place)->draft <= DRAFT_7 && json_object_get(json, "$ref"))
        return read_reference(schema, place_member(&schema->places, place, "$ref"), 0);

    for (void *at = json_object_iter(json); at; at = json_object_iter_next(json, at)) {
        const struct keyword *keyword = bsearch(json_object_iter_key(at), keywords, COUNT(keywords),
                                                sizeof *keywords, compare_keyword);

        if (keyword)
            PUSH_SCRAP(schema->work, terms, read_keyword(schema, place, keyword));
    }
    return term_all_of(schema, &terms);
}

uint32_t keywords_read(struct schema *schema, uint32_t place)
{
    const json_t *json = keyword_value(schema, place);

    if (json_is_boolean(json))
        return json_is_true(json) ? TERM_TRUE : TERM_FALSE;
    if (!json_is_object(json))
        return keyword_malformed(schema, place, "a schema must be an object, true or false");

    if (!place_at(&schema->places, place)->is_read) {
        place_at(&schema->places, place)->is_being_read = true;
        work_descend(schema->work);
        uint32_t term = read_object(schema, place);
        work_ascend(schema->work);

        struct place *read = place_at(&schema->places, place);
        read->is_being_read = false;
        read->is_read = true;
        read->term = term;
    }
    return place_at(&schema->places, place)->term;
}

uint32_t term_resolve(struct schema *schema, uint32_t term)
{
    if (term_at(schema, term)->kind != TERM_SCHEMA)
        return term;
    return keywords_read(schema, term_at(schema, term)->a) ^ (term & 1);
}
