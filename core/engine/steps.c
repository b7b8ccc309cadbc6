/* steps.c: taking the scheduler's batches through the backend, and their outputs to the front. */
#include "base/array.h"
#include "base/clock.h"
#include "engine/stages/chain.h"
#include "engine/state.h"
#include "engine/transfer/transfers.h"

#include <event2/event.h>
#include <string.h>
#include <sys/param.h>

#define BEAT_GAP_NS (500 * NS_PER_MS)

void steps_keep_output(void *context, const struct output *output)
{
    struct engine *engine = context;
    const struct tokens *trail = &output->trail;

    if (!array_reserve(engine->outputs, engine->capacity, engine->n_outputs + 1)) {
        engine->output_lost = true;
        return;
    }

    struct output *kept = &engine->outputs[engine->n_outputs++];
    *kept = *output;
    if (output->message) {
        kept->message = arena_copy(&engine->messages, output->message, strlen(output->message));
        engine->output_lost |= !kept->message;
    }
    if (trail->len > 0) {
        kept->trail.ids =
            arena_copy(&engine->messages, trail->ids, trail->len * sizeof *trail->ids);
        engine->output_lost |= !kept->trail.ids;
    }
}

void steps_keep_kv(void *context, const struct kv_event *event)
{
    struct engine *engine = context;

    engine->output_lost = engine->output_lost || !kv_log_add(&engine->kv_log, event);
}

static void report_kv(struct engine *engine)
{
    struct message message = {.type = EFFECT_KV, .kv = engine->kv_log.changes};

    if (message.kv.len > 0 && !engine->output_lost)
        channel_send(engine->channel, &message);
    kv_log_restart(&engine->kv_log);
}

/* The figures go first, so that whoever has seen an output finds it counted. */
static int report(struct engine *engine, struct tenon_error *err)
{
    struct message message = {.type = EFFECT_STEP, .step = {engine->outputs, engine->n_outputs}};

    if (engine->output_lost)
        return fail_memory(err);

    engine->status->n_beats++;
    engine->status->counts = sched_counts(engine->sched);
    engine->status->stats = *sched_stats(engine->sched);

    report_kv(engine);
    if (engine->n_outputs > 0)
        channel_send(engine->channel, &message);
    engine->n_outputs = 0;
    arena_free(&engine->messages);
    return TENON_OK;
}

/* A timer, so that the loop reads commands between any two steps. */
void steps_soon(struct engine *engine)
{
    static const struct timeval at_once;

    evtimer_add(engine->step_due, &at_once);
}

static void sleep_until_needed(struct engine *engine)
{
    uint64_t now_ns = clock_now_ns();
    uint64_t due_ns = MIN(sched_wake_ns(engine->sched), now_ns + BEAT_GAP_NS);
    uint64_t wait_ms = due_ns > now_ns ? (due_ns - now_ns) / NS_PER_MS + 1 : 0;
    struct timeval wait = clock_timeval(wait_ms);
    struct sched_counts counts = sched_counts(engine->sched);

    if (counts.n_requests + counts.n_holds > 0)
        evtimer_add(engine->step_due, &wait);
}

/* This and the next two fail only if the engine cannot go on. */
static int abort_batch(struct engine *engine, struct tenon_error *err)
{
    if (error_wrap(err, "the %s backend failed", engine->setup.backend.library->name) ==
        TENON_EDEVICE)
        return TENON_EDEVICE;

    /* Whatever the backend calls it, the clients made no mistake. */
    log_error("%s", err->message);
    err->status = TENON_EINTERNAL;
    sched_abort(engine->sched, err);
    return TENON_OK;
}

static int end_batch(struct engine *engine, const struct tenon_batch *batch,
                     struct tenon_error *err)
{
    const struct setup *setup = &engine->setup;
    const struct tenon_result *result;

    if (backend_wait(&setup->backend, engine->instance, &result, err) != TENON_OK ||
        backend_check_result(batch, 1 + setup->plugins.n_taps, result, err) != TENON_OK)
        return abort_batch(engine, err);

    sched_commit(engine->sched, result, clock_now_ns());
    return TENON_OK;
}

static int compute(struct engine *engine, const struct tenon_batch *batch, struct tenon_error *err)
{
    const struct backend *backend = &engine->setup.backend;

    if (!engine->in_flight && backend_submit(backend, engine->instance, batch, err) != TENON_OK)
        return abort_batch(engine, err);

    /* One that is refused is planned again in the usual way, and its failure counts then. */
    engine->in_flight = sched_plan_ahead(engine->sched, clock_now_ns());
    if (engine->in_flight &&
        backend_submit(backend, engine->instance, engine->in_flight, err) != TENON_OK) {
        sched_drop_ahead(engine->sched);
        engine->in_flight = NULL;
    }
    return end_batch(engine, batch, err);
}

/* With a stage lost, the batch is planned again when it is back, unless it has been gone too long.
 */
static int compute_in_stages(struct engine *engine, const struct tenon_batch *batch,
                             struct tenon_error *err)
{
    const float *logits;
    int status = chain_compute(engine->chain, batch, &logits, err);

    if (status == TENON_OK)
        sched_commit(engine->sched, &(struct tenon_result){.outputs = &logits}, clock_now_ns());
    else if (status != TENON_EUNAVAILABLE)
        return abort_batch(engine, err);
    else if (chain_is_mending(engine->chain))
        sched_lose_pages(engine->sched);
    else
        sched_abort(engine->sched, err);
    return TENON_OK;
}

void steps_run(int fd, short what, void *context)
{
    struct engine *engine = context;
    struct tenon_error err = ERROR_INIT;
    const struct tenon_batch *batch = engine->in_flight;

    (void)fd;
    (void)what;

    /* What the commands gave, such as an acceptance, does not wait for a whole step. */
    int status = engine->n_outputs > 0 ? report(engine, &err) : TENON_OK;

    if (engine->chain && chain_is_mending(engine->chain))
        sched_mind_deadlines(engine->sched, clock_now_ns());
    else if (status == TENON_OK && !batch)
        batch = sched_plan(engine->sched, clock_now_ns());
    if (status == TENON_OK && batch)
        status = (engine->chain ? compute_in_stages : compute)(engine, batch, &err);

    if (status != TENON_OK || report(engine, &err) != TENON_OK)
        engine_give_up(engine, &err);
    else if (batch)
        steps_soon(engine);
    else
        sleep_until_needed(engine);

    /* Last, since it may ask for a step at once. */
    if (engine->transfers)
        transfers_advance(engine->transfers);
}

void steps_settle(struct engine *engine)
{
    const struct tenon_batch *batch = engine->in_flight;
    struct tenon_error err = ERROR_INIT;

    engine->in_flight = NULL;
    if (batch && end_batch(engine, batch, &err) != TENON_OK)
        engine_give_up(engine, &err);

    /* While the front still has the names that go with the adapters' slots. */
    report_kv(engine);
}
