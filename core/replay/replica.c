/* replica.c: one scheduler and its steps, as an engine's loop would take them. */
#include "replay/state.h"

#include <stdlib.h>
#include <sys/param.h>

int replica_boot(struct replica *worker, struct tenon_error *err)
{
    const struct machine *machine = &worker->replay->machine;
    struct sched_settings settings = machine->sched;
    int status = machine_load(machine, &worker->instance, err);

    settings.sink.output = journey_on_output;
    settings.sink.handoff = journey_on_handoff;
    settings.sink.context = worker;
    return status != TENON_OK ? status : sched_new(&settings, &worker->sched, err);
}

void replica_free(struct replica *worker)
{
    struct replay *replay = worker->replay;

    if (worker->sched) {
        const struct sched_stats *stats = sched_stats(worker->sched);

        replay->findings->n_steps += stats->n_steps;
        replay->findings->n_preemptions += stats->n_swapped + stats->n_recomputed;
        replay->findings->n_transferred_tokens += stats->n_received_tokens;
        replay->findings->n_expired_handoffs += stats->n_expired_handoffs;
    }

    heap_remove(&replay->alarms, &worker->alarm);
    backend_unload(&replay->machine.setup.backend, worker->instance);
    sched_free(worker->sched);
    free(worker);
}

bool replica_is_full(const struct replica *worker)
{
    const struct sched_settings *settings = &worker->replay->machine.sched;

    return sched_counts(worker->sched).n_requests >=
           (uint64_t)settings->limits->max_sequences + settings->policy.queue;
}

void replica_stir(struct replica *worker)
{
    if (!worker->batch)
        alarm_set(worker->replay, &worker->alarm, ALARM_STEP_START, worker->replay->now_ns);
}

static void rest(struct replica *worker)
{
    struct sched_counts counts = sched_counts(worker->sched);
    uint64_t wake_ns = sched_wake_ns(worker->sched);

    if (worker->state == WORKER_DRAINING && counts.n_requests + counts.n_holds == 0)
        fleet_remove(worker);
    else if (wake_ns != SCHED_NEVER)
        alarm_set(worker->replay, &worker->alarm, ALARM_STEP_START, wake_ns);
}

/* Leaves the worker with no batch if there is nothing to do. */
static int submit_batch(struct replica *worker, uint64_t *end_ns, struct tenon_error *err)
{
    struct replay *replay = worker->replay;
    const struct machine *machine = &replay->machine;

    if (!(worker->batch = sched_plan(worker->sched, replay->now_ns)))
        return TENON_OK;

    int status = backend_submit(&machine->setup.backend, worker->instance, worker->batch, err);
    if (status != TENON_OK)
        return status;

    uint64_t step_ns = machine->timing->step_ns(worker->instance);

    step_ns = MIN(MAX(step_ns, 1), END_OF_TIME_NS);
    if (replay->planner.next_tick_ns != PLANNER_NEVER)
        ticks_note_pass(worker, step_ns);
    *end_ns = replay->now_ns + step_ns;
    return TENON_OK;
}

static int commit_batch(struct replica *worker, struct tenon_error *err)
{
    struct replay *replay = worker->replay;
    const struct tenon_result *result;
    int status;

    if ((status = backend_wait(&replay->machine.setup.backend, worker->instance, &result, err)) !=
            TENON_OK ||
        (status = backend_check_result(worker->batch, 1, result, err)) != TENON_OK)
        return status;
    if (replay->planner.next_tick_ns != PLANNER_NEVER && !ticks_keep_pass(worker))
        return fail_memory(err);

    sched_commit(worker->sched, result, replay->now_ns);
    worker->batch = NULL;
    return TENON_OK;
}

/* Before this time nothing can reach a worker, or be reached by it. In an aggregated fleet that
 * stays as it is, with arrivals by the clock, that is the next arrival. */
static uint64_t alone_until_ns(const struct replay *replay)
{
    const struct pool *pool = &replay->pools[POOL_DECODE];

    if (replay_is_split(replay) || replay->settings->concurrency > 0 ||
        replay->planner.next_tick_ns != PLANNER_NEVER || pool->counts[WORKER_ACTIVE] < pool->len)
        return 0;
    return replay->next_entry ? replay->arrival.major : END_OF_TIME_NS;
}

/* While it is alone it takes step after step, which keeps the processor's caches and predictions to
 * one scheduler. The next alarm sets the clock back. */
int replica_start_step(struct replica *worker, struct tenon_error *err)
{
    struct replay *replay = worker->replay;
    uint64_t until_ns = alone_until_ns(replay);
    uint64_t end_ns = 0;
    int status;

    while ((status = submit_batch(worker, &end_ns, err)) == TENON_OK && worker->batch &&
           end_ns < until_ns) {
        replay->now_ns = end_ns;
        if ((status = commit_batch(worker, err)) != TENON_OK)
            return status;
    }

    if (worker->batch)
        alarm_set(replay, &worker->alarm, ALARM_STEP_END, end_ns);
    else
        rest(worker);
    return status;
}

int replica_end_step(struct replica *worker, struct tenon_error *err)
{
    int status = commit_batch(worker, err);

    /* Nearly always, and it saves half of all alarms. */
    if (status == TENON_OK && alarm_is_quiet(worker->replay))
        return replica_start_step(worker, err);

    replica_stir(worker);
    return status;
}
