/* common.h: what the standard planners share. */
#ifndef PLANNERS_COMMON_H
#define PLANNERS_COMMON_H

#include <tenon/planner.h>

#include <stdbool.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

#define MAX_MS 86400000

void planner_error(struct tenon_error *err, int32_t status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Fills err and yields the status. */
#define give_up(err, status, ...) (planner_error((err), (status), __VA_ARGS__), (int32_t)(status))

/* NULL if it is not set. */
const char *setting_text(const struct tenon_host *host, const char *key);

struct number_setting {
    const char *key;
    double *value;
    double fallback;
    double min;
    double max;
};

int32_t settings_read(const struct tenon_host *host, const struct number_setting *settings,
                      size_t n_settings, struct tenon_error *err);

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

/* For tenon_plugin_entry(). It borrows both. */
const struct tenon_plugin *planner_offer(const char *name, const struct tenon_planner *table);

#endif
