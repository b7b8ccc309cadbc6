/* load.c: one worker more or fewer at a time, by what is queued and by the KV pools. */
#include "common.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

struct tenon_planning {
    double interval_ms;
    double queued_tokens;
    double kv_use;
    double margin;
};

/* Means over the time since the last tick, each as a share of its bound. */
struct pressure {
    double queue;
    double kv;
};

static int32_t open_planner(const struct tenon_host *host, const struct tenon_fleet *fleet,
                            struct tenon_planning **out, struct tenon_error *err)
{
    struct tenon_planning read;
    const struct number_setting settings[] = {
        {"interval_ms", &read.interval_ms, 10000, 1, MAX_MS},
        {"queued_tokens", &read.queued_tokens, 16384, 1, 1e12},
        {"kv_use", &read.kv_use, 0.8, 0.001, 1},
        {"margin", &read.margin, 0.5, 0, 1},
    };
    int32_t status = settings_read(host, settings, COUNT(settings), err);

    (void)fleet;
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

static int compare_passes(const void *left, const void *right)
{
    const struct tenon_pass *a = *(const struct tenon_pass *const *)left;
    const struct tenon_pass *b = *(const struct tenon_pass *const *)right;

    if (a->worker != b->worker)
        return a->worker < b->worker ? -1 : 1;
    return (a->end_ms > b->end_ms) - (a->end_ms < b->end_ms);
}

/* The highest pressure on any worker, and that on the whole pool. False when memory runs out. */
static bool weigh(const struct tenon_planning *self, const struct tenon_tick *tick,
                  const struct tenon_pool *pool, double *highest, double *whole)
{
    const struct tenon_pass **passes = calloc(pool->n_passes + 1, sizeof *passes);
    struct pressure worker = {0};
    struct pressure all = {0};

    if (!passes)
        return false;

    for (size_t i = 0; i < pool->n_passes; i++)
        passes[i] = pool->passes[i];
    qsort(passes, pool->n_passes, sizeof *passes, compare_passes);

    *highest = 0;
    for (size_t i = 0; i < pool->n_passes; i++) {
        const struct tenon_pass *pass = passes[i];
        double share = pass_share(pass, tick);
        double queued = pass->queued_prefill_tokens + pass->queued_decode_kv_tokens;

        worker.queue += share * queued / self->queued_tokens;
        worker.kv += share * pass->kv_use / self->kv_use;

        if (i + 1 == pool->n_passes || passes[i + 1]->worker != pass->worker) {
            *highest = MAX(*highest, MAX(worker.queue, worker.kv));
            all.queue += worker.queue;
            all.kv += worker.kv;
            worker = (struct pressure){0};
        }
    }

    *whole = MAX(all.queue, all.kv);
    free(passes);
    return true;
}

static bool decide(const struct tenon_planning *self, const struct tenon_tick *tick,
                   const struct tenon_pool *pool, uint32_t flag, uint32_t *target,
                   uint32_t *decided)
{
    uint32_t n_staying = pool_staying(pool);
    double highest;
    double whole;

    if (!weigh(self, tick, pool, &highest, &whole))
        return false;

    if (highest > 1)
        *target = n_staying + 1;
    else if (n_staying > 1 && whole <= self->margin * MIN(pool->n_active, n_staying - 1))
        *target = n_staying - 1;
    else
        return true;

    *decided |= flag;
    return true;
}

static int32_t on_tick(struct tenon_planning *self, const struct tenon_tick *tick,
                       struct tenon_decision *decision, struct tenon_error *err)
{
    if (!decide(self, tick, tick->prefill, TENON_DECIDED_PREFILL, &decision->prefill_workers,
                &decision->decided) ||
        !decide(self, tick, tick->decode, TENON_DECIDED_DECODE, &decision->decode_workers,
                &decision->decided))
        return fail_memory(err);

    decision->decided |= TENON_DECIDED_NEXT_TICK;
    decision->next_tick_ms = tick->now_ms + self->interval_ms;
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

    return offer_to(host, "load", TENON_KIND_PLANNER, &table, NULL, err);
}
