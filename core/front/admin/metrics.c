/* metrics.c: /metrics. It reads memory alone, so a scrape neither waits for an engine nor wakes
 * one.
 */
#include "front/admin/parts.h"

#include "base/array.h"
#include "base/clock.h"
#include "events/events.h"
#include "front/admin/exposition.h"

#include <math.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct metric {
    const char *name;
    const char *type;
    const char *help;

    /* One of the two. The offset is of what it writes, in the struct that the function reads. */
    void (*write_member)(const struct exposition *family, const struct reading *reading,
                         size_t offset);
    size_t offset;
    void (*write)(const struct exposition *family, const struct reading *reading);
};

struct number_text {
    char text[24];
};

static struct number_text number_text(double value)
{
    struct number_text number;

    snprintf(number.text, sizeof number.text, "%.15g", value);
    return number;
}

static const void *member(const void *whole, size_t offset)
{
    return (const char *)whole + offset;
}

static double seconds(uint64_t ns)
{
    return (double)ns / (double)NS_PER_S;
}

static void write_count(const struct exposition *family, const struct reading *reading,
                        size_t offset)
{
    exposition_count(family, "", NULL, *(const uint64_t *)member(reading, offset));
}

static void write_seconds(const struct exposition *family, const struct reading *reading,
                          size_t offset)
{
    exposition_real(family, "", NULL, seconds(*(const uint64_t *)member(reading, offset)));
}

static void write_histogram(const struct exposition *family, const struct reading *reading,
                            size_t offset)
{
    const struct histogram *histogram = member(reading->tally, offset);
    uint64_t n_within = 0;

    for (size_t i = 0; i < N_HISTOGRAM_BOUNDS; i++) {
        struct number_text bound = number_text(histogram_bounds_ms[i] / 1000.0);

        n_within += histogram->buckets[i];
        exposition_count(family, "_bucket", LABELS("le", bound.text), n_within);
    }

    exposition_count(family, "_bucket", LABELS("le", "+Inf"), histogram->count);
    exposition_real(family, "_sum", NULL, seconds(histogram->sum_ns));
    exposition_count(family, "_count", NULL, histogram->count);
}

/* Only as deep as it has drafted. */
static void write_depths(const struct exposition *family, const struct reading *reading,
                         size_t offset)
{
    for (size_t i = 0; i <= MAX_DRAFTERS; i++) {
        const struct draft_stats *stats = &reading->report.engine.stats.drafts[i];
        const uint64_t *counts = member(stats, offset);
        const char *name = reading_drafter(reading, i);

        for (size_t depth = 0; name && depth < MAX_DRAFT_TOKENS; depth++) {
            struct number_text label = number_text((double)depth + 1);

            if (depth == 0 || stats->n_verified[depth] > 0)
                exposition_count(family, "", LABELS("drafter", name, "depth", label.text),
                                 counts[depth]);
        }
    }
}

static void write_by_drafter(const struct exposition *family, const struct reading *reading,
                             size_t offset)
{
    bool is_time = offset == offsetof(struct draft_stats, drafting_ns);

    for (size_t i = 0; i <= MAX_DRAFTERS; i++) {
        uint64_t value = *(const uint64_t *)member(&reading->report.engine.stats.drafts[i], offset);
        const char *name = reading_drafter(reading, i);

        if (name)
            exposition_real(family, "", LABELS("drafter", name),
                            is_time ? seconds(value) : (double)value);
    }
}

static void write_info(const struct exposition *family, const struct reading *reading)
{
    const struct served_report *report = &reading->report;
    const char *state = served_state_name(served_state(reading->served));

    exposition_count(family, "",
                     LABELS("state", state, "backend", report->backend, "device", report->device),
                     1);
}

static void write_ready(const struct exposition *family, const struct reading *reading)
{
    exposition_count(family, "", NULL, served_state(reading->served) == SERVED_READY);
}

static void write_degraded(const struct exposition *family, const struct reading *reading)
{
    exposition_count(family, "", NULL, reading->report.degraded[0] != '\0');
}

static void write_outcomes(const struct exposition *family, const struct reading *reading)
{
    for (int i = 0; i < N_OUTCOMES; i++)
        exposition_count(family, "", LABELS("outcome", outcome_names[i]),
                         reading->tally->outcomes[i]);
}

/* Every model has the full group, even while it is not loaded. */
static void write_pool(const struct exposition *family, const struct reading *reading,
                       size_t offset)
{
    const struct pool_reading *pool = member(reading, offset);

    if (pool != &reading->full && pool->n_pages == 0)
        return;

    exposition_count(family, "", LABELS("state", "used"), pool->n_used);
    exposition_count(family, "", LABELS("state", "cached"), pool->n_cached);
    exposition_count(family, "", LABELS("state", "free"), pool->n_free);
}

static void write_memory(const struct exposition *family, const struct reading *reading)
{
    const struct engine_status *engine = &reading->report.engine;

    exposition_count(family, "", LABELS("use", "weights"), engine->weight_bytes);
    exposition_count(family, "", LABELS("use", "kv"), engine->pool_bytes);
    exposition_count(family, "", LABELS("use", "scratch"), engine->scratch_bytes);
}

static void write_preemptions(const struct exposition *family, const struct reading *reading)
{
    const struct sched_stats *stats = &reading->report.engine.stats;

    exposition_count(family, "", LABELS("by", "swap"), stats->n_swapped);
    exposition_count(family, "", LABELS("by", "recompute"), stats->n_recomputed);
}

static double share_used(const struct pool_reading *pool)
{
    return pool->n_pages > 0 ? (double)pool->n_used / (double)pool->n_pages : 0;
}

/* A request waits for whichever pool is fullest. */
static void write_usage(const struct exposition *family, const struct reading *reading)
{
    double tails = fmax(share_used(&reading->windowed), share_used(&reading->recurrent));

    exposition_real(family, "", NULL, fmax(share_used(&reading->full), tails));
}

static void write_cache_config(const struct exposition *family, const struct reading *reading)
{
    struct number_text page_tokens = number_text(reading->report.engine.page_tokens);
    struct number_text n_pages = number_text((double)reading->full.n_pages);
    const char *caches = served_config(reading->served)->prefix_cache ? "True" : "False";

    if (reading->full.n_pages > 0)
        exposition_count(family, "",
                         LABELS("block_size", page_tokens.text, "num_gpu_blocks", n_pages.text,
                                "enable_prefix_caching", caches),
                         1);
}

/* Of the series that a scraper has seen, it takes the one with the greatest value to be current. */
static void write_busy_adapters(const struct exposition *family, const struct reading *reading)
{
    struct number_text n_slots = number_text(reading->adapters.n_slots);
    struct buf used = {0};
    struct buf awaited = {0};

    adapters_list_busy(served_adapters(reading->served), &used, &awaited);
    exposition_real(family, "",
                    LABELS("max_lora", n_slots.text, "running_lora_adapters", buf_text(&used),
                           "waiting_lora_adapters", buf_text(&awaited)),
                    (double)clock_unix_ms() / 1000);
    buf_free(&used);
    buf_free(&awaited);
}

#define OF(field) .write_member = write_count, .offset = offsetof(struct reading, field)
#define STAT(field) OF(report.engine.stats.field)
#define TIME(field)                                                                                \
    .write_member = write_seconds, .offset = offsetof(struct reading, report.engine.stats.field)
#define POOL(field) .write_member = write_pool, .offset = offsetof(struct reading, field)
#define WAITS(field) .write_member = write_histogram, .offset = offsetof(struct tally, field)
#define DRAFTS(function, field)                                                                    \
    .write_member = (function), .offset = offsetof(struct draft_stats, field)

static const struct metric own_metrics[] = {
    {"tenon_model_info", "gauge", "A model's state, backend and device.", .write = write_info},
    {"tenon_model_ready", "gauge", "1 while it serves.", .write = write_ready},
    {"tenon_model_degraded", "gauge", "1 while it serves without something that was configured.",
     .write = write_degraded},
    {"tenon_engine_crashes_total", "counter", "Engines that died or hung.", OF(report.n_crashes)},
    {"tenon_memory_bytes", "gauge", "The backend's memory.", .write = write_memory},

    {"tenon_requests_running", "gauge", "Sequences that hold KV pages.", OF(n_running)},
    {"tenon_requests_waiting", "gauge", "Sequences that wait for pages or for an engine.",
     OF(n_waiting)},
    {"tenon_requests_total", "counter", "Generations that have ended.", .write = write_outcomes},
    {"tenon_time_to_first_token_seconds", "histogram",
     "From a tokenized prompt to its first token.", WAITS(first_token)},
    {"tenon_inter_token_seconds", "histogram", "From one token of a generation to the next.",
     WAITS(between_tokens)},
    {"tenon_request_duration_seconds", "histogram", "From a tokenized prompt to its last token.",
     WAITS(duration)},

    {"tenon_kv_pages", "gauge", "The KV pool.", POOL(full)},
    {"tenon_window_pages", "gauge", "The pool for layers with a sliding window.", POOL(windowed)},
    {"tenon_state_slots", "gauge", "The pool for the state of recurrent layers.", POOL(recurrent)},
    {"tenon_preemptions_total", "counter", "Sequences that had to give up their pages.",
     .write = write_preemptions},
    {"tenon_prompt_tokens_total", "counter", "Prompt tokens, cached or not.",
     STAT(n_prompt_tokens)},
    {"tenon_cached_tokens_total", "counter", "Prompt tokens that came from the cache.",
     STAT(n_cached_tokens)},
    {"tenon_received_tokens_total", "counter", "Prompt tokens that came from another worker.",
     STAT(n_received_tokens)},
    {"tenon_expired_handoffs_total", "counter", "Holds and reservations that ran out of time.",
     STAT(n_expired_handoffs)},
    {"tenon_output_tokens_total", "counter", "Tokens generated.", STAT(n_output_tokens)},

    {"tenon_steps_total", "counter", "Batches computed.", STAT(n_steps)},
    {"tenon_steps_ahead_total", "counter", "Batches launched before the last had ended.",
     STAT(n_steps_ahead)},
    {"tenon_step_rows_total", "counter", "Tokens in those batches.", STAT(n_rows)},
    {"tenon_rollbacks_total", "counter", "Times that a sequence took tokens back.",
     STAT(n_rollbacks)},
    {"tenon_computing_seconds_total", "counter",
     "Time in the backend, where drafts are verified too.", TIME(computing_ns)},
    {"tenon_picking_seconds_total", "counter", "Time spent choosing tokens.", TIME(picking_ns)},

    {"tenon_drafting_seconds_total", "counter", "Time spent drafting.",
     DRAFTS(write_by_drafter, drafting_ns)},
    {"tenon_draft_suspensions_total", "counter",
     "Times that a drafter was rested, since it did not pay.",
     DRAFTS(write_by_drafter, n_suspensions)},
    {"tenon_drafts_verified_total", "counter",
     "Draft tokens computed, by their place in the draft.", DRAFTS(write_depths, n_verified)},
    {"tenon_drafts_accepted_total", "counter", "Draft tokens that were right.",
     DRAFTS(write_depths, n_accepted)},

    {"tenon_adapter_slots", "gauge", "Slots for adapters.", OF(adapters.n_slots)},
    {"tenon_adapters_resident", "gauge", "Slots that hold an adapter.", OF(adapters.n_resident)},
    {"tenon_adapter_requests_waiting", "gauge", "Requests whose adapter has no slot yet.",
     OF(adapters.n_waiting)},
    {"tenon_adapter_loads_total", "counter", "Adapters loaded into a slot.", OF(adapters.n_loads)},
    {"tenon_adapter_load_failures_total", "counter", "Loads that failed.",
     OF(adapters.n_failed_loads)},
    {"tenon_adapter_evictions_total", "counter", "Loads that took another adapter's slot.",
     OF(adapters.n_evictions)},
};

/* What routers look for, under the names that vLLM gave them. */
static const struct metric router_metrics[] = {
    {"vllm:num_requests_running", "gauge", "Sequences that hold KV pages.", OF(n_running)},
    {"vllm:num_requests_waiting", "gauge", "Sequences that wait.", OF(n_waiting)},
    {"vllm:kv_cache_usage_perc", "gauge", "The share of KV pages in use, from 0 to 1.",
     .write = write_usage},
    {"vllm:cache_config_info", "gauge", "The KV pool's shape.", .write = write_cache_config},
    {"vllm:lora_requests_info", "gauge",
     "The adapters that requests use or wait for, and the time.", .write = write_busy_adapters},
};

static void write_metrics(struct buf *out, const struct metric *metrics, size_t n_metrics,
                          const struct reading *readings, size_t n_readings)
{
    struct exposition family = {.out = out};

    for (const struct metric *metric = metrics; metric < metrics + n_metrics; metric++) {
        exposition_begin(&family, metric->name, metric->type, metric->help);

        for (size_t i = 0; i < n_readings; i++) {
            family.model = served_name(readings[i].served);
            if (metric->write)
                metric->write(&family, &readings[i]);
            else
                metric->write_member(&family, &readings[i], metric->offset);
        }
    }
}

static void write_daemon(struct buf *out, const struct call_host *host)
{
    const struct events *events = supervisor_events(host->supervisor);
    struct exposition family = {.out = out};

    exposition_begin(&family, "tenon_build_info", "gauge", "The version that is running.");
    exposition_count(&family, "", LABELS("version", PACKAGE_VERSION), 1);

    exposition_begin(&family, "process_start_time_seconds", "gauge", "When it started.");
    exposition_count(&family, "", NULL, host->started_unix_s);

    exposition_begin(&family, "tenon_log_dropped_lines_total", "counter",
                     "Lines that stderr did not take.");
    exposition_count(&family, "", NULL, log_dropped_lines());

    exposition_begin(&family, "tenon_subscribers_cut_off_total", "counter",
                     "Readers of events that fell behind the history.");
    exposition_count(&family, "", NULL, host->admin->n_cut_off);

    exposition_begin(&family, "tenon_events_total", "counter", "Lifecycle events.");
    for (int kind = 0; kind < N_EVENT_KINDS; kind++)
        exposition_count(&family, "",
                         LABELS("family", events_family_name(kind), "kind", events_kind_name(kind)),
                         events->counts[kind]);
}

static bool wants_router_metrics(const struct http_request *request)
{
    struct buf value = {0};
    bool is_off = http_query(request, "vllm", &value) && strcmp(buf_text(&value), "false") == 0;

    buf_free(&value);
    return !is_off;
}

void metrics_get(struct call *call)
{
    size_t n_models = supervisor_n_models(call->host->supervisor);
    struct reading *readings = calloc(n_models + 1, sizeof *readings);

    if (!readings) {
        problem_set_memory(&call->problem);
        call_fail(call, &call->problem);
        return;
    }

    for (size_t i = 0; i < n_models; i++)
        reading_take(&readings[i], call->host, i);

    write_daemon(&call->reply, call->host);
    write_metrics(&call->reply, own_metrics, COUNT(own_metrics), readings, n_models);
    if (wants_router_metrics(call->request))
        write_metrics(&call->reply, router_metrics, COUNT(router_metrics), readings, n_models);
    free(readings);

    http_set_header(call->request, "Content-Type", EXPOSITION_TYPE);
    call_reply(call, 200);
}
