/* sla.c: the fewest workers that hold the latency targets, by a queueing model of one worker. */
#include "common.h"
#include "fit.h"
#include "forecast.h"

#include <math.h>
#include <stdlib.h>
#include <sys/param.h>

#define FIT_AGE_MS 300000.0

/* Of a worker's slots and of its KV pool, what the mean load may take. */
#define MOST_FULLNESS 0.7

/* Where even an idle worker misses a target, more workers are bought only until waiting adds this
 * share to the latency. */
#define LEAST_SLACK 0.25

enum { N_MEMORIES = 16 };

struct sizing {
    bool prefills;
    bool decodes;
    struct fit fit;
    double kv_pool_tokens; /* 0 until a pass has been seen */

    /* The greatest need in each part of the last hold_ms. */
    uint32_t needs[N_MEMORIES];
    uint64_t latest_part;
};

struct tenon_planning {
    struct tenon_fleet fleet;
    double interval_ms;
    double hold_ms;
    double miss_share;
    double spare_workers;

    struct forecast forecast;
    struct sizing prefill;
    struct sizing decode;
};

static int32_t open_planner(const struct tenon_host *host, const struct tenon_fleet *fleet,
                            struct tenon_planning **out, struct tenon_error *err)
{
    struct tenon_planning read = {
        .fleet = *fleet,
        .prefill = {.prefills = true},
        .decode = {.prefills = !fleet->is_split, .decodes = true},
    };
    const struct number_setting settings[] = {
        {"interval_ms", &read.interval_ms, 2000, 1, MAX_MS},
        {"hold_ms", &read.hold_ms, fmax(2 * fleet->startup_ms, 30000), 1, MAX_MS},
        {"miss_share", &read.miss_share, 0.05, 0.0001, 0.5},
        {"spare_workers", &read.spare_workers, 1, 0, 4096},
    };
    int32_t status = settings_read(host, settings, COUNT(settings), err);

    if (status != TENON_OK)
        return status;
    if (!(*out = malloc(sizeof **out)))
        return fail_memory(err);

    **out = read;
    return TENON_OK;
}

static void close_planner(struct tenon_planning *self)
{
    free(self);
}

static double initial_tick_ms(struct tenon_planning *self)
{
    return self->interval_ms;
}

/* Prefills as a queue with random arrivals and random lengths, in which the chance of waiting past
 * t is busy * exp(-t * (1 - busy) / service). */
static bool holds_ttft(const struct tenon_planning *self, double service_ms, double busy)
{
    double slack_ms = fmax(self->fleet.ttft_target_ms - service_ms, LEAST_SLACK * service_ms);

    return busy < 1 && busy * exp(-slack_ms * (1 - busy) / service_ms) <= self->miss_share;
}

/* A pass's own cost is paid once for all streams, in the time that the rest of the work leaves. */
static bool holds_itl(const struct tenon_planning *self, const struct sizing *sizing,
                      const struct demand *demand, double rate, double prefill_busy)
{
    const double *ms = sizing->fit.ms;
    double context = demand->input_tokens + demand->output_tokens / 2;
    double row_ms = ms[COST_DECODE] + ms[COST_KV_TOKEN] * context;
    double rows_per_ms = rate * demand->output_tokens / demand->accepted_tokens;
    double spare = 1 - prefill_busy - rows_per_ms * row_ms;

    if (spare <= 0)
        return false;

    double alone_ms = ms[COST_PASS] + row_ms;
    double gap_ms = alone_ms / spare;
    double n_streams = rows_per_ms * gap_ms;
    double target_ms = MOST_FULLNESS * self->fleet.itl_target_ms * demand->accepted_tokens;

    return gap_ms <= fmax(target_ms, (1 + LEAST_SLACK) * alone_ms) &&
           n_streams <= MOST_FULLNESS * self->fleet.max_running &&
           n_streams * context <= MOST_FULLNESS * sizing->kv_pool_tokens;
}

static bool is_enough(const struct tenon_planning *self, const struct sizing *sizing,
                      const struct demand *demand, uint32_t n_workers)
{
    const double *ms = sizing->fit.ms;
    double rate = demand->requests_per_ms / n_workers;
    double prefill_ms = sizing->prefills ? ms[COST_PREFILL_TOKEN] * demand->uncached_tokens : 0;
    double service_ms = fmax(prefill_ms + ms[COST_PASS], 1e-6);

    /* A prompt takes many passes, and full ones are too alike for the fit to price a token. */
    if (!sizing->decodes)
        service_ms =
            fmax(service_ms, fit_ms_per_prefill_token(&sizing->fit) * demand->uncached_tokens);

    return (!sizing->prefills || holds_ttft(self, service_ms, rate * service_ms)) &&
           (!sizing->decodes || holds_itl(self, sizing, demand, rate, rate * prefill_ms));
}

/* Returns the greatest need of the last hold_ms. The fleet's first size counts as one. */
static uint32_t remember(const struct tenon_planning *self, struct sizing *sizing, double now_ms,
                         uint32_t need)
{
    uint64_t part = (uint64_t)(now_ms / self->hold_ms * N_MEMORIES);
    uint32_t *latest = &sizing->needs[part % N_MEMORIES];

    for (uint64_t i = 1; i <= N_MEMORIES && sizing->latest_part + i <= part; i++)
        sizing->needs[(sizing->latest_part + i) % N_MEMORIES] = 0;
    sizing->latest_part = part;
    *latest = MAX(*latest, need);

    for (size_t i = 0; i < N_MEMORIES; i++)
        need = MAX(need, sizing->needs[i]);
    return need;
}

static uint32_t size_pool(const struct tenon_planning *self, struct sizing *sizing,
                          const struct tenon_tick *tick, const struct tenon_pool *pool)
{
    double ahead_ms = self->fleet.startup_ms + self->interval_ms;
    struct demand demand = forecast_demand(&self->forecast, ahead_ms);
    uint32_t need = 1;
    bool is_new = sizing->kv_pool_tokens == 0;

    fit_learn(&sizing->fit, pool, exp(-tick->traffic->duration_ms / FIT_AGE_MS));

    /* What is queued is traffic too, to be worked off soon after new workers have come. */
    for (uint64_t i = 0; i < pool->n_passes; i++) {
        const struct tenon_pass *pass = pool->passes[i];
        double n_queued = pass->queued_prefill_requests + pass->queued_decode_requests;

        demand.requests_per_ms += pass_share(pass, tick) * n_queued / (ahead_ms + self->hold_ms);
        sizing->kv_pool_tokens = pass->kv_pool_tokens;
    }

    if (is_new)
        remember(self, sizing, tick->now_ms, pool_staying(pool));
    if (sizing->kv_pool_tokens == 0)
        return pool_staying(pool);

    while (need < self->fleet.max_workers && !is_enough(self, sizing, &demand, need))
        need++;

    /* They carry a burst while more are starting. */
    if (self->fleet.startup_ms > 0)
        need += (uint32_t)self->spare_workers;
    return remember(self, sizing, tick->now_ms, need);
}

static int32_t on_tick(struct tenon_planning *self, const struct tenon_tick *tick,
                       struct tenon_decision *decision, struct tenon_error *err)
{
    (void)err;
    forecast_learn(&self->forecast, tick->traffic);

    decision->decided = TENON_DECIDED_DECODE | TENON_DECIDED_NEXT_TICK;
    decision->decode_workers = size_pool(self, &self->decode, tick, tick->decode);
    decision->next_tick_ms = tick->now_ms + self->interval_ms;

    if (self->fleet.is_split) {
        decision->decided |= TENON_DECIDED_PREFILL;
        decision->prefill_workers = size_pool(self, &self->prefill, tick, tick->prefill);
    }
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

    return offer_to(host, "sla", TENON_KIND_PLANNER, &table, NULL, err);
}
