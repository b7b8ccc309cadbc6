#include "text/tokenizer/fields.h"

static const char *const type_names[] = {
    [JSON_OBJECT] = "an object",   [JSON_ARRAY] = "a list",  [JSON_STRING] = "a string",
    [JSON_INTEGER] = "an integer", [JSON_REAL] = "a number",
};

int field_need(const json_t *object, const char *key, json_type type, json_t **out,
               struct tenon_error *err)
{
    json_t *value = jsonx_get(object, key);

    if (!value)
        return fail(err, TENON_EINVAL, "\"%s\" is missing", key);
    if (json_typeof(value) != type)
        return fail(err, TENON_EINVAL, "\"%s\" must be %s", key, type_names[type]);

    *out = value;
    return TENON_OK;
}

int field_get(const json_t *object, const char *key, json_type type, json_t **out,
              struct tenon_error *err)
{
    return jsonx_get(object, key) ? field_need(object, key, type, out, err) : TENON_OK;
}

int field_get_bool(const json_t *object, const char *key, bool *out, struct tenon_error *err)
{
    const json_t *value = jsonx_get(object, key);

    if (!value)
        return TENON_OK;
    if (!json_is_boolean(value))
        return fail(err, TENON_EINVAL, "\"%s\" must be true or false", key);

    *out = json_is_true(value);
    return TENON_OK;
}

int field_get_text(const json_t *object, const char *key, const char **out, struct tenon_error *err)
{
    json_t *value = NULL;
    int status = field_get(object, key, JSON_STRING, &value, err);

    if (value)
        *out = json_string_value(value);
    return status;
}
