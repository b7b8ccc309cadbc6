/* state.h: a replay's own records, for the files of this folder alone. */
#ifndef REPLAY_STATE_H
#define REPLAY_STATE_H

#include "replay/machine.h"
#include "replay/replay.h"
#include "replay/trace.h"

#define END_OF_TIME_NS (UINT64_C(1) << 62) /* 146 years */

/* Alarms that are due at one time ring in this order, and within a kind as they were set. */
enum alarm_kind {
    ALARM_STEP_END,
    ALARM_WORKER_READY,
    ALARM_JOURNEY,
    ALARM_ARRIVAL,
    ALARM_STEP_START, /* so a batch has all that came at its time */
    ALARM_TICK,
};

enum worker_state { WORKER_STARTING, WORKER_ACTIVE, WORKER_DRAINING, N_WORKER_STATES };

/* One simulated worker. */
struct replica {
    struct replay *replay;
    struct heap_node alarm;
    uint32_t id;
    enum pool_kind pool;
    enum worker_state state;

    /* Both are NULL while it is starting. */
    struct sched *sched;
    struct tenon_instance *instance;

    const struct tenon_batch *batch; /* in flight, or NULL */
    struct tenon_pass pass;          /* of that batch, if a tick will want it */
    uint64_t link_free_ns;           /* when the pages that are on their way to it have all come */
};

struct pool {
    struct replica **workers; /* the oldest first */
    size_t len;
    size_t capacity;
    uint32_t counts[N_WORKER_STATES];
    uint64_t billed_until_ns;
    size_t next_turn;

    /* Since the last tick. */
    struct tenon_pass *passes;
    size_t n_passes;
    size_t passes_capacity;
};

enum leg {
    LEG_PREFILL,  /* only in a split fleet, as are the next two */
    LEG_RESERVE,  /* it waits for pages in a decode worker */
    LEG_TRANSFER, /* and then for their bytes */
    LEG_DECODE,
    LEG_ENDED, /* but its source still has to be told */
};

/* One request's way through the fleet. */
struct journey {
    struct heap_node alarm;
    uint64_t attempt; /* its number among arrivals, above its slot */
    struct trace_entry *entry;
    enum leg leg;
    struct replica *source; /* while that has its pages, or will have */
    struct replica *destination;

    uint64_t arrival_ns;
    uint64_t first_token_ns;
    uint64_t last_token_ns;
    uint32_t n_tokens;
};

struct replay {
    const struct replay_options *options;
    const struct fleet_config *settings;
    struct machine machine;
    struct planner planner;
    struct findings *findings;

    uint64_t now_ns;
    struct heap alarms; /* it has room for every worker's and every journey's */
    uint64_t n_alarms_set;

    struct trace *trace;
    struct trace_entry *next_entry; /* or NULL after the last */
    struct heap_node arrival;
    uint64_t n_arrived;
    uint64_t n_ended;

    struct journey **journeys; /* by slot; NULL in those that are free */
    size_t n_slots;
    size_t slots_capacity;
    struct tokens free_slots; /* it has room for all */

    struct pool pools[N_POOLS];
    uint32_t n_workers_made;

    struct heap_node tick;
    uint64_t last_tick_ns;
    struct sums at_last_tick;
};

/* replay.c */

void alarm_set(struct replay *replay, struct heap_node *alarm, enum alarm_kind kind,
               uint64_t due_ns);

/* Before a worker or a journey is made. */
bool alarm_make_room(struct replay *replay);

/* Whether no alarm is due now. */
bool alarm_is_quiet(const struct replay *replay);

/* replica.c */

int replica_boot(struct replica *worker, struct tenon_error *err);
void replica_free(struct replica *worker);

/* Its queue would refuse a request. */
bool replica_is_full(const struct replica *worker);

/* After a command: it will look for work, unless it is busy. */
void replica_stir(struct replica *worker);

/* Each frees a worker that has drained. */
int replica_start_step(struct replica *worker, struct tenon_error *err);
int replica_end_step(struct replica *worker, struct tenon_error *err);

/* fleet.c */

/* Starts or stops workers until n_wanted are active or starting. */
int fleet_resize(struct replay *replay, enum pool_kind kind, uint32_t n_wanted, uint64_t startup_ns,
                 struct tenon_error *err);
int fleet_activate(struct replica *worker, struct tenon_error *err);
void fleet_remove(struct replica *worker);

/* route.c */

struct replica *route_choose(struct replay *replay, enum pool_kind kind,
                             const struct submit *submit);

/* journey.c */

/* Takes the entry. */
int journey_begin(struct replay *replay, struct trace_entry *entry, struct tenon_error *err);
int journey_go_on(struct replay *replay, struct journey *journey, struct tenon_error *err);
void journey_free(struct replay *replay, struct journey *journey);

/* A scheduler's sink, whose context is the worker. */
void journey_on_output(void *context, const struct output *output);
void journey_on_handoff(void *context, const struct handoff_event *event);

/* ticks.c */

void ticks_note_pass(struct replica *worker, uint64_t step_ns);
bool ticks_keep_pass(const struct replica *worker);
int ticks_run(struct replay *replay, struct tenon_error *err);

static inline bool replay_is_split(const struct replay *replay)
{
    return replay->settings->prefill_workers > 0;
}

static inline double *replay_sums(struct replay *replay)
{
    return timeline_at(&replay->findings->timeline, replay->now_ns);
}

#endif
