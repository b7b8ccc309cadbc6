#include "replay/live.h"

#include "base/clock.h"
#include "base/worker.h"
#include "front/admin/exposition.h"
#include "front/host.h"
#include "replay/reckon.h"

#include <curl/curl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum { RETRY_MS = 1000 };

static const char *const pool_names[N_POOLS] = {"prefill", "decode"};

struct live {
    struct job scrape; /* first, so that the job leads back here */
    struct event_base *base;
    const struct config *config;
    struct tenon_error *failure;
    struct planner planner;
    struct worker *thread;
    struct event *due;
    bool is_ending;

    struct samples fresh; /* the thread's, while it scrapes */
    bool has_fresh;
    struct samples latest;
    struct samples ticked; /* as of the last tick */
    uint64_t start_ns;
    uint64_t ticked_ns;
    uint32_t n_workers_seen;

    struct reckoning reckoning;
    uint32_t targets[N_POOLS]; /* 0 until every pool has answered */
    uint64_t n_ticks;
};

static enum pool_kind first_pool(const struct live *live)
{
    return live->planner.fleet.is_split ? POOL_PREFILL : POOL_DECODE;
}

static void scrape(struct job *job)
{
    struct live *live = (struct live *)job;

    live->has_fresh = scrape_fleet(live->config, &live->fresh);
}

/* Numbers the workers, and logs those whose state has changed. */
static void take_fresh(struct live *live)
{
    struct samples fresh = live->fresh;

    for (struct sample *sample = fresh.items; sample < fresh.items + fresh.len; sample++) {
        const struct sample *before = samples_find(&live->latest, sample);

        sample->worker = before ? before->worker : live->n_workers_seen++;
        if (before && strcmp(before->problem, sample->problem) == 0)
            continue;

        if (sample->problem[0])
            log_warning("the worker at %s is left out: %s", sample->endpoint, sample->problem);
        else
            log_info("the worker at %s answers", sample->endpoint);
    }

    live->fresh = live->latest;
    live->latest = fresh;
}

static bool keep_as_ticked(struct live *live, uint64_t now_ns)
{
    struct samples *ticked = &live->ticked;

    free(ticked->items);
    ticked->len = ticked->capacity = 0;
    if (!(ticked->items = calloc(live->latest.len + 1, sizeof *ticked->items)))
        return false;

    for (; ticked->len < live->latest.len; ticked->len++)
        ticked->items[ticked->len] = live->latest.items[ticked->len];
    live->ticked_ns = now_ns;
    return true;
}

static void set_target(struct live *live, enum pool_kind pool, uint32_t target)
{
    if (target > 0 && target != live->targets[pool]) {
        log_info("the target of the %s pool is %u", pool_names[pool], target);
        live->targets[pool] = target;
    }
}

/* The first targets are what there is. */
static int decide(struct live *live, uint64_t now_ns)
{
    const struct tenon_fleet *fleet = &live->planner.fleet;
    const struct tenon_pool *pools = live->reckoning.pools;
    uint32_t targets[N_POOLS] = {0};
    int status = TENON_OK;

    if (live->targets[POOL_DECODE] == 0) {
        for (enum pool_kind pool = first_pool(live); pool < N_POOLS; pool++)
            targets[pool] =
                MIN(MAX(pools[pool].n_total - pools[pool].n_draining, fleet->min_workers),
                    fleet->max_workers);
    } else {
        live->n_ticks++;
        status = planner_tick(&live->planner, now_ns, pools, &live->reckoning.traffic, targets,
                              live->failure);
    }

    for (enum pool_kind pool = first_pool(live); status == TENON_OK && pool < N_POOLS; pool++)
        set_target(live, pool, targets[pool]);
    if (status == TENON_OK && !keep_as_ticked(live, now_ns))
        return fail_memory(live->failure);
    return status;
}

static int take_scrape(struct live *live)
{
    uint64_t now_ns = clock_now_ns() - live->start_ns;

    if (!live->has_fresh)
        return fail_memory(live->failure);

    take_fresh(live);
    reckoning_clear(&live->reckoning);
    if (!reckoning_init(&live->reckoning, &live->ticked, &live->latest,
                        (double)(now_ns - live->ticked_ns) / NS_PER_MS, (double)now_ns / NS_PER_MS))
        return fail_memory(live->failure);

    /* A pool that does not answer would look idle, and be shrunk. */
    if (live->reckoning.pools[first_pool(live)].n_total == 0 ||
        live->reckoning.pools[POOL_DECODE].n_total == 0) {
        host_poke_in(live->due, RETRY_MS);
        return TENON_OK;
    }

    int status = decide(live, now_ns);

    if (status == TENON_OK && live->planner.next_tick_ns != PLANNER_NEVER)
        host_poke_at(live->due, live->start_ns + live->planner.next_tick_ns);
    return status;
}

static void on_scraped(struct job *job)
{
    struct live *live = (struct live *)job;

    if (!live->is_ending && take_scrape(live) != TENON_OK)
        event_base_loopbreak(live->base);
}

static void on_due(int fd, short what, void *context)
{
    struct live *live = context;

    (void)fd;
    (void)what;
    worker_run(live->thread, &live->scrape);
}

int live_new(struct event_base *base, const struct config *config, struct tenon_error *failure,
             struct live **out)
{
    struct live *live = calloc(1, sizeof *live);

    if (!live)
        return fail_memory(failure);

    *live = (struct live){
        .scrape = {.work = scrape, .done = on_scraped},
        .base = base,
        .config = config,
        .failure = failure,
        .due = evtimer_new(base, on_due, live),
        .start_ns = clock_now_ns(),
    };

    int status =
        live->due && curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK
            ? planner_open(config, config->fleet.prefill_addresses.len > 0, &live->planner, failure)
            : fail_memory(failure);

    if (status != TENON_OK || (status = worker_new(base, 1, &live->thread, failure)) != TENON_OK) {
        live_free(live);
        return status;
    }

    host_poke_in(live->due, 0);
    *out = live;
    return TENON_OK;
}

void live_free(struct live *live)
{
    if (!live)
        return;

    live->is_ending = true;
    worker_free(live->thread);
    if (live->due)
        event_free(live->due);

    planner_clear(&live->planner);
    reckoning_clear(&live->reckoning);
    free(live->fresh.items);
    free(live->latest.items);
    free(live->ticked.items);
    free(live);
}

void live_write_metrics(const struct live *live, struct buf *out)
{
    struct exposition family = {.out = out};

    exposition_begin(&family, "tenon_plan_target_workers", "gauge",
                     "How many workers the planner wants.");
    for (enum pool_kind kind = first_pool(live); kind < N_POOLS; kind++) {
        if (live->targets[kind] > 0)
            exposition_count(&family, "", LABELS("pool", pool_names[kind]), live->targets[kind]);
    }

    exposition_begin(&family, "tenon_plan_workers", "gauge", "The workers, as last seen.");
    for (enum pool_kind kind = first_pool(live); kind < N_POOLS; kind++) {
        const struct tenon_pool *pool = &live->reckoning.pools[kind];
        const char *name = pool_names[kind];

        exposition_count(&family, "", LABELS("pool", name, "state", "active"), pool->n_active);
        exposition_count(&family, "", LABELS("pool", name, "state", "starting"),
                         pool->n_total - pool->n_active - pool->n_draining);
        exposition_count(&family, "", LABELS("pool", name, "state", "draining"), pool->n_draining);
        exposition_count(&family, "", LABELS("pool", name, "state", "unreachable"),
                         live->reckoning.n_unreachable[kind]);
    }

    exposition_begin(&family, "tenon_plan_ticks_total", "counter", "Calls of the planner.");
    exposition_count(&family, "", NULL, live->n_ticks);
}
