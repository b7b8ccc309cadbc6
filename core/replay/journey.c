/* journey.c: one request, from its line of the trace to its last token.
 *
 * In a split fleet it goes as it does behind a router: to a prefill worker for one token, which is
 * dropped, and then whole to a decode worker, which pulls the pages that it lacks. A sink may not
 * give commands, so each next leg begins from an alarm.
 */
#include "base/array.h"
#include "base/clock.h"
#include "replay/state.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum { SLOT_BITS = 24, MAX_SLOTS = 1 << SLOT_BITS };

static struct journey **slot_of(const struct replay *replay, uint64_t attempt)
{
    return &replay->journeys[attempt % MAX_SLOTS];
}

static struct digest handoff_id(const struct journey *journey)
{
    return (struct digest){.low = journey->attempt >> SLOT_BITS};
}

static int add_slot(struct replay *replay, struct tenon_error *err)
{
    struct tokens *free_slots = &replay->free_slots;

    if (replay->n_slots == MAX_SLOTS)
        return fail(err, TENON_ELIMIT, "more than %d requests are under way at once", MAX_SLOTS);
    if (!alarm_make_room(replay) ||
        !array_reserve(replay->journeys, replay->slots_capacity, replay->n_slots + 1) ||
        !array_reserve(free_slots->ids, free_slots->capacity, replay->n_slots + 1))
        return fail_memory(err);

    replay->journeys[replay->n_slots] = NULL;
    free_slots->ids[free_slots->len++] = (uint32_t)replay->n_slots++;
    return TENON_OK;
}

void journey_free(struct replay *replay, struct journey *journey)
{
    if (!journey)
        return;

    heap_remove(&replay->alarms, &journey->alarm);
    *slot_of(replay, journey->attempt) = NULL;
    replay->free_slots.ids[replay->free_slots.len++] = journey->attempt % MAX_SLOTS;
    free(journey->entry);
    free(journey);
}

static void end(struct replay *replay, struct journey *journey)
{
    replay->n_ended++;
    replay->findings->duration_ns = MAX(replay->findings->duration_ns, replay->now_ns);
    if (replay->settings->concurrency > 0)
        alarm_set(replay, &replay->arrival, ALARM_ARRIVAL, replay->now_ns);

    journey->leg = LEG_ENDED;
    if (journey->source)
        alarm_set(replay, &journey->alarm, ALARM_JOURNEY, replay->now_ns);
    else
        journey_free(replay, journey);
}

static void reject(struct replay *replay, struct journey *journey)
{
    replay_sums(replay)[SUM_REJECTIONS]++;
    end(replay, journey);
}

/* A block opens with its name, which is enough to tell its pages from any other block's. One that
 * the trace does not name is the request's own. */
static bool write_prompt(const struct replay *replay, const struct journey *journey,
                         struct tokens *prompt)
{
    const struct trace_entry *entry = journey->entry;
    size_t block_tokens = replay->settings->block_tokens;
    uint64_t own = digest_chain(handoff_id(journey), "", 0).low;

    prompt->ids = calloc(entry->n_input, sizeof *prompt->ids);
    if (!prompt->ids)
        return false;
    prompt->len = prompt->capacity = entry->n_input;

    for (size_t start = 0, block = 0; start < prompt->len; start += block_tokens, block++) {
        uint64_t name = block < entry->n_blocks ? entry->blocks[block] : own;

        for (size_t i = 0; i < sizeof name && start + i < prompt->len; i++)
            prompt->ids[start + i] = (name >> CHAR_BIT * i) % MACHINE_VOCAB;
    }
    return true;
}

/* If the worker refuses it, the journey may be gone afterwards. */
static int send(struct replay *replay, struct journey *journey, enum handoff_role role,
                struct tenon_error *err)
{
    bool is_source = role == HANDOFF_SOURCE;
    struct submit submit = {
        .attempt = journey->attempt,
        .arrival = journey->attempt >> SLOT_BITS,
        .params = {.sampling.top_p = 1,
                   .priority = PRIORITY_NORMAL,
                   .max_tokens =
                       is_source ? MIN(journey->entry->n_output, 1) : journey->entry->n_output},
        .n_prompt = journey->entry->n_input,
        .role = role,
        .handoff = handoff_id(journey),
    };

    if (!write_prompt(replay, journey, &submit.tokens))
        return fail_memory(err);

    struct replica *worker = route_choose(replay, is_source ? POOL_PREFILL : POOL_DECODE, &submit);

    if (!is_source)
        journey->destination = worker;
    journey->leg = is_source ? LEG_PREFILL : role == HANDOFF_NONE ? LEG_DECODE : LEG_RESERVE;

    bool has_room = !replica_is_full(worker);

    /* Or a lack of memory here would be reported as a finding. */
    if (sched_take(worker->sched, &submit) == RESULT_REFUSED && has_room)
        return fail_memory(err);
    replica_stir(worker);
    return TENON_OK;
}

int journey_begin(struct replay *replay, struct trace_entry *entry, struct tenon_error *err)
{
    int status = replay->free_slots.len > 0 ? TENON_OK : add_slot(replay, err);
    struct journey *journey = status == TENON_OK ? calloc(1, sizeof *journey) : NULL;

    if (!journey) {
        free(entry);
        return status != TENON_OK ? status : fail_memory(err);
    }

    *journey = (struct journey){
        .alarm.item = journey,
        .attempt =
            ++replay->n_arrived << SLOT_BITS | replay->free_slots.ids[--replay->free_slots.len],
        .entry = entry,
        .arrival_ns = replay->now_ns,
    };
    *slot_of(replay, journey->attempt) = journey;

    replay_sums(replay)[SUM_ARRIVALS]++;
    replay_sums(replay)[SUM_INPUT_TOKENS] += entry->n_input;

    if (entry->n_input == 0 ||
        (uint64_t)entry->n_input + entry->n_output > replay->machine.setup.limits.max_context) {
        replay->findings->n_too_long++;
        reject(replay, journey);
        return TENON_OK;
    }
    return send(replay, journey, replay_is_split(replay) ? HANDOFF_SOURCE : HANDOFF_NONE, err);
}

static void release_source(struct journey *journey)
{
    if (journey->source) {
        sched_release_source(journey->source->sched, handoff_id(journey));
        replica_stir(journey->source);
        journey->source = NULL;
    }
}

int journey_go_on(struct replay *replay, struct journey *journey, struct tenon_error *err)
{
    if (journey->leg == LEG_PREFILL)
        return send(replay, journey, HANDOFF_DESTINATION, err);

    if (journey->leg == LEG_ENDED) {
        release_source(journey);
        journey_free(replay, journey);
        return TENON_OK;
    }

    /* If the hold has expired, the destination computes the pages itself. */
    sched_activate_destination(journey->destination->sched, handoff_id(journey),
                               journey->source ? UINT32_MAX : 0);
    replica_stir(journey->destination);
    release_source(journey);
    journey->leg = LEG_DECODE;
    return TENON_OK;
}

/* A worker takes in one transfer at a time. */
static void start_transfer(struct replica *worker, struct journey *journey,
                           const struct handoff_event *event)
{
    struct replay *replay = worker->replay;
    uint64_t done_ns = replay->now_ns;

    if (journey->source && event->n_tokens > 0) {
        double seconds = (double)event->n_tokens * (double)event->timing.bytes_per_token /
                         (double)event->timing.bytes_per_s;
        double end_ns = (double)MAX(worker->link_free_ns, replay->now_ns) + seconds * NS_PER_S;

        done_ns = worker->link_free_ns = (uint64_t)MIN(end_ns, 0x1p63);
    }

    journey->leg = LEG_TRANSFER;
    alarm_set(replay, &journey->alarm, ALARM_JOURNEY, done_ns);
}

void journey_on_handoff(void *context, const struct handoff_event *event)
{
    struct replica *worker = context;
    struct journey *journey = *slot_of(worker->replay, event->attempt);

    if (event->kind == HANDOFF_DESTINATION_RESERVED)
        start_transfer(worker, journey, event);
    else if (worker->pool == POOL_PREFILL)
        journey->source = event->kind == HANDOFF_SOURCE_HELD ? worker : NULL;
}

static void time_token(struct replay *replay, struct journey *journey)
{
    bool is_first = journey->n_tokens++ == 0;
    uint64_t waited_ns = replay->now_ns - (is_first ? journey->arrival_ns : journey->last_token_ns);
    double *sums = replay_sums(replay);

    spread_add(&replay->findings->latencies[is_first ? LATENCY_TTFT : LATENCY_ITL], waited_ns);
    sums[is_first ? SUM_FIRST_TOKENS : SUM_LATER_TOKENS]++;
    sums[is_first ? SUM_TTFT_NS : SUM_ITL_NS] += (double)waited_ns;

    if (is_first)
        journey->first_token_ns = replay->now_ns;
    journey->last_token_ns = replay->now_ns;
}

static bool is_within_targets(const struct fleet_config *settings, const struct journey *journey)
{
    return journey->first_token_ns - journey->arrival_ns <= settings->ttft_target_ms * NS_PER_MS &&
           (double)(journey->last_token_ns - journey->first_token_ns) <=
               (double)(settings->itl_target_ms * NS_PER_MS) * (journey->n_tokens - 1);
}

static void complete(struct replay *replay, struct journey *journey)
{
    double *sums = replay_sums(replay);

    spread_add(&replay->findings->latencies[LATENCY_E2E], replay->now_ns - journey->arrival_ns);
    sums[SUM_COMPLETIONS]++;
    sums[SUM_WITHIN_TARGETS] += is_within_targets(replay->settings, journey);
    sums[SUM_COMPLETED_INPUT_TOKENS] += journey->entry->n_input;
    sums[SUM_COMPLETED_OUTPUT_TOKENS] += journey->entry->n_output;
    end(replay, journey);
}

void journey_on_output(void *context, const struct output *output)
{
    struct replica *worker = context;
    struct replay *replay = worker->replay;
    struct journey *journey = *slot_of(replay, output->attempt);

    if (output->finish == FINISH_ERROR) {
        reject(replay, journey);
        return;
    }

    /* A destination counts the pages that it was sent as cached, so its count is not the one. */
    if (output->position == 0 && (worker->pool == POOL_PREFILL || !replay_is_split(replay))) {
        replay_sums(replay)[SUM_PREFILLED_TOKENS] += journey->entry->n_input;
        replay_sums(replay)[SUM_CACHED_TOKENS] += output->n_cached;
    }

    if (worker->pool == POOL_PREFILL) {
        alarm_set(replay, &journey->alarm, ALARM_JOURNEY, replay->now_ns);
        return;
    }

    time_token(replay, journey);
    if (output->finish != FINISH_NONE)
        complete(replay, journey);
}
