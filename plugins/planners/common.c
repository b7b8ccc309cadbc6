#include "common.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void planner_error(struct tenon_error *err, int32_t status, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    vsnprintf(err->message, sizeof err->message, format, args);
    va_end(args);
    err->status = status;
}

const char *setting_text(const struct tenon_host *host, const char *key)
{
    const struct tenon_settings *settings = host->extension(host, TENON_SETTINGS_ID);

    return settings->get(host, key);
}

int32_t settings_read(const struct tenon_host *host, const struct number_setting *settings,
                      size_t n_settings, struct tenon_error *err)
{
    for (const struct number_setting *setting = settings; setting < settings + n_settings;
         setting++) {
        const char *text = setting_text(host, setting->key);
        char *end = NULL;

        *setting->value = text ? strtod(text, &end) : setting->fallback;
        if (text && (end == text || *end != '\0' ||
                     !(*setting->value >= setting->min && *setting->value <= setting->max)))
            return give_up(err, TENON_EINVAL,
                           "%s is '%.80s', but it must be a number from %.10g to %.10g",
                           setting->key, text, setting->min, setting->max);
    }
    return TENON_OK;
}

static const struct tenon_planner *offered;

static const void *extension(const char *id)
{
    return strcmp(id, TENON_PLANNER_ID) == 0 ? offered : NULL;
}

const struct tenon_plugin *planner_offer(const char *name, const struct tenon_planner *table)
{
    static const char *const features[] = {TENON_PLANNER_ID, NULL};
    static const char *const required[] = {TENON_SETTINGS_ID, NULL};
    static struct tenon_plugin plugin = {
        .size = TENON_PLUGIN_SIZE,
        .abi = TENON_ABI_MAJOR,
        .kind = TENON_KIND_PLANNER,
        .version = PACKAGE_VERSION,
        .features = features,
        .required_host_features = required,
        .extension = extension,
    };

    plugin.name = name;
    offered = table;
    return &plugin;
}
