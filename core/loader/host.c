#include "loader/host.h"

#include "base/log.h"

#include <string.h>

enum { MAX_FEATURES = 8 };

static const char *get_setting(const struct tenon_host *abi, const char *key)
{
    struct host *host = (struct host *)abi;

    for (size_t i = 0; host->settings && host->settings[i].key; i++) {
        if (strcmp(host->settings[i].key, key) != 0)
            continue;

        if (i < HOST_MAX_SETTINGS)
            host->asked |= UINT64_C(1) << i;
        return host->settings[i].value;
    }
    return NULL;
}

const char *host_unread_setting(const struct host *host)
{
    for (size_t i = 0; host->settings && host->settings[i].key; i++) {
        if (i >= HOST_MAX_SETTINGS || !(host->asked >> i & 1))
            return host->settings[i].key;
    }
    return NULL;
}

static const struct tenon_settings settings_table = {
    .size = TENON_SETTINGS_SIZE,
    .get = get_setting,
};

static struct feature {
    const char *id;
    const void *table;
} features[MAX_FEATURES] = {
    {TENON_SETTINGS_ID, &settings_table},
};
static size_t n_features = 1;

void host_offer(const char *id, const void *table)
{
    ASSERT(n_features < MAX_FEATURES);
    features[n_features++] = (struct feature){id, table};
}

static const void *get_extension(const struct tenon_host *abi, const char *id)
{
    (void)abi;
    for (size_t i = 0; i < n_features; i++) {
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
    host->asked = 0;
}
