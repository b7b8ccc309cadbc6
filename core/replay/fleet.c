/* fleet.c: how workers come and go, and what they are billed. */
#include "base/array.h"
#include "replay/state.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* Before any of its counts changes. */
static void bill(struct replay *replay, enum pool_kind kind)
{
    struct timeline *timeline = &replay->findings->timeline;
    struct pool *pool = &replay->pools[kind];

    timeline_add_span(timeline, SUM_ACTIVE_PREFILL_NS + kind, pool->billed_until_ns, replay->now_ns,
                      pool->counts[WORKER_ACTIVE]);
    timeline_add_span(timeline, SUM_BILLED_PREFILL_NS + kind, pool->billed_until_ns, replay->now_ns,
                      (double)pool->len);
    pool->billed_until_ns = replay->now_ns;
}

static void change_state(struct replica *worker, enum worker_state state)
{
    struct pool *pool = &worker->replay->pools[worker->pool];

    bill(worker->replay, worker->pool);
    pool->counts[worker->state]--;
    pool->counts[state]++;
    worker->state = state;
}

int fleet_activate(struct replica *worker, struct tenon_error *err)
{
    change_state(worker, WORKER_ACTIVE);
    return replica_boot(worker, err);
}

void fleet_remove(struct replica *worker)
{
    struct pool *pool = &worker->replay->pools[worker->pool];
    size_t i = 0;

    bill(worker->replay, worker->pool);
    while (pool->workers[i] != worker)
        i++;

    pool->len--;
    pool->counts[worker->state]--;
    memmove(pool->workers + i, pool->workers + i + 1, (pool->len - i) * sizeof *pool->workers);
    replica_free(worker);
}

static int add_worker(struct replay *replay, enum pool_kind kind, uint64_t startup_ns,
                      struct tenon_error *err)
{
    struct pool *pool = &replay->pools[kind];
    uint32_t *peak = &replay->findings->peak_workers[kind];

    if (!alarm_make_room(replay) || !array_reserve(pool->workers, pool->capacity, pool->len + 1))
        return fail_memory(err);

    struct replica *worker = calloc(1, sizeof *worker);
    if (!worker)
        return fail_memory(err);

    *worker = (struct replica){
        .replay = replay,
        .alarm.item = worker,
        .id = replay->n_workers_made++,
        .pool = kind,
        .state = WORKER_STARTING,
    };

    bill(replay, kind);
    pool->workers[pool->len++] = worker;
    pool->counts[WORKER_STARTING]++;
    *peak = MAX(*peak, (uint32_t)pool->len);

    alarm_set(replay, &worker->alarm, ALARM_WORKER_READY, replay->now_ns + startup_ns);
    return TENON_OK;
}

/* The newest of those that are starting, or else the one that has least to finish. */
static struct replica *choose_leaver(const struct pool *pool)
{
    struct replica *leaver = NULL;

    for (size_t i = pool->len; i-- > 0;) {
        struct replica *worker = pool->workers[i];

        if (worker->state == WORKER_STARTING)
            return worker;
        if (worker->state == WORKER_ACTIVE &&
            (!leaver ||
             sched_counts(worker->sched).n_requests < sched_counts(leaver->sched).n_requests))
            leaver = worker;
    }
    return leaver;
}

static uint32_t n_staying(const struct pool *pool)
{
    return pool->counts[WORKER_STARTING] + pool->counts[WORKER_ACTIVE];
}

int fleet_resize(struct replay *replay, enum pool_kind kind, uint32_t n_wanted, uint64_t startup_ns,
                 struct tenon_error *err)
{
    struct pool *pool = &replay->pools[kind];
    struct replica *leaver;
    int status = TENON_OK;

    while (status == TENON_OK && n_staying(pool) < n_wanted)
        status = add_worker(replay, kind, startup_ns, err);

    /* One that drains gets no new requests, and finishes all that it has, queued or not. */
    while (n_staying(pool) > n_wanted && (leaver = choose_leaver(pool))) {
        if (leaver->state == WORKER_STARTING) {
            fleet_remove(leaver);
        } else {
            change_state(leaver, WORKER_DRAINING);
            replica_stir(leaver);
        }
    }
    return status;
}
