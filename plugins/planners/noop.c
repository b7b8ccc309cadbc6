/* noop.c: the planner of a fleet that stays as it is. */
#include "common.h"

#include <math.h>

static int32_t open_planner(const struct tenon_host *host, const struct tenon_fleet *fleet,
                            struct tenon_planning **self, struct tenon_error *err)
{
    (void)host, (void)fleet, (void)err;
    *self = NULL;
    return TENON_OK;
}

static void close_planner(struct tenon_planning *self)
{
    (void)self;
}

static double initial_tick_ms(struct tenon_planning *self)
{
    (void)self;
    return INFINITY;
}

static int32_t on_tick(struct tenon_planning *self, const struct tenon_tick *tick,
                       struct tenon_decision *decision, struct tenon_error *err)
{
    (void)self, (void)tick, (void)decision, (void)err;
    return TENON_OK;
}

const struct tenon_plugin *tenon_plugin_entry(const struct tenon_host *host,
                                              struct tenon_error *err)
{
    static const struct tenon_planner table = {
        .size = TENON_PLANNER_SIZE,
        .open = open_planner,
        .close = close_planner,
        .initial_tick_ms = initial_tick_ms,
        .on_tick = on_tick,
    };

    return offer_to(host, "noop", TENON_KIND_PLANNER, &table, NULL, err);
}
