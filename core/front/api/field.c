#include "front/api/field.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

struct field field_member(const struct field *object, const char *key)
{
    return (struct field){
        .value = jsonx_get(object->value, key),
        .problem = object->problem,
        .parent = object,
        .key = key,
    };
}

struct field field_item(const struct field *list, size_t index)
{
    json_t *value = json_array_get(list->value, index);

    return (struct field){
        .value = json_is_null(value) ? NULL : value,
        .problem = list->problem,
        .parent = list,
        .index = index,
    };
}

bool field_ok(struct field field)
{
    return field.problem->kind == PROBLEM_NONE;
}

/* The depth is that of the code that reads, not of the request. */
static void append_name(struct buf *out, const struct field *field)
{
    if (!field->parent)
        return;
    append_name(out, field->parent);

    if (!field->key)
        buf_printf(out, "[%zu]", field->index);
    else
        buf_printf(out, "%s%s", out->len > 0 ? "." : "", field->key);
}

void field_fail(struct field field, enum problem_kind kind, const char *format, ...)
{
    char text[sizeof field.problem->message];
    struct buf name = {0};
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);

    append_name(&name, &field);
    problem_set(field.problem, kind, buf_text(&name), "`%s` %s", buf_text(&name), text);
    buf_free(&name);
}

struct field field_require(struct field field)
{
    if (!field.value)
        field_fail(field, PROBLEM_INVALID, "is required");
    return field;
}

static json_t *typed(struct field field, bool has_type, const char *type)
{
    if (field.value && !has_type)
        field_fail(field, PROBLEM_INVALID, "must be %s", type);
    return has_type ? field.value : NULL;
}

json_t *field_string(struct field field)
{
    return typed(field, json_is_string(field.value), "a string");
}

const char *field_name(struct field field)
{
    const char *text = json_string_value(field_string(field));

    if (!text || field_equals(field, text))
        return text;

    field_fail(field, PROBLEM_INVALID, "must not hold a NUL");
    return NULL;
}

json_t *field_list(struct field field)
{
    return typed(field, json_is_array(field.value), "a list");
}

json_t *field_object(struct field field)
{
    return typed(field, json_is_object(field.value), "an object");
}

bool field_bool(struct field field, bool fallback)
{
    json_t *value = typed(field, json_is_boolean(field.value), "true or false");

    return value ? json_is_true(value) : fallback;
}

double field_number(struct field field, double min, double max, double fallback)
{
    double number = json_number_value(field.value);

    if (json_is_number(field.value) && number >= min && number <= max)
        return number;

    if (field.value)
        field_fail(field, PROBLEM_INVALID, "must be a number from %g to %g", min, max);
    return fallback;
}

static bool read_whole(const json_t *value, int64_t *out)
{
    double real = json_real_value(value);

    if (json_is_integer(value))
        *out = json_integer_value(value);
    else if (!json_is_real(value) || real != floor(real))
        return false;
    else if (fabs(real) >= 0x1p63)
        *out = real > 0 ? INT64_MAX : INT64_MIN;
    else
        *out = (int64_t)real;
    return true;
}

int64_t field_integer(struct field field, int64_t min, int64_t max, int64_t fallback)
{
    int64_t number;

    if (!field.value)
        return fallback;
    if (read_whole(field.value, &number) && number >= min && number <= max)
        return number;

    if (min == INT64_MIN)
        field_fail(field, PROBLEM_INVALID, "must be an integer");
    else if (max == INT64_MAX)
        field_fail(field, PROBLEM_INVALID, "must be an integer of at least %" PRId64, min);
    else
        field_fail(field, PROBLEM_INVALID, "must be an integer from %" PRId64 " to %" PRId64, min,
                   max);
    return fallback;
}

int field_choice(struct field field, const char *const *names, int fallback)
{
    struct buf list = {0};

    if (!field.value)
        return fallback;
    for (int i = 0; names[i]; i++) {
        if (field_equals(field, names[i]))
            return i;
    }

    for (int i = 0; names[i]; i++)
        buf_printf(&list, "%s\"%s\"", i > 0 ? ", " : "", names[i]);
    field_fail(field, PROBLEM_INVALID, "must be one of %s", buf_text(&list));
    buf_free(&list);
    return fallback;
}

void field_token_ids(struct field field, uint32_t n_vocab, struct tokens *out)
{
    size_t len = json_array_size(field_list(field));

    for (size_t i = 0; i < len && field_ok(field); i++) {
        struct field item = field_item(&field, i);
        int64_t id = 0;

        if (!read_whole(item.value, &id) || id < 0 || id >= n_vocab)
            field_fail(item, PROBLEM_INVALID, "must be a token id from 0 to %u", n_vocab - 1);
        else if (!tokens_push(out, (uint32_t)id))
            problem_set_memory(field.problem);
    }
}

bool field_equals(struct field field, const char *text)
{
    return json_is_string(field.value) && json_string_length(field.value) == strlen(text) &&
           strcmp(json_string_value(field.value), text) == 0;
}
