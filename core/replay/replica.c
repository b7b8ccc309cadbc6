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

int replica_start_step(struct replica *worker, struct tenon_error *err)
{
    struct replay *replay = worker->replay;
    const struct machine *machine = &replay->machine;

    worker->batch = sched_plan(worker->sched, replay->now_ns);
    if (!worker->batch) {
        rest(worker);
        return TENON_OK;
    }

    int status = backend_submit(&machine->setup.backend, worker->instance, worker->batch, err);
    if (status != TENON_OK)
        return status;

    uint64_t step_ns = machine->timing->step_ns(worker->instance);

    step_ns = MIN(MAX(step_ns, 1), UINT64_MAX / 2);
    if (replay->planner.next_tick_ns != PLANNER_NEVER)
        ticks_note_pass(worker, step_ns);
    alarm_set(replay, &worker->alarm, ALARM_STEP_END, replay->now_ns + step_ns);
    return TENON_OK;
}

int replica_end_step(struct replica *worker, struct tenon_error *err)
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

    /* Nearly always, and it saves half of all alarms. */
    if (alarm_is_quiet(replay))
        return replica_start_step(worker, err);

    replica_stir(worker);
    return TENON_OK;
}
