#include "front/admin/parts.h"

static uint64_t excess(uint64_t whole, uint64_t part)
{
    return whole > part ? whole - part : 0;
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

    reading->n_free_pages = counts->n_free_pages;
    reading->n_cached_pages = counts->n_cached_pages;
    reading->n_used_pages =
        excess(engine->n_pages, reading->n_free_pages + reading->n_cached_pages);
}

const char *reading_drafter(const struct reading *reading, size_t index)
{
    const char *name = reading->report.engine.drafter_names[index];

    return name[0] ? name : NULL;
}
