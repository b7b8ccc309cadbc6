#include "common.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void drafter_set_error(struct tenon_error *err, int32_t status, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(err->message, sizeof err->message, format, arguments);
    va_end(arguments);
    err->status = status;
}

const char *setting_text(const struct tenon_host *host, const char *key)
{
    const struct tenon_settings *settings = host->extension(host, TENON_SETTINGS_ID);

    return settings ? settings->get(host, key) : NULL;
}

int32_t setting_count(const struct tenon_host *host, const char *key, uint32_t least, uint32_t most,
                      uint32_t *value, struct tenon_error *err)
{
    const char *text = setting_text(host, key);
    char *end;

    if (!text)
        return TENON_OK;

    long long number = strtoll(text, &end, 10);
    if (end == text || *end || number < least || number > most)
        return fail(err, TENON_EINVAL, "%s must be a whole number from %u to %u, not \"%s\"", key,
                    least, most, text);

    *value = (uint32_t)number;
    return TENON_OK;
}

int32_t setting_share(const struct tenon_host *host, const char *key, float *value,
                      struct tenon_error *err)
{
    const char *text = setting_text(host, key);
    char *end;

    if (!text)
        return TENON_OK;

    float number = strtof(text, &end);
    if (end == text || *end || !(number >= 0 && number <= 1))
        return fail(err, TENON_EINVAL, "%s must be a number from 0 to 1, not \"%s\"", key, text);

    *value = number;
    return TENON_OK;
}

static const void *extension(const char *id)
{
    return strcmp(id, TENON_DRAFTER_ID) == 0 ? &DRAFTER_TABLE : NULL;
}

const struct tenon_plugin *tenon_plugin_entry(const struct tenon_host *host,
                                              struct tenon_error *err)
{
    static const char *const features[] = {TENON_DRAFTER_ID, NULL};
    static const struct tenon_plugin plugin = {
        .size = TENON_PLUGIN_SIZE,
        .abi = 1,
        .kind = TENON_KIND_DRAFTER,
        .name = DRAFTER_NAME,
        .version = PACKAGE_VERSION,
        .features = features,
        .required_host_features = DRAFTER_NEEDS,
        .extension = extension,
    };

    if (host->abi_min <= plugin.abi && plugin.abi <= host->abi_max)
        return &plugin;

    drafter_set_error(err, TENON_EUNSUPPORTED, "it speaks only ABI %u", plugin.abi);
    return NULL;
}
