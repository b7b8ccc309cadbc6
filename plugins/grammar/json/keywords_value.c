/* keywords_value.c: the keywords about types, fixed values, sizes, strings and numbers. */
#include "grammar/json/formats.h"
#include "grammar/json/keywords.h"
#include "grammar/json/numbers.h"
#include "grammar/regular/regex.h"

#include <math.h>
#include <string.h>

#define MAX_SIZE 0x80000000U

enum { TYPE_INTEGER = TYPE_ANY + 1 };

static unsigned type_named(const json_t *name)
{
    static const struct {
        const char *name;
        unsigned types;
    } names[] = {
        {"string", TYPE_STRING},   {"object", TYPE_OBJECT}, {"array", TYPE_ARRAY},
        {"integer", TYPE_INTEGER}, {"number", TYPE_NUMBER}, {"boolean", TYPE_TRUE | TYPE_FALSE},
        {"null", TYPE_NULL},
    };

    for (size_t i = 0; json_is_string(name) && i < COUNT(names); i++) {
        if (strcmp(names[i].name, json_string_value(name)) == 0)
            return names[i].types;
    }
    return 0;
}

uint32_t read_type(struct schema *schema, uint32_t place, uint32_t variant)
{
    const json_t *value = keyword_value(schema, place);
    bool is_list = json_is_array(value);
    unsigned types = 0;

    (void)variant;
    for (size_t i = 0; i < (is_list ? json_array_size(value) : 1); i++) {
        unsigned named = type_named(is_list ? json_array_get(value, i) : value);

        if (!named)
            return keyword_malformed(schema, place, "it must name JSON's types");
        types |= named;
    }

    if ((types & (TYPE_INTEGER | TYPE_NUMBER)) != TYPE_INTEGER)
        return term_types(schema, types & TYPE_ANY);

    uint32_t type = term_types(schema, (types & TYPE_ANY) | TYPE_NUMBER);
    return term_and(schema, type, term_make(schema, TERM_WHOLE, 0, 0, 0));
}

static uint32_t literal_of(struct schema *schema, const json_t *string)
{
    return expr_literal(schema->exprs, json_string_value(string), json_string_length(string));
}

static uint32_t of_type(struct schema *schema, enum type type, uint32_t term)
{
    return term_and(schema, term_types(schema, type), term);
}

static uint32_t equal_array(struct schema *schema, uint32_t place)
{
    uint32_t len = json_array_size(keyword_value(schema, place));
    id_vector parts = {0};

    PUSH_SCRAP(schema->work, parts, term_make(schema, TERM_MIN_ITEMS, len, 0, 0));
    PUSH_SCRAP(schema->work, parts, term_not(term_make(schema, TERM_MIN_ITEMS, len + 1, 0, 0)));
    for (uint32_t i = 0; i < len; i++) {
        uint32_t item = read_const(schema, place_item(&schema->places, place, i), 0);

        PUSH_SCRAP(schema->work, parts, term_make(schema, TERM_ITEMS, i, i + 1, item));
    }
    return term_all_of(schema, &parts);
}

static uint32_t equal_object(struct schema *schema, uint32_t place)
{
    json_t *object = (json_t *)keyword_value(schema, place);
    id_vector parts = {0};
    id_vector names = {0};

    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        const char *key = json_object_iter_key(at);
        uint32_t name = expr_text(schema->exprs, key);
        uint32_t value = read_const(schema, place_member(&schema->places, place, key), 0);

        PUSH_SCRAP(schema->work, names, name);
        PUSH_SCRAP(schema->work, parts, term_make(schema, TERM_MEMBER, name, 0, value));
        PUSH_SCRAP(schema->work, parts, term_has_name(schema, name));
    }

    uint32_t others = key_set_make(schema, EXPR_ALL, EXPR_ALL, &names);
    PUSH_SCRAP(schema->work, parts, term_make(schema, TERM_MEMBERS, others, 0, TERM_FALSE));
    return term_all_of(schema, &parts);
}

uint32_t read_const(struct schema *schema, uint32_t place, uint32_t variant)
{
    const json_t *value = keyword_value(schema, place);

    (void)variant;
    if (json_is_string(value))
        return of_type(schema, TYPE_STRING,
                       term_make(schema, TERM_STRINGS, literal_of(schema, value), 0, 0));
    if (json_is_number(value) && !number_is_exact(value))
        return keyword_unsupported(schema, place, "a number is too large to compare exactly");
    if (json_is_number(value))
        return of_type(schema, TYPE_NUMBER, term_make(schema, TERM_EQUAL, place, 0, 0));
    if (json_is_boolean(value))
        return term_types(schema, json_is_true(value) ? TYPE_TRUE : TYPE_FALSE);
    if (json_is_null(value))
        return term_types(schema, TYPE_NULL);

    work_descend(schema->work);
    uint32_t term = json_is_array(value)
                        ? of_type(schema, TYPE_ARRAY, equal_array(schema, place))
                        : of_type(schema, TYPE_OBJECT, equal_object(schema, place));
    work_ascend(schema->work);
    return term;
}

uint32_t read_enum(struct schema *schema, uint32_t place, uint32_t variant)
{
    const json_t *list = keyword_value(schema, place);
    id_vector strings = {0};
    id_vector options = {0};

    if (!json_is_array(list))
        return keyword_malformed(schema, place, "it must be a list");

    for (size_t i = 0; i < json_array_size(list); i++) {
        if (json_is_string(json_array_get(list, i)))
            PUSH_SCRAP(schema->work, strings, literal_of(schema, json_array_get(list, i)));
        else
            PUSH_SCRAP(schema->work, options,
                       read_const(schema, place_item(&schema->places, place, i), variant));
    }

    if (strings.len > 0) {
        uint32_t term = term_make(schema, TERM_STRINGS, expr_any_of(schema->exprs, &strings), 0, 0);

        PUSH_SCRAP(schema->work, options, of_type(schema, TYPE_STRING, term));
    }
    return term_any_of(schema, &options);
}

uint32_t read_size(struct schema *schema, uint32_t place, uint32_t variant)
{
    const json_t *value = keyword_value(schema, place);
    double asked = json_number_value(value);
    bool is_upper = variant & BOUND_UPPER;

    if (!json_is_number(value) || asked < 0 || asked != floor(asked))
        return keyword_malformed(schema, place, "it must be a whole number, 0 or more");

    /* No output is that long. */
    if (asked >= MAX_SIZE - 1 && is_upper)
        return TERM_TRUE;

    uint32_t size = (uint32_t)fmin(asked, MAX_SIZE);
    if (!(variant & (BOUND_OF_ITEMS | BOUND_OF_MEMBERS))) {
        uint32_t span =
            expr_repeat(schema->exprs, EXPR_ANY, is_upper ? 0 : size, is_upper ? size : UNBOUNDED);

        return term_make(schema, TERM_STRINGS, span, 0, 0);
    }

    enum type type = variant & BOUND_OF_ITEMS ? TYPE_ARRAY : TYPE_OBJECT;
    uint32_t at_least = type == TYPE_ARRAY
                            ? term_make(schema, TERM_MIN_ITEMS, size + is_upper, 0, 0)
                            : term_make(schema, TERM_MIN_MEMBERS, size + is_upper, place, 0);

    return is_upper ? term_not(of_type(schema, type, at_least)) : at_least;
}

uint32_t read_pattern(struct schema *schema, uint32_t place, uint32_t variant)
{
    const json_t *pattern = keyword_value(schema, place);
    uint32_t expr = EXPR_NONE;

    (void)variant;
    if (!json_is_string(pattern))
        return keyword_malformed(schema, place, "it must be a string");

    const char *problem = regex_parse(schema->exprs, json_string_value(pattern),
                                      json_string_length(pattern), REGEX_SEARCH, &expr);
    return problem ? keyword_unsupported(schema, place, problem)
                   : term_make(schema, TERM_PATTERN, place, expr, 0);
}

uint32_t read_format(struct schema *schema, uint32_t place, uint32_t variant)
{
    const char *name = json_string_value(keyword_value(schema, place));
    uint32_t format = name ? format_find(name) : NO_FORMAT;

    (void)variant;
    return format == NO_FORMAT ? TERM_TRUE : term_make(schema, TERM_FORMAT, format, 0, 0);
}

uint32_t read_bound(struct schema *schema, uint32_t place, uint32_t variant)
{
    const json_t *value = keyword_value(schema, place);
    bool is_upper = variant & BOUND_UPPER;

    /* In the fourth draft, it is a flag on the other keyword. */
    if (variant & BOUND_EXCLUSIVE && json_is_boolean(value))
        return TERM_TRUE;
    if (!json_is_number(value))
        return keyword_malformed(schema, place, "it must be a number");

    uint32_t flag =
        keyword_beside(schema, place, is_upper ? "exclusiveMaximum" : "exclusiveMinimum");
    if (!(variant & BOUND_EXCLUSIVE) && !json_is_true(keyword_value(schema, flag)))
        return term_make(schema, is_upper ? TERM_AT_MOST : TERM_AT_LEAST, place, 0, 0);

    uint32_t beyond = term_make(schema, is_upper ? TERM_AT_LEAST : TERM_AT_MOST, place, 0, 0);
    return term_not(of_type(schema, TYPE_NUMBER, beyond));
}

uint32_t read_multiple(struct schema *schema, uint32_t place, uint32_t variant)
{
    const json_t *value = keyword_value(schema, place);
    uint32_t divisor;
    uint32_t n_decimals;

    (void)variant;
    if (json_number_value(value) <= 0)
        return keyword_malformed(schema, place, "it must be a number above 0");
    if (!number_as_divisor(value, &divisor, &n_decimals))
        return keyword_unsupported(schema, place, "it has too many digits to be enforced");
    return term_make(schema, TERM_MULTIPLE, divisor, n_decimals, 0);
}
