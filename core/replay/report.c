#include "replay/report.h"

#include "base/array.h"
#include "base/clock.h"

#include <math.h>
#include <stdio.h>

static const struct {
    const char *key;
    const char *label;
} latencies[N_LATENCIES] = {
    [LATENCY_TTFT] = {"ttft", "first token"},
    [LATENCY_ITL] = {"itl", "between tokens"},
    [LATENCY_E2E] = {"e2e_latency", "whole request"},
};

static const struct {
    const char *name;
    uint32_t percent; /* 0 for the mean */
} statistics[] = {{"mean", 0}, {"median", 50}, {"p90", 90}, {"p99", 99}};

struct builder {
    json_t *report;
    bool failed;
};

struct key_text {
    char text[40];
};

static struct key_text latency_key(size_t statistic, size_t latency)
{
    struct key_text key;

    snprintf(key.text, sizeof key.text, "%s_%s_ms", statistics[statistic].name,
             latencies[latency].key);
    return key;
}

static void put(struct builder *builder, const char *key, json_t *value)
{
    builder->failed |= json_object_set_new(builder->report, key, value) != 0;
}

static void put_count(struct builder *builder, const char *key, double count)
{
    put(builder, key, json_integer((json_int_t)count));
}

/* A ratio of nothing is 0. */
static void put_ratio(struct builder *builder, const char *key, double over, double under)
{
    put(builder, key, json_real(under > 0 ? round(over / under * 1e6) / 1e6 : 0));
}

static void put_totals(struct builder *builder, const struct findings *findings)
{
    struct sums total = timeline_total(&findings->timeline);
    const double *sums = total.of;
    double seconds = (double)findings->duration_ns / (double)NS_PER_S;

    put_count(builder, "num_requests", sums[SUM_ARRIVALS]);
    put_count(builder, "completed_requests", sums[SUM_COMPLETIONS]);
    put_count(builder, "rejected_requests", sums[SUM_REJECTIONS]);
    put_count(builder, "rejected_for_length", (double)findings->n_too_long);
    put_count(builder, "total_input_tokens", sums[SUM_COMPLETED_INPUT_TOKENS]);
    put_count(builder, "total_output_tokens", sums[SUM_COMPLETED_OUTPUT_TOKENS]);
    put_ratio(builder, "duration_ms", (double)findings->duration_ns, NS_PER_MS);
    put_ratio(builder, "wall_time_ms", (double)findings->wall_ns, NS_PER_MS);

    put_ratio(builder, "request_throughput_rps", sums[SUM_COMPLETIONS], seconds);
    put_ratio(builder, "output_throughput_tok_s", sums[SUM_COMPLETED_OUTPUT_TOKENS], seconds);
    put_ratio(builder, "goodput_rps", sums[SUM_WITHIN_TARGETS], seconds);
    put_ratio(builder, "goodput_ratio", sums[SUM_WITHIN_TARGETS], sums[SUM_ARRIVALS]);
    put_ratio(builder, "prefix_cache_reused_ratio", sums[SUM_CACHED_TOKENS],
              sums[SUM_PREFILLED_TOKENS]);

    put_ratio(builder, "prefill_worker_seconds", sums[SUM_BILLED_PREFILL_NS], NS_PER_S);
    put_ratio(builder, "decode_worker_seconds", sums[SUM_BILLED_DECODE_NS], NS_PER_S);
    put_count(builder, "peak_prefill_workers", findings->peak_workers[POOL_PREFILL]);
    put_count(builder, "peak_decode_workers", findings->peak_workers[POOL_DECODE]);

    put_count(builder, "steps", (double)findings->n_steps);
    put_count(builder, "preemptions", (double)findings->n_preemptions);
    put_count(builder, "transferred_tokens", (double)findings->n_transferred_tokens);
    put_count(builder, "expired_handoffs", (double)findings->n_expired_handoffs);
    put_count(builder, "ticks", (double)findings->n_ticks);
}

static void put_latencies(struct builder *builder, const struct findings *findings)
{
    for (size_t latency = 0; latency < N_LATENCIES; latency++) {
        const struct spread *spread = &findings->latencies[latency];

        for (size_t i = 0; i < COUNT(statistics); i++) {
            uint32_t percent = statistics[i].percent;

            put_ratio(builder, latency_key(i, latency).text,
                      percent > 0 ? spread_quantile_ms(spread, percent) : spread_mean_ms(spread),
                      1);
        }
    }
}

static void put_settings(struct builder *builder, const struct fleet_config *settings,
                         const struct findings *findings)
{
    put(builder, "profile", jsonx_text(findings->profile));
    put(builder, "profile_is_illustrative", json_boolean(findings->is_illustrative));
    put_count(builder, "page_tokens", findings->page_tokens);
    put_count(builder, "context", findings->context);
    put_count(builder, "kv_tokens", (double)findings->kv_tokens);
    put_count(builder, "workers", settings->workers);
    put_count(builder, "prefill_workers", settings->prefill_workers);
    put(builder, "routing", json_string(fleet_routings[settings->routing]));
    put(builder, "planner", json_string(settings->planner.plugin));
    put_count(builder, "ttft_target_ms", settings->ttft_target_ms);
    put_count(builder, "itl_target_ms", settings->itl_target_ms);
}

json_t *report_new(const struct fleet_config *settings, const struct findings *findings)
{
    struct builder builder = {json_object(), false};

    put_totals(&builder, findings);
    put_latencies(&builder, findings);
    put_settings(&builder, settings, findings);
    if (!builder.failed)
        return builder.report;

    json_decref(builder.report);
    return NULL;
}

#define NUMBER(key) report_number(report, key)

static void write_fleet(const json_t *report, struct buf *out)
{
    buf_append_text(out, "worker    ");
    log_append_escaped(out, jsonx_get_text(report, "profile"));
    buf_printf(out, "\n          context %.0f, %.0f KV tokens in pages of %.0f\n",
               NUMBER("context"), NUMBER("kv_tokens"), NUMBER("page_tokens"));

    buf_append_text(out, "fleet     ");
    if (NUMBER("prefill_workers") > 0)
        buf_printf(out, "%.0f prefill and %.0f decode", NUMBER("prefill_workers"),
                   NUMBER("workers"));
    else
        buf_printf(out, "%.0f aggregated", NUMBER("workers"));
    buf_printf(out, ", routing %s, planner %s\n", jsonx_get_text(report, "routing"),
               jsonx_get_text(report, "planner"));

    buf_append_text(out, "cost      ");
    if (NUMBER("prefill_workers") > 0)
        buf_printf(out, "prefill: %.0f worker-seconds, %.0f at the peak; decode: ",
                   NUMBER("prefill_worker_seconds"), NUMBER("peak_prefill_workers"));
    buf_printf(out, "%.0f worker-seconds, %.0f at the peak\n", NUMBER("decode_worker_seconds"),
               NUMBER("peak_decode_workers"));
}

static void write_traffic(const json_t *report, struct buf *out)
{
    double n_queue_full = NUMBER("rejected_requests") - NUMBER("rejected_for_length");

    buf_printf(out, "requests  %.0f of %.0f completed", NUMBER("completed_requests"),
               NUMBER("num_requests"));
    if (NUMBER("rejected_for_length") > 0)
        buf_printf(out, ", %.0f empty or longer than the context", NUMBER("rejected_for_length"));
    if (n_queue_full > 0)
        buf_printf(out, ", %.0f met a full queue", n_queue_full);

    buf_printf(out, "\ntokens    %.0f in, %.1f%% of them cached; %.0f out, %.1f a second\n",
               NUMBER("total_input_tokens"), 100 * NUMBER("prefix_cache_reused_ratio"),
               NUMBER("total_output_tokens"), NUMBER("output_throughput_tok_s"));
    buf_printf(out,
               "goodput   %.1f%% of requests, %.2f a second, within %.0f ms to the first token and "
               "%.0f ms a token\n",
               100 * NUMBER("goodput_ratio"), NUMBER("goodput_rps"), NUMBER("ttft_target_ms"),
               NUMBER("itl_target_ms"));
    buf_printf(out, "time      %.1f s, replayed in %.2f s: %.0f times as fast\n",
               NUMBER("duration_ms") / 1000, NUMBER("wall_time_ms") / 1000,
               NUMBER("duration_ms") / fmax(NUMBER("wall_time_ms"), 1e-3));
}

void report_write_summary(const json_t *report, struct buf *out)
{
    write_fleet(report, out);
    write_traffic(report, out);

    buf_printf(out, "\n%-16s", "milliseconds");
    for (size_t i = 0; i < COUNT(statistics); i++)
        buf_printf(out, " %10s", statistics[i].name);

    for (size_t latency = 0; latency < N_LATENCIES; latency++) {
        buf_printf(out, "\n%-16s", latencies[latency].label);
        for (size_t i = 0; i < COUNT(statistics); i++)
            buf_printf(out, " %10.1f", NUMBER(latency_key(i, latency).text));
    }
    buf_append_char(out, '\n');
}
