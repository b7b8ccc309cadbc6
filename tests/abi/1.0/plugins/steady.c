/* A planner. Every ten seconds, it asks for one worker for each request a second that arrived.
 *
 *     cc -shared -fPIC $(pkg-config --cflags tenon) steady.c -o steady.so
 */
#include <tenon/planner.h>

#include <string.h>

enum { INTERVAL_MS = 10000 };

static int32_t open_planner(const struct tenon_host *host, const struct tenon_fleet *fleet,
                            struct tenon_planning **self, struct tenon_error *err)
{
    (void)host, (void)fleet, (void)err;
    *self = NULL; /* it keeps nothing between ticks */
    return TENON_OK;
}

static void close_planner(struct tenon_planning *self)
{
    (void)self;
}

static double initial_tick_ms(struct tenon_planning *self)
{
    (void)self;
    return INTERVAL_MS;
}

/* The host keeps the target within the fleet's bounds. */
static int32_t on_tick(struct tenon_planning *self, const struct tenon_tick *tick,
                       struct tenon_decision *decision, struct tenon_error *err)
{
    (void)self, (void)err;
    decision->decided = TENON_DECIDED_DECODE | TENON_DECIDED_NEXT_TICK;
    decision->decode_workers = (uint32_t)(tick->traffic->requests * 1000 / INTERVAL_MS + 0.5);
    decision->next_tick_ms = tick->now_ms + INTERVAL_MS;
    return TENON_OK;
}

static const void *extension(const char *id)
{
    static const struct tenon_planner planner = {
        .size = TENON_PLANNER_SIZE,
        .open = open_planner,
        .close = close_planner,
        .initial_tick_ms = initial_tick_ms,
        .on_tick = on_tick,
    };

    return strcmp(id, TENON_PLANNER_ID) == 0 ? &planner : NULL;
}

const struct tenon_plugin *tenon_plugin_entry(const struct tenon_host *host,
                                              struct tenon_error *err)
{
    static const char *const features[] = {TENON_PLANNER_ID, NULL};
    static const struct tenon_plugin plugin = {
        .size = TENON_PLUGIN_SIZE,
        .abi = TENON_ABI_MAJOR,
        .kind = TENON_KIND_PLANNER,
        .name = "steady",
        .version = "1.0",
        .features = features,
        .extension = extension,
    };

    (void)host, (void)err;
    return &plugin;
}
