#include "loader/planner.h"

#include "base/clock.h"
#include "loader/call.h"

#include <math.h>
#include <sys/param.h>

#define CALL(planner, err, call)                                                                   \
    (call_begin((planner)->library->path, (err)), call_end((planner)->table->call, (err)))

static uint64_t to_tick_ns(double ms)
{
    double ns = ms * (double)NS_PER_MS;

    return isfinite(ns) && ns < 0x1p63 ? (uint64_t)llround(fmax(ns, 0)) : PLANNER_NEVER;
}

int planner_start(struct library *library, const struct tenon_fleet *fleet, struct planner *planner,
                  struct tenon_error *err)
{
    struct tenon_planning *self = NULL;

    *planner = (struct planner){library, NULL, NULL, *fleet, PLANNER_NEVER};
    call_begin(library->path, err);

    const struct tenon_planner *table = library->interface;
    int status = call_end(table->open(&library->host.abi, fleet, &self, err), err);

    if (status != TENON_OK)
        return status;

    planner->table = table;
    planner->self = self;
    call_enter(library->path);
    planner->next_tick_ns = to_tick_ns(table->initial_tick_ms(self));
    call_leave();
    return TENON_OK;
}

int planner_open(const struct config *config, bool is_split, struct planner *planner,
                 struct tenon_error *err)
{
    const struct fleet_config *settings = &config->fleet;
    const struct tenon_fleet fleet = {
        .size = TENON_FLEET_SIZE,
        .is_split = is_split,
        .min_workers = settings->min_workers,
        .max_workers = settings->max_workers,
        .max_running = config->models[0].max_running,
        .startup_ms = settings->startup_ms,
        .ttft_target_ms = settings->ttft_target_ms,
        .itl_target_ms = settings->itl_target_ms,
    };
    struct library *library = NULL;
    const char *unread;

    *planner = (struct planner){.next_tick_ns = PLANNER_NEVER};

    int status = library_open_named(&config->plugin_path, settings->planner.plugin,
                                    TENON_KIND_PLANNER, settings->planner.settings, &library, err);
    if (status == TENON_OK)
        status = planner_start(library, &fleet, planner, err);
    if (status == TENON_OK && (unread = host_unread_setting(&library->host)))
        status = fail(err, TENON_EINVAL, "it has no setting '%s'", unread);
    if (status == TENON_OK)
        return TENON_OK;

    if (status == TENON_EINVAL || !library)
        err->status = ERROR_BAD_SETTING;
    return error_wrap(err, "%s: the planner %s", settings->planner.origin,
                      settings->planner.plugin);
}

void planner_stop(struct planner *planner)
{
    if (planner->table) {
        call_enter(planner->library->path);
        planner->table->close(planner->self);
        call_leave();
    }
    planner->table = NULL;
}

void planner_clear(struct planner *planner)
{
    planner_stop(planner);
    library_free(planner->library);
    *planner = (struct planner){.next_tick_ns = PLANNER_NEVER};
}

static uint32_t within_bounds(const struct tenon_fleet *fleet, uint32_t n_workers)
{
    return MIN(MAX(n_workers, fleet->min_workers), fleet->max_workers);
}

int planner_tick(struct planner *planner, uint64_t now_ns, const struct tenon_pool pools[N_POOLS],
                 const struct tenon_traffic *traffic, uint32_t targets[N_POOLS],
                 struct tenon_error *err)
{
    const struct tenon_fleet *fleet = &planner->fleet;
    const struct tenon_tick tick = {
        .size = TENON_TICK_SIZE,
        .now_ms = (double)now_ns / (double)NS_PER_MS,
        .prefill = &pools[POOL_PREFILL],
        .decode = &pools[POOL_DECODE],
        .traffic = traffic,
    };
    struct tenon_decision decision = {.size = TENON_DECISION_SIZE};

    if (CALL(planner, err, on_tick(planner->self, &tick, &decision, err)) != TENON_OK)
        return error_wrap(err, "the planner %s failed at %.0f ms", planner->library->name,
                          tick.now_ms);

    targets[POOL_PREFILL] = targets[POOL_DECODE] = 0;
    if ((decision.decided & TENON_DECIDED_PREFILL) && fleet->is_split)
        targets[POOL_PREFILL] = within_bounds(fleet, decision.prefill_workers);
    if (decision.decided & TENON_DECIDED_DECODE)
        targets[POOL_DECODE] = within_bounds(fleet, decision.decode_workers);

    planner->next_tick_ns = decision.decided & TENON_DECIDED_NEXT_TICK
                                ? to_tick_ns(decision.next_tick_ms)
                                : PLANNER_NEVER;
    if (planner->next_tick_ns <= now_ns)
        return fail(err, TENON_EINVAL,
                    "at %.15g ms the planner %s asked for a tick at %.15g ms, which is not later",
                    tick.now_ms, planner->library->name, decision.next_tick_ms);
    return TENON_OK;
}
