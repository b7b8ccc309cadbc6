#include "values.h"

#include "common/settings.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>

struct value value_of_setting(struct reader *reader, const struct tenon_host *host, const char *key)
{
    return (struct value){reader, key, setting_text(host, key)};
}

void value_fail(struct value value, const char *format, ...)
{
    char text[256];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);

    if (value.reader->status == TENON_OK)
        value.reader->status = fail(value.reader->err, TENON_EINVAL, "`%s` %s", value.name, text);
}

void value_fail_memory(struct value value)
{
    if (value.reader->status == TENON_OK)
        value.reader->status = fail_memory(value.reader->err);
}

json_t *value_parse(struct value value)
{
    const size_t flags = JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL;

    if (!value.text || value.reader->status != TENON_OK)
        return NULL;

    /* A setting may be a bare word. As a string, it gets the message for a wrong type. */
    json_t *json = json_loads(value.text, flags, NULL);
    if (!json)
        json = json_string_nocheck(value.text);
    if (!json)
        value_fail_memory(value);
    return json_is_null(json) ? NULL : json;
}

static bool is_number(const json_t *json, double min, double max)
{
    return json_is_number(json) && json_number_value(json) >= min && json_number_value(json) <= max;
}

bool is_whole_number(const json_t *json, double min, double max)
{
    return is_number(json, min, max) && json_number_value(json) == floor(json_number_value(json));
}

void value_number(struct value value, double min, double max, float *out)
{
    json_t *json = value_parse(value);

    if (is_number(json, min, max))
        *out = (float)json_number_value(json);
    else if (json)
        value_fail(value, "must be a number from %g to %g", min, max);
    json_decref(json);
}

void value_count(struct value value, uint32_t min, uint32_t max, uint32_t *out)
{
    json_t *json = value_parse(value);

    if (is_whole_number(json, min, max))
        *out = (uint32_t)json_number_value(json);
    else if (json)
        value_fail(value, "must be a whole number from %u to %u", min, max);
    json_decref(json);
}

void value_flag(struct value value, bool *out)
{
    json_t *json = value_parse(value);

    if (json_is_boolean(json))
        *out = json_is_true(json);
    else if (json)
        value_fail(value, "must be true or false");
    json_decref(json);
}

void value_limit(struct value value, uint32_t *out)
{
    json_t *json = value_parse(value);
    double number = json_number_value(json);

    if (is_whole_number(json, -1, INFINITY))
        *out = number < 0 || number > UINT32_MAX ? UINT32_MAX : (uint32_t)number;
    else if (json)
        value_fail(value, "must be a whole number of tokens, or -1 for no limit");
    json_decref(json);
}
