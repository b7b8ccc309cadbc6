#include "base/array.h"
#include "base/clock.h"
#include "front/record.h"

#include <stdlib.h>
#include <sys/param.h>

enum { CRASHES_TO_SUSPECT = 2, CRASHES_ALONE_TO_FAIL = 2 };

/* An engine shows its holds in its status, and sends no word when one ends. */
#define HOLD_LOOK_GAP_NS (50 * NS_PER_MS)

/* The pointer to that attempt's generation, or the NULL at the end of its bucket. */
static struct generation **find_link(struct roster *roster, uint64_t attempt)
{
    struct generation **link = &roster->buckets[attempt % COUNT(roster->buckets)];

    while (*link && (*link)->record.attempt != attempt)
        link = &(*link)->next_in_bucket;
    return link;
}

static void tell_engine(const struct generation *generation, enum message_type type)
{
    struct message command = {
        .type = type,
        .attempt = generation->record.attempt,
        .handoff = generation->record.handoff,
    };

    if (generation->is_sent)
        stint_send(generation->roster->stint, &command);
}

static void watch_engine(struct roster *roster)
{
    stint_watch(roster->stint, roster->n_sent > 0 || roster->probe_attempt != 0 ||
                                   adapters_await_engine(roster->adapters));
}

static void end_attempt(struct generation *generation)
{
    struct roster *roster = generation->roster;

    if (!generation->is_sent)
        return;

    *find_link(roster, generation->record.attempt) = generation->next_in_bucket;
    generation->next_in_bucket = NULL;
    generation->is_sent = false;
    generation_end_attempt(generation);
    roster->n_sent--;
    watch_engine(roster);
}

/* TENON_EBUSY if it has to wait for its adapter. */
static int make_submit(const struct generation *generation, struct submit *submit,
                       struct tenon_error *err)
{
    uint32_t context = generation->roster->stint->context;

    *submit = generation->record;
    if (submit->tokens.len + (submit->params.max_tokens > 0) > context)
        return fail(err, TENON_EUNAVAILABLE,
                    "the model's context has been shortened to %u tokens, and the request has %zu",
                    context, submit->tokens.len);

    submit->params.max_tokens = MIN(submit->params.max_tokens, context - submit->n_prompt);
    return adapter_binding_apply(generation->adapter, &submit->params, err);
}

static int send_attempt(struct generation *generation, struct tenon_error *err)
{
    struct roster *roster = generation->roster;
    struct message command = {.type = COMMAND_SUBMIT};

    int status = make_submit(generation, &command.submit, err);
    if (status != TENON_OK)
        return status;

    /* The first attempt has its arrival's number. */
    if (generation->record.resumed)
        generation->record.attempt = command.submit.attempt = ++*roster->host.last_attempt;
    generation->record.resumed = true;
    generation->may_hold = generation->record.role == HANDOFF_SOURCE;
    generation->record.role = HANDOFF_NONE; /* a later attempt computes its prompt for itself */

    /* Strategies read its fields as soon as it arrives. */
    generation->is_at_work = generation->record.params.fields.len > 0;
    generation->is_sent = true;
    *find_link(roster, generation->record.attempt) = generation;
    roster->n_sent++;

    stint_send(roster->stint, &command);
    if (generation->is_paused)
        tell_engine(generation, COMMAND_PAUSE);
    watch_engine(roster);
    return TENON_OK;
}

static void send_probe(struct roster *roster)
{
    uint32_t token = 0;
    struct message command = {
        .type = COMMAND_SUBMIT,
        .submit.params = {.sampling.top_p = 1, .priority = PRIORITY_NORMAL, .max_tokens = 1},
        .submit.tokens = {.ids = &token, .len = 1},
        .submit.n_prompt = 1,
    };

    command.submit.attempt = roster->probe_attempt = ++*roster->host.last_attempt;
    stint_send(roster->stint, &command);
    watch_engine(roster);
}

/* The one to run alone. One that cannot run now must not hold up the rest. */
static struct generation *find_suspect(struct roster *roster)
{
    struct generation *found = NULL;
    struct generation *generation;

    roster->is_isolating = false;
    TAILQ_FOREACH (generation, &roster->generations, link) {
        struct tenon_error ignored = ERROR_INIT;
        struct submit submit;

        if (generation->n_crashes < CRASHES_TO_SUSPECT)
            continue;

        roster->is_isolating = true;
        if (!found && !generation->is_paused &&
            make_submit(generation, &submit, &ignored) == TENON_OK)
            found = generation;
    }
    return found;
}

/* Sends it, or takes it back, or ends it. An engine minds the deadlines of those that it has. */
static void place(struct generation *generation, bool may_run, uint64_t *wake_ns)
{
    uint64_t deadline_ns = generation->record.params.deadline_ns;
    struct tenon_error err = ERROR_INIT;
    int status = TENON_EBUSY;

    if (!may_run) {
        tell_engine(generation, COMMAND_CANCEL);
        end_attempt(generation);
    }
    if (generation->is_sent)
        return;

    if (deadline_ns != 0 && clock_now_ns() >= deadline_ns)
        status = fail(&err, ERROR_DEADLINE,
                      "its time ran out while the request was waiting for an engine");
    else if (may_run)
        status = send_attempt(generation, &err);

    if (status == TENON_EBUSY && deadline_ns != 0)
        *wake_ns = MIN(*wake_ns, deadline_ns);
    else if (status != TENON_EBUSY && status != TENON_OK)
        generation_fail(generation, &err);
}

static void dispatch(evutil_socket_t fd, short what, void *context)
{
    struct roster *roster = context;
    bool can_run = roster->stint && !roster->needs_probe;
    struct generation *suspect = can_run ? find_suspect(roster) : NULL;
    uint64_t alone = suspect ? suspect->record.arrival : 0;
    uint64_t wake_ns = NEVER_NS;

    (void)fd;
    (void)what;
    if (roster->stint && roster->needs_probe && roster->probe_attempt == 0)
        send_probe(roster);

    /* The others leave the engine before the suspect enters it. */
    for (int pass = 0; pass < 2; pass++) {
        roster->cursor = TAILQ_FIRST(&roster->generations);
        while (roster->cursor) {
            struct generation *generation = roster->cursor;
            bool may_run = can_run && (alone == 0 || generation->record.arrival == alone);

            roster->cursor = TAILQ_NEXT(generation, link);
            if (may_run == (pass == 1))
                place(generation, may_run, &wake_ns);
        }
    }

    host_poke_at(roster->dispatch_due, wake_ns);
}

void roster_add(struct roster *roster, struct generation *generation)
{
    struct tenon_error ignored = ERROR_INIT;
    bool is_clear = roster->stint && !roster->is_isolating && !roster->needs_probe;

    generation->roster = roster;
    generation->record.attempt = generation->record.arrival = ++*roster->host.last_attempt;
    TAILQ_INSERT_TAIL(&roster->generations, generation, link);
    roster->len++;

    if (!is_clear || send_attempt(generation, &ignored) != TENON_OK)
        host_poke(roster->dispatch_due);
}

void roster_remove(struct generation *generation, bool is_over)
{
    struct roster *roster = generation->roster;

    if (!is_over)
        tell_engine(generation, COMMAND_CANCEL);
    end_attempt(generation);

    if (roster->cursor == generation)
        roster->cursor = TAILQ_NEXT(generation, link);
    TAILQ_REMOVE(&roster->generations, generation, link);

    if (--roster->len == 0)
        host_poke(roster->host.shared->changed);
    if (roster->is_isolating)
        host_poke(roster->dispatch_due);
}

void roster_set_paused(struct generation *generation, bool paused)
{
    generation->is_paused = paused;
    tell_engine(generation, paused ? COMMAND_PAUSE : COMMAND_RESUME);
    if (generation->roster->is_isolating)
        host_poke(generation->roster->dispatch_due);
}

static void deliver(struct roster *roster, const struct output *output)
{
    struct generation *generation = *find_link(roster, output->attempt);

    if (output->attempt == roster->probe_attempt) {
        roster->probe_attempt = 0;
        roster->needs_probe = false;
        roster->passed_probe = true;
        watch_engine(roster);
        host_poke(roster->dispatch_due);
    }
    if (!generation)
        return; /* it was cancelled while this was on its way */

    if (output->kind == OUTPUT_TOKEN || output->kind == OUTPUT_END) {
        if (generation->n_crashes >= CRASHES_TO_SUSPECT)
            host_poke(roster->dispatch_due);
        generation->n_crashes = generation->n_crashes_alone = 0;
        roster->made_progress = true;
    }
    generation_take_output(generation, output);
}

static void on_effect(void *context, const struct message *effect)
{
    struct roster *roster = context;

    if (effect->type == EFFECT_STEP) {
        for (size_t i = 0; i < effect->step.n_outputs; i++)
            deliver(roster, &effect->step.outputs[i]);
    } else if (effect->type == EFFECT_KV) {
        kv_publisher_tell(roster->publisher, &effect->kv, roster->adapters);
    } else if (effect->type == EFFECT_ADAPTER_LOADED) {
        adapters_on_effect(roster->adapters, effect);
        stint_watch(roster->stint, false); /* it has spoken, so any silence begins anew */
        watch_engine(roster);
    } else if (effect->type == EFFECT_NOTICE) {
        struct generation *generation = *find_link(roster, effect->notice.session);

        if (generation && effect->notice.kind != EVENT_SESSION_REQUESTED)
            generation->is_at_work = true;
        relay_notice(&roster->stint->relay, effect->notice);
    }
}

void roster_attach(struct roster *roster, struct stint *stint)
{
    ASSERT(!roster->stint);

    roster->stint = stint;
    roster->made_progress = roster->passed_probe = false;
    stint->on_effect = on_effect;
    stint->effect_context = roster;
    kv_publisher_tell_cleared(roster->publisher);

    adapters_engine_started(roster->adapters,
                            stint->takes_adapters ? stint->edition->model->adapter_slots : 0);
    host_poke(roster->dispatch_due);
}

void roster_tell(struct roster *roster, enum event_kind kind, const char *reason)
{
    if (roster->stint)
        relay_tell_sessions(&roster->stint->relay, kind, reason);
}

bool roster_is_busy(const struct roster *roster)
{
    return roster->len > 0 || roster->n_leases > 0;
}

static bool has_holds(const struct roster *roster)
{
    const struct generation *generation;
    struct engine_status status;

    TAILQ_FOREACH (generation, &roster->generations, link) {
        if (generation->is_sent && generation->may_hold)
            return true;
    }

    stint_read_status(roster->stint, &status);
    return status.counts.n_holds > 0;
}

bool roster_awaits_peers(const struct roster *roster)
{
    if (!roster->stint || roster->is_cut_off || !has_holds(roster))
        return false;

    (void)host_is_due(roster->host.shared, clock_now_ns() + HOLD_LOOK_GAP_NS);
    return true;
}

bool roster_has_proven_engine(const struct roster *roster)
{
    return roster->made_progress || roster->passed_probe ||
           (roster->n_sent == 0 && roster->probe_attempt == 0);
}

void roster_detach(struct roster *roster, enum event_kind kind, const char *reason)
{
    struct generation *generation;

    if (!roster->stint)
        return;

    roster_tell(roster, kind, reason);
    roster->probe_attempt = 0;
    TAILQ_FOREACH (generation, &roster->generations, link)
        end_attempt(generation);

    kv_publisher_tell_cleared(roster->publisher);
    adapters_engine_stopped(roster->adapters);
    watch_engine(roster);
    roster->stint->on_effect = NULL;
    roster->stint = NULL;
    host_poke(roster->dispatch_due);
}

bool roster_accuse(struct roster *roster, const struct tenon_error *crash)
{
    struct generation *guilty = NULL;
    struct generation *generation;

    TAILQ_FOREACH (generation, &roster->generations, link) {
        if (!generation->is_sent ||
            (roster->made_progress && (generation->is_paused || !generation->is_at_work)))
            continue;

        /* Only a suspect that was tried on a proven engine can be found guilty. */
        if (generation->n_crashes++ >= CRASHES_TO_SUSPECT && roster->n_sent == 1 &&
            ++generation->n_crashes_alone >= CRASHES_ALONE_TO_FAIL)
            guilty = generation;
        else if (generation->n_crashes >= CRASHES_TO_SUSPECT)
            roster->is_isolating = roster->needs_probe = true;
    }

    if (guilty) {
        struct tenon_error err = ERROR_INIT;

        error_set(&err, TENON_EINTERNAL, "this request crashed the engine twice when run alone: %s",
                  crash->message);
        relay_notice(&roster->stint->relay, (struct notice){.kind = EVENT_SESSION_FAILED,
                                                            .session = guilty->record.attempt,
                                                            .reason = "crashed_engine"});
        generation_fail(guilty, &err);
    }
    return guilty != NULL;
}

void roster_open(struct roster *roster, struct offer *offer)
{
    offer_ref(offer);
    offer_unref(roster->offer);
    roster->offer = offer;
    roster->content_id = content_id(offer->edition->content);
}

void roster_close(struct roster *roster, const struct tenon_error *err)
{
    offer_unref(roster->offer);
    roster->offer = NULL;
    roster->closure = *err;
    roster->closure.status = TENON_EUNAVAILABLE;

    roster_detach(roster, EVENT_SESSION_FAILED, events_reason(TENON_EUNAVAILABLE));
    adapters_fail_commands(roster->adapters, &roster->closure);
    while (roster->len > 0)
        generation_fail(TAILQ_FIRST(&roster->generations), &roster->closure);
    roster->is_isolating = roster->needs_probe = false;
}

static void send_for_adapters(void *context, const struct message *command)
{
    struct roster *roster = context;

    stint_send(roster->stint, command);
    watch_engine(roster);
}

static void on_adapters_change(void *context)
{
    host_poke(((struct roster *)context)->dispatch_due);
}

int roster_new(const struct roster_host *host, const struct config *config, struct roster **out,
               struct tenon_error *err)
{
    struct roster *roster = calloc(1, sizeof *roster);
    struct adapters_host adapters = {host->shared->base, send_for_adapters, on_adapters_change,
                                     roster};

    if (!roster)
        return fail_memory(err);

    TAILQ_INIT(&roster->generations);
    roster->host = *host;
    roster->closure = (struct tenon_error)ERROR_INIT;
    error_set(&roster->closure, TENON_EUNAVAILABLE, "the model is not loaded");
    roster->dispatch_due = evtimer_new(host->shared->base, dispatch, roster);

    int status = roster->dispatch_due ? adapters_new(&adapters, config, served_config(host->served),
                                                     &roster->adapters, err)
                                      : fail_memory(err);
    if (status == TENON_OK)
        *out = roster;
    else
        roster_free(roster);
    return status;
}

void roster_free(struct roster *roster)
{
    ASSERT(roster->len == 0 && !roster->stint);

    if (roster->adapters)
        adapters_free(roster->adapters);
    if (roster->dispatch_due)
        event_free(roster->dispatch_due);
    offer_unref(roster->offer);
    free(roster);
}
