/* replay.c: the virtual clock, which jumps from one alarm to the next. */
#include "base/clock.h"
#include "replay/state.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

enum { KIND_SHIFT = 56 };

void alarm_set(struct replay *replay, struct heap_node *alarm, enum alarm_kind kind,
               uint64_t due_ns)
{
    heap_remove(&replay->alarms, alarm);
    alarm->major = MAX(due_ns, replay->now_ns);
    alarm->minor = (uint64_t)kind << KIND_SHIFT | replay->n_alarms_set++;
    heap_push(&replay->alarms, alarm);
}

bool alarm_make_room(struct replay *replay)
{
    size_t n_others = 3; /* the new one's, the next arrival and the next tick */

    return heap_reserve(&replay->alarms, replay->pools[POOL_PREFILL].len +
                                             replay->pools[POOL_DECODE].len + replay->n_slots +
                                             n_others);
}

bool alarm_is_quiet(const struct replay *replay)
{
    return replay->alarms.len == 0 || replay->alarms.nodes[0]->major > replay->now_ns;
}

static double due_ns(const struct replay *replay, double at_ms)
{
    return round(at_ms * (double)NS_PER_MS / replay->settings->speedup);
}

/* With a fixed concurrency, the end of a journey sets the alarm again. */
static int admit_arrivals(struct replay *replay, struct tenon_error *err)
{
    uint32_t concurrency = replay->settings->concurrency;
    int status = TENON_OK;

    while (status == TENON_OK && replay->next_entry) {
        struct trace_entry *entry = replay->next_entry;

        if (concurrency > 0 && replay->n_arrived - replay->n_ended >= concurrency)
            break;
        if (concurrency == 0 && (uint64_t)due_ns(replay, entry->at_ms) > replay->now_ns) {
            alarm_set(replay, &replay->arrival, ALARM_ARRIVAL,
                      (uint64_t)due_ns(replay, entry->at_ms));
            break;
        }

        replay->next_entry = NULL;
        if ((status = journey_begin(replay, entry, err)) == TENON_OK)
            status = trace_next(replay->trace, &replay->next_entry, err);
    }

    replay->options->on_progress(replay->options->context, replay->n_ended,
                                 trace_n_requests(replay->trace));
    return status;
}

static int ring_next(struct replay *replay, struct tenon_error *err)
{
    ASSERT(replay->alarms.len > 0);

    struct heap_node *alarm = replay->alarms.nodes[0];

    heap_remove(&replay->alarms, alarm);
    if (alarm->major >= END_OF_TIME_NS)
        return fail(err, TENON_ELIMIT, "the run would take more than a century of simulated time");
    replay->now_ns = alarm->major;

    switch (alarm->minor >> KIND_SHIFT) {
    case ALARM_STEP_END:
        return replica_end_step(alarm->item, err);
    case ALARM_WORKER_READY:
        return fleet_activate(alarm->item, err);
    case ALARM_JOURNEY:
        return journey_go_on(replay, alarm->item, err);
    case ALARM_ARRIVAL:
        return admit_arrivals(replay, err);
    case ALARM_STEP_START:
        return replica_start_step(alarm->item, err);
    default:
        return ticks_run(replay, err);
    }
}

static void describe_machine(const struct machine *machine, struct findings *findings)
{
    const struct setup *setup = &machine->setup;

    snprintf(findings->profile, sizeof findings->profile, "%s", setup->backend.info->description);
    findings->is_illustrative = machine->facts->is_illustrative;
    findings->page_tokens = machine->sched.page_tokens;
    findings->context = setup->limits.max_context;
    findings->kv_tokens = (uint64_t)setup->n_pages[0] * findings->page_tokens;
}

static int begin(struct replay *replay, struct tenon_error *err)
{
    const struct config *config = replay->options->config;
    const struct fleet_config *settings = replay->settings;
    int status;

    if ((status = machine_open(&replay->machine, config, err)) != TENON_OK ||
        (status = planner_open(config, replay_is_split(replay), &replay->planner, err)) !=
            TENON_OK ||
        (status = trace_open(replay->options->trace_path, &replay->trace, err)) != TENON_OK ||
        (status = trace_next(replay->trace, &replay->next_entry, err)) != TENON_OK ||
        (status = fleet_resize(replay, POOL_PREFILL, settings->prefill_workers, 0, err)) !=
            TENON_OK ||
        (status = fleet_resize(replay, POOL_DECODE, settings->workers, 0, err)) != TENON_OK)
        return status;

    if (settings->concurrency == 0 &&
        due_ns(replay, trace_span_ms(replay->trace)) >= (double)END_OF_TIME_NS)
        return fail(err, TENON_ELIMIT,
                    "the trace spans more than a century: are its timestamps in milliseconds?");

    describe_machine(&replay->machine, replay->findings);
    alarm_set(replay, &replay->arrival, ALARM_ARRIVAL, 0);
    if (replay->planner.next_tick_ns != PLANNER_NEVER)
        alarm_set(replay, &replay->tick, ALARM_TICK, replay->planner.next_tick_ns);
    return TENON_OK;
}

/* Removing the workers also settles their bills. */
static void clear(struct replay *replay)
{
    for (struct pool *pool = replay->pools; pool < replay->pools + N_POOLS; pool++) {
        while (pool->len > 0)
            fleet_remove(pool->workers[pool->len - 1]);
        free(pool->workers);
        free(pool->passes);
    }

    for (size_t i = 0; i < replay->n_slots; i++)
        journey_free(replay, replay->journeys[i]);
    free(replay->journeys);
    tokens_free(&replay->free_slots);

    heap_clear(&replay->alarms);
    free(replay->next_entry);
    trace_free(replay->trace);
    planner_clear(&replay->planner);
    machine_clear(&replay->machine);
}

int replay_run(const struct replay_options *options, struct findings **out, struct tenon_error *err)
{
    uint64_t start_ns = clock_now_ns();
    struct replay replay = {
        .options = options,
        .settings = &options->config->fleet,
        .findings = calloc(1, sizeof *replay.findings),
    };

    if (!replay.findings)
        return fail_memory(err);

    int status = begin(&replay, err);
    uint64_t n_requests = status == TENON_OK ? trace_n_requests(replay.trace) : 0;

    while (status == TENON_OK && replay.n_ended < n_requests)
        status = ring_next(&replay, err);

    replay.now_ns = replay.findings->duration_ns;
    clear(&replay);

    if (status != TENON_OK) {
        free(replay.findings);
        return status;
    }

    options->on_progress(options->context, n_requests, n_requests);
    replay.findings->wall_ns = clock_now_ns() - start_ns;
    *out = replay.findings;
    return TENON_OK;
}
