#include "model/metadata.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

/* A setting that is present: its JSON value, or its whole GGUF key. */
struct found {
    const json_t *json;
    char key[128];
};

static bool was_asked(const struct metadata *metadata, const char *name)
{
    for (size_t i = 0; i < metadata->n_asked; i++) {
        if (strcmp(metadata->asked[i], name) == 0)
            return true;
    }
    return false;
}

static bool find(struct metadata *metadata, struct setting setting, struct found *found)
{
    const char *name = metadata_name(metadata, setting);

    found->json = NULL;
    if (!name || metadata->status != TENON_OK)
        return false;

    if (!metadata->gguf) {
        found->json = jsonx_get(metadata->json, name);
        return found->json != NULL;
    }

    if (!was_asked(metadata, name)) {
        ASSERT(metadata->n_asked < METADATA_MAX_ASKED);
        metadata->asked[metadata->n_asked++] = name;
    }
    snprintf(found->key, sizeof found->key, "%s.%s", metadata->prefix, name);
    return gguf_has(metadata->gguf, found->key);
}

const char *metadata_name(const struct metadata *metadata, struct setting setting)
{
    return metadata->gguf ? setting.gguf : setting.json;
}

bool metadata_has(struct metadata *metadata, struct setting setting)
{
    struct found found;

    return find(metadata, setting, &found);
}

double metadata_number(struct metadata *metadata, struct setting setting, double fallback)
{
    struct found found;
    double number = NAN;

    if (!find(metadata, setting, &found))
        return fallback;

    if (metadata->gguf)
        metadata->status = gguf_get_number(metadata->gguf, found.key, &number, metadata->err);
    else if (json_is_number(found.json))
        number = json_number_value(found.json);

    if (fabs(number) <= FLT_MAX)
        return number;
    metadata_fail(metadata, TENON_EINVAL, "%s must be a number", metadata_name(metadata, setting));
    return fallback;
}

double metadata_positive(struct metadata *metadata, struct setting setting, double fallback)
{
    const char *name = metadata_name(metadata, setting);
    double number = metadata_number(metadata, setting, fallback);

    if (number >= FLT_MIN)
        return number;

    if (metadata_has(metadata, setting))
        metadata_fail(metadata, TENON_EINVAL, "%s is %g, but must be above 0", name, number);
    else
        metadata_fail(metadata, TENON_EINVAL, "%s is missing", name);
    return 1;
}

uint32_t metadata_count(struct metadata *metadata, struct setting setting, uint32_t fallback)
{
    double number = metadata_positive(metadata, setting, fallback);

    if (number <= METADATA_MAX_COUNT && number == floor(number))
        return (uint32_t)number;

    metadata_fail(metadata, TENON_EINVAL, "%s is %.10g, but must be a whole number up to %d",
                  metadata_name(metadata, setting), number, METADATA_MAX_COUNT);
    return 1;
}

bool metadata_flag(struct metadata *metadata, struct setting setting, bool fallback)
{
    struct found found;
    bool flag = fallback;

    if (!find(metadata, setting, &found))
        return fallback;

    if (metadata->gguf)
        metadata->status = gguf_get_bool(metadata->gguf, found.key, &flag, metadata->err);
    else if (json_is_boolean(found.json))
        flag = json_is_true(found.json);
    else
        metadata_fail(metadata, TENON_EINVAL, "%s must be true or false", setting.json);
    return flag;
}

size_t metadata_flags(struct metadata *metadata, const char *gguf_name, const uint8_t **flags)
{
    struct found found;
    size_t count = 0;

    if (find(metadata, SETTING(NULL, gguf_name), &found))
        metadata->status = gguf_get_bools(metadata->gguf, found.key, flags, &count, metadata->err);
    return count;
}

const char *metadata_text(struct metadata *metadata, struct setting setting, const char *fallback)
{
    struct found found;
    const char *text = fallback;

    if (!find(metadata, setting, &found))
        return fallback;

    if (metadata->gguf)
        metadata->status = gguf_get_text(metadata->gguf, found.key, &text, metadata->err);
    else if (json_is_string(found.json))
        text = json_string_value(found.json);
    else
        metadata_fail(metadata, TENON_EINVAL, "%s must be a string", setting.json);
    return text;
}

void metadata_expect_number(struct metadata *metadata, struct setting setting, double expected)
{
    double number = metadata_number(metadata, setting, expected);

    if (number != expected) {
        metadata_fail(metadata, TENON_EUNSUPPORTED, "%s is %g, and only %g is supported",
                      metadata_name(metadata, setting), number, expected);
    }
}

void metadata_expect_flag(struct metadata *metadata, struct setting setting, bool expected)
{
    if (metadata_flag(metadata, setting, expected) != expected) {
        metadata_fail(metadata, TENON_EUNSUPPORTED, "%s is %s, which is not supported",
                      metadata_name(metadata, setting), expected ? "false" : "true");
    }
}

void metadata_refuse_rest(struct metadata *metadata)
{
    if (!metadata->gguf)
        return;

    size_t prefix_len = strlen(metadata->prefix);
    for (size_t i = 0; i < gguf_n_keys(metadata->gguf); i++) {
        const char *key = gguf_key(metadata->gguf, i);

        if (strncmp(key, metadata->prefix, prefix_len) == 0 && key[prefix_len] == '.' &&
            !was_asked(metadata, key + prefix_len + 1))
            metadata_fail(metadata, TENON_EUNSUPPORTED,
                          "key %.100s is not supported, and it may change the result", key);
    }
}
