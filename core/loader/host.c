#include "loader/host.h"

#include "base/array.h"
#include "base/log.h"

#include <string.h>

static const char *get_setting(const struct tenon_host *abi, const char *key)
{
    const struct host *host = (const struct host *)abi;

    for (const struct setting *setting = host->settings; setting && setting->key; setting++) {
        if (strcmp(setting->key, key) == 0)
            return setting->value;
    }
    return NULL;
}

static const struct tenon_settings settings_table = {
    .size = TENON_SETTINGS_SIZE,
    .get = get_setting,
};

static const struct {
    const char *id;
    const void *table;
} features[] = {
    {TENON_SETTINGS_ID, &settings_table},
};

static const void *get_extension(const struct tenon_host *abi, const char *id)
{
    (void)abi;
    for (size_t i = 0; i < COUNT(features); i++) {
        if (strcmp(features[i].id, id) == 0)
            return features[i].table;
    }
    return NULL;
}

static void write_log(const struct tenon_host *abi, uint32_t level, const char *message)
{
    const struct host *host = (const struct host *)abi;

    if (level < TENON_LOG_DEBUG || level > TENON_LOG_ERROR)
        level = TENON_LOG_INFO;
    log_write((enum tenon_log_level)level, "%s: %s", host->plugin_name, message);
}

void host_init(struct host *host, const char *plugin_name, const struct setting *settings)
{
    host->abi = (struct tenon_host){
        .size = TENON_HOST_SIZE,
        .abi_min = 1,
        .abi_max = TENON_ABI_MAJOR,
        .version = PACKAGE_VERSION,
        .extension = get_extension,
        .log = write_log,
    };
    host->plugin_name = plugin_name;
    host->settings = settings;
}
