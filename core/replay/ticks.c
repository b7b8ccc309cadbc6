/* ticks.c: what the planner is shown, and doing what it says. */
#include "base/array.h"
#include "base/clock.h"
#include "replay/state.h"
#include "sched/survey.h"

#include <stdlib.h>
#include <sys/param.h>

static double to_ms(double ns)
{
    return ns / (double)NS_PER_MS;
}

static double variance(const struct survey_sums *sums)
{
    if (sums->n_sequences < 2)
        return 0;

    double mean = sums->lengths / sums->n_sequences;
    return MAX(sums->squared_lengths / sums->n_sequences - mean * mean, 0);
}

void ticks_note_pass(struct replica *worker, uint64_t step_ns)
{
    const struct replay *replay = worker->replay;
    struct survey survey = survey_work(worker->sched);
    struct sched_counts counts = sched_counts(worker->sched);
    double n_pages = replay->machine.setup.n_pages[0];

    worker->pass = (struct tenon_pass){
        .size = TENON_PASS_SIZE,
        .worker = worker->id,
        .n_passes = 1,
        .end_ms = to_ms((double)(replay->now_ns + step_ns)),
        .wall_ms = to_ms((double)step_ns),

        .prefill_requests = survey.prefill.n_sequences,
        .prefill_tokens = (double)survey.prefill.n_tokens,
        .prefill_kv_tokens = (double)survey.prefill.n_kv_tokens,
        .prefill_variance = variance(&survey.prefill),
        .decode_requests = survey.decode.n_sequences,
        .decode_kv_tokens = (double)survey.decode.n_kv_tokens,
        .decode_variance = variance(&survey.decode),

        .queued_prefill_requests = survey.queued_prefill.n_sequences,
        .queued_prefill_tokens = (double)survey.queued_prefill.n_tokens,
        .queued_prefill_kv_tokens = (double)survey.queued_prefill.n_kv_tokens,
        .queued_prefill_variance = variance(&survey.queued_prefill),
        .queued_decode_requests = survey.queued_decode.n_sequences,
        .queued_decode_kv_tokens = (double)survey.queued_decode.n_kv_tokens,
        .queued_decode_variance = variance(&survey.queued_decode),

        .kv_use = (n_pages - counts.n_free[0] - counts.n_cached[0]) / n_pages,
        .kv_pool_tokens = n_pages * replay->machine.sched.page_tokens,
    };
}

bool ticks_keep_pass(const struct replica *worker)
{
    struct pool *pool = &worker->replay->pools[worker->pool];

    if (!array_reserve(pool->passes, pool->passes_capacity, pool->n_passes + 1))
        return false;

    pool->passes[pool->n_passes++] = worker->pass;
    return true;
}

static struct tenon_traffic take_traffic(struct replay *replay)
{
    struct sums total = timeline_total(&replay->findings->timeline);
    uint64_t duration_ns = replay->now_ns - replay->last_tick_ns;
    struct sums since;

    for (size_t i = 0; i < N_SUMS; i++)
        since.of[i] = total.of[i] - replay->at_last_tick.of[i];
    replay->at_last_tick = total;
    replay->last_tick_ns = replay->now_ns;

    return (struct tenon_traffic){
        .size = TENON_TRAFFIC_SIZE,
        .duration_ms = to_ms((double)duration_ns),
        .requests = since.of[SUM_ARRIVALS],
        .mean_input_tokens = sums_ratio(&since, SUM_INPUT_TOKENS, SUM_ARRIVALS),
        .mean_output_tokens = sums_ratio(&since, SUM_COMPLETED_OUTPUT_TOKENS, SUM_COMPLETIONS),
        .mean_ttft_ms = to_ms(sums_ratio(&since, SUM_TTFT_NS, SUM_FIRST_TOKENS)),
        .mean_itl_ms = to_ms(sums_ratio(&since, SUM_ITL_NS, SUM_LATER_TOKENS)),
        .mean_accepted_tokens = since.of[SUM_LATER_TOKENS] > 0,
        .cache_hit_rate = sums_ratio(&since, SUM_CACHED_TOKENS, SUM_PREFILLED_TOKENS),
    };
}

/* `list` has room for the pool's passes, which are valid until the next one ends. */
static struct tenon_pool take_pool(struct pool *pool, const struct tenon_pass **list)
{
    struct tenon_pool taken = {
        .size = TENON_POOL_SIZE,
        .n_active = pool->counts[WORKER_ACTIVE],
        .n_total = (uint32_t)pool->len,
        .n_draining = pool->counts[WORKER_DRAINING],
        .n_passes = pool->n_passes,
        .passes = list,
    };

    for (size_t i = 0; i < pool->n_passes; i++)
        list[i] = &pool->passes[i];
    pool->n_passes = 0;
    return taken;
}

int ticks_run(struct replay *replay, struct tenon_error *err)
{
    size_t n_prefill_passes = replay->pools[POOL_PREFILL].n_passes;
    const struct tenon_pass **list =
        calloc(n_prefill_passes + replay->pools[POOL_DECODE].n_passes + 1, sizeof *list);

    if (!list)
        return fail_memory(err);

    struct tenon_traffic traffic = take_traffic(replay);
    struct tenon_pool pools[N_POOLS] = {
        [POOL_PREFILL] = take_pool(&replay->pools[POOL_PREFILL], list),
        [POOL_DECODE] = take_pool(&replay->pools[POOL_DECODE], list + n_prefill_passes),
    };
    uint32_t targets[N_POOLS];
    int status = planner_tick(&replay->planner, replay->now_ns, pools, &traffic, targets, err);

    free(list);
    replay->findings->n_ticks++;

    for (enum pool_kind kind = 0; status == TENON_OK && kind < N_POOLS; kind++) {
        if (targets[kind] > 0)
            status = fleet_resize(replay, kind, targets[kind],
                                  replay->settings->startup_ms * NS_PER_MS, err);
    }

    if (replay->planner.next_tick_ns != PLANNER_NEVER)
        alarm_set(replay, &replay->tick, ALARM_TICK, replay->planner.next_tick_ns);
    return status;
}
