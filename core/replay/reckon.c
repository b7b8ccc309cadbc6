#include "replay/reckon.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* How much each figure has grown: of one worker, or of a pool. */
struct growth {
    double of[N_FIGURES];
};

static double ratio(double over, double under)
{
    return under > 0 ? fmax(over, 0) / under : 0;
}

const struct sample *samples_find(const struct samples *samples, const struct sample *sample)
{
    for (size_t i = 0; i < samples->len; i++) {
        if (strcmp(samples->items[i].endpoint, sample->endpoint) == 0)
            return &samples->items[i];
    }
    return NULL;
}

/* Nothing for a worker that was not seen before, and all that it has for one that has restarted. */
static struct growth find_growth(const struct sample *before, const struct sample *after)
{
    struct growth growth = {0};

    if (!before || before->problem[0])
        return growth;

    bool has_restarted = before->figures[FIGURE_STARTED_S] != after->figures[FIGURE_STARTED_S];

    for (size_t i = 0; i < N_COUNTERS; i++)
        has_restarted |= after->figures[i] < before->figures[i];
    for (size_t i = 0; i < N_FIGURES; i++)
        growth.of[i] = after->figures[i] - (has_restarted ? 0 : before->figures[i]);
    return growth;
}

/* Prompts are counted as they are admitted. */
static double mean_input_tokens(const double *grown)
{
    return ratio(grown[FIGURE_PROMPT_TOKENS], grown[FIGURE_ENDED] + grown[FIGURE_RUNNING]);
}

static struct tenon_pass mean_pass(const struct sample *sample, const double *grown,
                                   bool only_decodes, double duration_ms)
{
    const double *now = sample->figures;
    double n_steps = grown[FIGURE_STEPS];
    double n_decodes = fmax(grown[FIGURE_LATER_TOKENS] - grown[FIGURE_ACCEPTED_DRAFTS], 0);
    double n_prefilled = grown[FIGURE_ROWS] - n_decodes - grown[FIGURE_VERIFIED_DRAFTS];
    double n_input =
        mean_input_tokens(grown) > 0 ? mean_input_tokens(grown) : mean_input_tokens(now);
    double context = now[FIGURE_RUNNING] > 0
                         ? now[FIGURE_USED_PAGES] * now[FIGURE_PAGE_TOKENS] / now[FIGURE_RUNNING]
                         : n_input;

    /* Running requests may be waiting for prefill too. Little's law gives their mean number, and
     * one of them is being served. */
    double n_queued =
        fmax(now[FIGURE_WAITING], ratio(1000 * grown[FIGURE_TTFT_S], duration_ms) - 1);

    return (struct tenon_pass){
        .size = TENON_PASS_SIZE,
        .worker = sample->worker,
        .n_passes = n_steps,
        .wall_ms = ratio(1000 * grown[FIGURE_COMPUTING_S], n_steps),
        .prefill_requests = ratio(grown[FIGURE_FIRST_TOKENS], n_steps),
        .prefill_tokens = ratio(n_prefilled, n_steps),
        .decode_requests = ratio(n_decodes, n_steps),
        .decode_kv_tokens = ratio(n_decodes, n_steps) * context,
        .queued_prefill_requests = only_decodes ? 0 : n_queued,
        .queued_prefill_tokens = only_decodes ? 0 : n_queued * n_input,
        .queued_decode_requests = only_decodes ? n_queued : 0,
        .queued_decode_kv_tokens = only_decodes ? n_queued * n_input : 0,
        .kv_use = ratio(now[FIGURE_USED_PAGES], now[FIGURE_PAGES]),
        .kv_pool_tokens = now[FIGURE_PAGES] * now[FIGURE_PAGE_TOKENS],
    };
}

/* Requests come in at `entry`, which is the decode pool unless the fleet is split. */
static struct tenon_traffic find_traffic(const double *entry, const double *decode,
                                         double duration_ms)
{
    double ttft_s = ratio(decode[FIGURE_TTFT_S], decode[FIGURE_FIRST_TOKENS]);
    double n_later = decode[FIGURE_LATER_TOKENS];

    if (entry != decode)
        ttft_s += ratio(entry[FIGURE_TTFT_S], entry[FIGURE_FIRST_TOKENS]);

    return (struct tenon_traffic){
        .size = TENON_TRAFFIC_SIZE,
        .duration_ms = duration_ms,
        .requests = fmax(entry[FIGURE_ENDED] + entry[FIGURE_RUNNING] + entry[FIGURE_WAITING], 0),
        .mean_input_tokens = mean_input_tokens(entry),
        .mean_output_tokens = ratio(decode[FIGURE_OUTPUT_TOKENS], decode[FIGURE_ENDED]),
        .mean_ttft_ms = 1000 * ttft_s,
        .mean_itl_ms = 1000 * ratio(decode[FIGURE_ITL_S], n_later),
        .mean_accepted_tokens = ratio(n_later, n_later - decode[FIGURE_ACCEPTED_DRAFTS]),
        .cache_hit_rate = fmin(ratio(entry[FIGURE_CACHED_TOKENS], entry[FIGURE_PROMPT_TOKENS]), 1),
    };
}

static void count_worker(struct tenon_pool *pool, const double *figures)
{
    pool->n_total++;
    if (figures[FIGURE_READY] > 0)
        pool->n_active++;
    else if (figures[FIGURE_UNLOADING] > 0)
        pool->n_draining++;
}

bool reckoning_init(struct reckoning *reckoning, const struct samples *before,
                    const struct samples *after, double duration_ms, double now_ms)
{
    /* Samples come pool by pool, and so do the passes. */
    bool is_split = after->len > 0 && after->items[0].pool == POOL_PREFILL;
    struct growth totals[N_POOLS] = {0};
    size_t n_passes = 0;

    *reckoning = (struct reckoning){
        .pools = {{.size = TENON_POOL_SIZE}, {.size = TENON_POOL_SIZE}},
        .passes = calloc(after->len + 1, sizeof *reckoning->passes),
        .list = calloc(after->len + 1, sizeof *reckoning->list),
    };
    if (!reckoning->passes || !reckoning->list)
        return false;

    for (const struct sample *sample = after->items; sample < after->items + after->len; sample++) {
        if (sample->problem[0]) {
            reckoning->n_unreachable[sample->pool]++;
            continue;
        }

        struct growth growth = find_growth(samples_find(before, sample), sample);

        count_worker(&reckoning->pools[sample->pool], sample->figures);
        for (size_t i = 0; i < N_FIGURES; i++)
            totals[sample->pool].of[i] += growth.of[i];
        if (growth.of[FIGURE_STEPS] == 0)
            continue;

        struct tenon_pass *pass = &reckoning->passes[n_passes];

        *pass = mean_pass(sample, growth.of, is_split && sample->pool == POOL_DECODE, duration_ms);
        pass->end_ms = now_ms;
        reckoning->list[n_passes++] = pass;
        reckoning->pools[sample->pool].n_passes++;
    }

    reckoning->pools[POOL_PREFILL].passes = reckoning->list;
    reckoning->pools[POOL_DECODE].passes =
        reckoning->list + reckoning->pools[POOL_PREFILL].n_passes;
    reckoning->traffic = find_traffic(totals[is_split ? POOL_PREFILL : POOL_DECODE].of,
                                      totals[POOL_DECODE].of, duration_ms);
    return true;
}

void reckoning_clear(struct reckoning *reckoning)
{
    free(reckoning->passes);
    free(reckoning->list);
    *reckoning = (struct reckoning){0};
}
