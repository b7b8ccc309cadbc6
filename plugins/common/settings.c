#include "settings.h"

#include "error.h"

#include <stdlib.h>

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
        return fail(err, TENON_EINVAL, "%s is '%.80s', but it must be a whole number from %u to %u",
                    key, text, least, most);

    *value = (uint32_t)number;
    return TENON_OK;
}

int32_t setting_number(const struct tenon_host *host, const char *key, double least, double most,
                       double *value, struct tenon_error *err)
{
    const char *text = setting_text(host, key);
    char *end;

    if (!text)
        return TENON_OK;

    double number = strtod(text, &end);
    if (end == text || *end || !(number >= least && number <= most))
        return fail(err, TENON_EINVAL, "%s is '%.80s', but it must be a number from %.10g to %.10g",
                    key, text, least, most);

    *value = number;
    return TENON_OK;
}
