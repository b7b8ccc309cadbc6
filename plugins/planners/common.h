/* common.h: what the standard planners share. */
#ifndef PLANNERS_COMMON_H
#define PLANNERS_COMMON_H

#include "common/error.h"
#include "common/offer.h"
#include "common/settings.h"

#include <tenon/planner.h>

#include <stdbool.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

#define MAX_MS 86400000

struct number_setting {
    const char *key;
    double *value;
    double fallback;
    double min;
    double max;
};

static inline int32_t settings_read(const struct tenon_host *host,
                                    const struct number_setting *settings, size_t n_settings,
                                    struct tenon_error *err)
{
    int32_t status = TENON_OK;

    for (size_t i = 0; status == TENON_OK && i < n_settings; i++) {
        const struct number_setting *setting = &settings[i];

        *setting->value = setting->fallback;
        status =
            setting_number(host, setting->key, setting->min, setting->max, setting->value, err);
    }
    return status;
}

/* The count that a target replaces. */
static inline uint32_t pool_staying(const struct tenon_pool *pool)
{
    return pool->n_total - pool->n_draining;
}

/* The share of the time since the last tick that a worker spent on it. */
static inline double pass_share(const struct tenon_pass *pass, const struct tenon_tick *tick)
{
    double ms = pass->n_passes * pass->wall_ms;

    return ms < tick->traffic->duration_ms ? ms / tick->traffic->duration_ms : 1;
}

#endif
