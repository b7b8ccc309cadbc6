#include "front/admin/parts.h"

static uint64_t excess(uint64_t whole, uint64_t part)
{
    return whole > part ? whole - part : 0;
}

static struct pool_reading read_pool(const struct engine_status *engine, uint32_t group)
{
    struct pool_reading pool = {
        .n_pages = engine->n_pages[group],
        .n_cached = engine->counts.n_cached[group],
        .n_free = engine->counts.n_free[group],
    };

    pool.n_used = excess(pool.n_pages, pool.n_free + pool.n_cached);
    return pool;
}

/* The engine writes its counts as we read them, so a difference may be off for a moment. */
void reading_take(struct reading *reading, const struct call_host *host, size_t model_index)
{
    const struct engine_status *engine = &reading->report.engine;
    const struct sched_counts *counts = &engine->counts;

    reading->served = supervisor_model(host->supervisor, model_index);
    reading->tally = tallies_get(&host->admin->tallies, reading->served);
    served_report(reading->served, &reading->report);
    reading->adapters = adapters_stats(served_adapters(reading->served));

    /* A request that no engine has yet is waiting too. */
    reading->n_running = counts->n_running;
    reading->n_waiting = counts->n_queued + excess(reading->report.n_requests, counts->n_requests);

    uint32_t has_window = engine->groups.window > 0;

    reading->full = read_pool(engine, 0);
    reading->windowed = has_window ? read_pool(engine, 1) : (struct pool_reading){0};
    reading->recurrent = read_pool(engine, 1 + has_window);
}

const char *reading_drafter(const struct reading *reading, size_t index)
{
    const char *name = reading->report.engine.drafter_names[index];

    return name[0] ? name : NULL;
}
