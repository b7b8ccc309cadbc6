/* status.c: /admin/status, which `tenon status` and the page show. */
#include "front/admin/parts.h"

#include "base/array.h"
#include "base/clock.h"
#include "base/shortage.h"
#include "events/events.h"

#include <unistd.h>

/* Null if it is empty. Names, paths and plugins' messages need not be UTF-8. */
static json_t *text(const char *bytes)
{
    return bytes && bytes[0] ? jsonx_text(bytes) : json_null();
}

static json_t *count(uint64_t value)
{
    return json_integer((json_int_t)(value & INT64_MAX));
}

static json_t *describe_backend(const struct served_report *report)
{
    if (!report->backend[0])
        return json_null();
    return json_pack("{so so so so}", "name", text(report->backend), "library",
                     text(report->library), "device", text(report->device), "why",
                     text(report->why));
}

static json_t *describe_requests(const struct reading *reading)
{
    json_t *requests = json_pack("{so so}", "running", count(reading->n_running), "waiting",
                                 count(reading->n_waiting));

    for (int i = 0; i < N_OUTCOMES; i++)
        json_object_set_new(requests, outcome_names[i], count(reading->tally->outcomes[i]));
    return requests;
}

static json_t *describe_pool(const struct pool_reading *pool)
{
    if (pool->n_pages == 0)
        return json_null();
    return json_pack("{so so so}", "size", count(pool->n_pages), "used", count(pool->n_used),
                     "cached", count(pool->n_cached));
}

static json_t *describe_kv(const struct reading *reading)
{
    const struct engine_status *engine = &reading->report.engine;

    return json_pack("{so so so so so so so so}", "page_tokens", count(engine->page_tokens),
                     "pages", count(reading->full.n_pages), "used_pages",
                     count(reading->full.n_used), "cached_pages", count(reading->full.n_cached),
                     "window_pages", describe_pool(&reading->windowed), "state_slots",
                     describe_pool(&reading->recurrent), "max_snapshots",
                     count(engine->n_snapshots), "preemptions",
                     count(engine->stats.n_swapped + engine->stats.n_recomputed));
}

static json_t *describe_memory(const struct engine_status *engine)
{
    return json_pack("{so so so}", "weights", count(engine->weight_bytes), "kv",
                     count(engine->pool_bytes), "scratch", count(engine->scratch_bytes));
}

static json_t *describe_tokens(const struct sched_stats *stats)
{
    return json_pack("{so so so}", "prompt", count(stats->n_prompt_tokens), "cached",
                     count(stats->n_cached_tokens), "output", count(stats->n_output_tokens));
}

static json_t *describe_waits(const struct histogram *histogram)
{
    return json_pack("{so so}", "count", count(histogram->count), "sum_us",
                     count(histogram->sum_ns / 1000));
}

static json_t *describe_drafters(const struct reading *reading)
{
    json_t *drafters = json_array();

    for (size_t i = 0; i <= MAX_DRAFTERS; i++) {
        const struct draft_stats *stats = &reading->report.engine.stats.drafts[i];
        uint64_t n_verified = 0;
        uint64_t n_accepted = 0;

        for (size_t depth = 0; depth < MAX_DRAFT_TOKENS; depth++) {
            n_verified += stats->n_verified[depth];
            n_accepted += stats->n_accepted[depth];
        }
        if (reading_drafter(reading, i))
            json_array_append_new(
                drafters, json_pack("{so so so}", "name", text(reading_drafter(reading, i)),
                                    "verified", count(n_verified), "accepted", count(n_accepted)));
    }
    return drafters;
}

static json_t *describe_model(const struct reading *reading, const struct events *events)
{
    const struct served_report *report = &reading->report;
    const struct model_config *config = served_config(reading->served);
    const struct served_text *loaded = served_text(reading->served);
    enum served_state state = served_state(reading->served);
    const json_t *progress = json_object_get(events->progress, config->name);
    const struct {
        const char *key;
        json_t *value;
    } members[] = {
        {"name", text(config->name)},
        {"source", text(config->source)},
        {"state", text(served_state_name(state))},
        {"error", text(state == SERVED_FAILED ? served_error(reading->served)->message : NULL)},
        {"degraded", text(report->degraded)},
        {"progress", progress ? json_deep_copy(progress) : json_null()},
        {"architecture", text(loaded ? loaded->info->architecture : NULL)},
        {"parameters", count(loaded ? loaded->info->n_parameters : 0)},
        {"context", count(report->context)},
        {"backend", describe_backend(report)},
        {"pid", report->pid ? count((uint64_t)report->pid) : json_null()},
        {"crashes", count(report->n_crashes)},
        {"memory_bytes", describe_memory(&report->engine)},
        {"kv", describe_kv(reading)},
        {"requests", describe_requests(reading)},
        {"tokens", describe_tokens(&report->engine.stats)},
        {"first_token", describe_waits(&reading->tally->first_token)},
        {"between_tokens", describe_waits(&reading->tally->between_tokens)},
        {"drafters", describe_drafters(reading)},
        {"adapters", adapters_describe(served_adapters(reading->served))},
    };
    json_t *model = json_object();

    for (size_t i = 0; i < COUNT(members); i++)
        json_object_set_new(model, members[i].key, members[i].value);
    return model;
}

json_t *status_describe(const struct call_host *host)
{
    const struct events *events = supervisor_events(host->supervisor);
    uint64_t now_ms = clock_unix_ms();
    unsigned n_denials = shortage_n_denials();
    json_t *models = json_array();
    struct reading reading;

    for (size_t i = 0; i < supervisor_n_models(host->supervisor); i++) {
        reading_take(&reading, host, i);
        json_array_append_new(models, describe_model(&reading, events));
    }

    if (shortage_n_denials() != n_denials) {
        json_decref(models);
        return NULL;
    }

    return json_pack("{ss si so so so so}", "version", PACKAGE_VERSION, "pid", (int)getpid(),
                     "time", log_time_json(now_ms), "uptime_ms",
                     count((clock_now_ns() - host->admin->started_ns) / NS_PER_MS), "sequence",
                     count(events->last_sequence), "models", models);
}

void status_get(struct call *call)
{
    json_t *status = status_describe(call->host);

    jsonx_append(&call->reply, status);
    json_decref(status);
    http_set_header(call->request, "Cache-Control", "no-store");
    call_reply(call, 200);
}
