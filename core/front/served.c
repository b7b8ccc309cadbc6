#include "front/served.h"

#include "front/fetch.h"
#include "front/report.h"
#include "front/roster.h"

#include <stdlib.h>
#include <string.h>

enum { STOP_GRACE_MS = 10000 };

struct served {
    struct served_host host;
    const struct model_config *config;
    enum served_state state;
    struct tenon_error error; /* set as soon as the engine says why it will exit */

    struct fetch *fetch;
    struct assets *assets;
    struct child *child;
    struct roster roster;

    struct operation loading;
    struct operation resolution;
};

static struct notice about(const struct served *served, enum event_kind kind)
{
    return (struct notice){.kind = kind, .model = served->config->name};
}

static void emit(struct served *served, enum event_kind kind)
{
    struct notice notice = about(served, kind);

    events_emit(served->host.events, NULL, &notice);
}

/* Gives whatever is still under way its terminal event. */
static void end_operations(struct served *served, enum event_kind load_kind)
{
    struct notice notice = about(served, EVENT_RUNTIME_RESOLUTION_FAILED);

    notice.reason = events_reason(served->error.status);
    notice.message = served->error.message;
    events_end(served->host.events, &served->resolution, &notice);

    notice.kind = load_kind;
    events_end(served->host.events, &served->loading, &notice);
}

static void end_generations(struct served *served)
{
    struct tenon_error err = served->error;

    served->state = SERVED_FAILED;
    served->roster.child = NULL;
    err.status = TENON_EUNAVAILABLE;
    roster_fail_all(&served->roster, &err);
}

static void become_failed(struct served *served)
{
    struct notice notice = about(served, EVENT_MODEL_UNAVAILABLE);

    notice.reason = events_reason(served->error.status);
    notice.message = served->error.message;
    if (served->state == SERVED_READY)
        events_emit(served->host.events, NULL, &notice);

    end_operations(served, EVENT_MODEL_LOAD_FAILED);
    end_generations(served);
    served->host.on_state(served->host.context, served);
}

static void become_ready(struct served *served, uint32_t context)
{
    struct notice notice = about(served, EVENT_NATIVE_MODEL_LOAD_COMPLETED);

    served->assets->text.context = context;
    served->roster.assets = served->assets;
    served->roster.child = served->child;
    served->state = SERVED_READY;

    events_end(served->host.events, &served->loading, &notice);
    emit(served, EVENT_MODEL_AVAILABLE);
    served->host.on_state(served->host.context, served);
}

static void keep_fields(struct assets *assets, const struct text_list *fields)
{
    struct text_list *kept = &assets->text.strategy_fields;

    kept->items = arena_alloc(&assets->arena, fields->len + 1, sizeof *kept->items);
    for (size_t i = 0; kept->items && i < fields->len; i++) {
        kept->items[kept->len] =
            arena_copy(&assets->arena, fields->items[i], strlen(fields->items[i]));
        kept->len += kept->items[kept->len] != NULL;
    }
}

static void relay_notice(struct served *served, struct notice *notice)
{
    struct operation *operation = served->resolution.id ? &served->resolution : &served->loading;

    notice->model = served->config->name;
    if (notice->kind == EVENT_RUNTIME_RESOLUTION_COMPLETED)
        events_end(served->host.events, &served->resolution, notice);
    else
        events_emit(served->host.events, operation, notice);
}

static void on_effect(void *context, struct message *effect)
{
    struct served *served = context;

    switch (effect->type) {
    case EFFECT_NOTICE:
        relay_notice(served, &effect->notice);
        break;
    case EFFECT_READY:
        keep_fields(served->assets, &effect->ready.fields);
        become_ready(served, effect->ready.context);
        break;
    case EFFECT_FAILED:
        error_set(&served->error, effect->failed.status, "%s", effect->failed.message);
        child_expect_end(served->child);
        break;
    case EFFECT_STEP:
        for (size_t i = 0; i < effect->step.n_outputs; i++)
            roster_deliver(&served->roster, &effect->step.outputs[i]);
        break;
    default:
        break;
    }
}

static void report_crash(struct served *served, const struct child_end *end)
{
    struct notice notice = about(served, EVENT_RUNTIME_CRASHED);
    struct tenon_error crash = ERROR_INIT;

    error_set(&crash, TENON_EINTERNAL, "the engine %s", end->description);
    notice.library = end->called.library[0] ? end->called.library : NULL;
    notice.reason = end->reason;
    notice.message = crash.message;
    events_emit(served->host.events, NULL, &notice);

    if (served->error.status == TENON_OK)
        served->error = crash;
}

static void on_engine_end(void *context, const struct child_end *end)
{
    struct served *served = context;

    served->child = NULL;
    if (served->error.status == TENON_OK)
        report_crash(served, end);
    else
        emit(served, EVENT_RUNTIME_STOPPED);
    become_failed(served);
}

static void on_fetched(void *context, struct assets *assets, const struct tenon_error *err)
{
    struct served *served = context;
    struct child_handler handler = {on_effect, on_engine_end, served};

    if (err)
        served->error = *err;
    if (err ||
        child_start(served->host.base, &handler, &served->child, &served->error) != TENON_OK) {
        become_failed(served);
        return;
    }

    struct notice notice = about(served, EVENT_RUNTIME_RESOLUTION_STARTED);
    notice.message = served->config->backend;
    events_begin(served->host.events, &served->resolution, &notice);

    served->assets = assets;
    child_send(served->child, &(struct message){.type = COMMAND_LOAD,
                                                .load = {assets->settings, assets->vocabulary}});
}

int served_new(const struct served_host *host, const struct model_config *config,
               struct served **out, struct tenon_error *err)
{
    struct served *served = calloc(1, sizeof *served);

    if (!served)
        return fail_memory(err);

    served->host = *host;
    served->config = config;
    served->roster.served = served;
    served->roster.observer = host->observer;
    served->error = (struct tenon_error)ERROR_INIT;

    struct notice notice = about(served, EVENT_MODEL_LOAD_STARTED);
    events_begin(host->events, &served->loading, &notice);

    int status = fetch_start(host, config, on_fetched, served, &served->fetch, err);
    if (status != TENON_OK) {
        served->error = *err;
        end_operations(served, EVENT_MODEL_LOAD_FAILED);
        free(served);
        return status;
    }

    *out = served;
    return TENON_OK;
}

void served_drain(struct served *served, uint64_t deadline_ns)
{
    struct message drain = {.type = COMMAND_DRAIN, .drain_deadline_ns = deadline_ns};

    if (served->state == SERVED_READY)
        child_send(served->child, &drain);
}

/* One that is loading reads no commands, and has nothing to lose. */
static void stop_engine(struct served *served, bool loaded)
{
    struct child_end end;

    emit(served, EVENT_RUNTIME_STOPPING);
    child_stop(served->child, loaded ? STOP_GRACE_MS : 0, &end);

    if (loaded && !end.clean)
        report_crash(served, &end);
    else
        emit(served, EVENT_RUNTIME_STOPPED);
}

void served_free(struct served *served)
{
    if (!served)
        return;

    bool loaded = served->state == SERVED_READY;
    error_set(&served->error, TENON_ECANCELLED, "the model is being unloaded");
    end_generations(served);

    if (served->child)
        stop_engine(served, loaded);
    fetch_free(served->fetch);
    end_operations(served, EVENT_MODEL_LOAD_CANCELLED);
    free(served);
}

const char *served_name(const struct served *served)
{
    return served->config->name;
}

const struct model_config *served_config(const struct served *served)
{
    return served->config;
}

const char *served_state_name(enum served_state state)
{
    static const char *const names[] = {
        [SERVED_LOADING] = "loading",
        [SERVED_READY] = "ready",
        [SERVED_FAILED] = "failed",
    };

    return names[state];
}

void served_report(const struct served *served, struct served_report *report)
{
    *report =
        (struct served_report){"", "", "", "", "", .n_requests = (uint32_t)served->roster.len};
    if (!served->roster.child)
        return;

    report->pid = child_pid(served->child);
    report->context = served->assets->text.context;
    child_read_status(served->child, &report->engine);
}

enum served_state served_state(const struct served *served)
{
    return served->state;
}

const struct served_text *served_text(const struct served *served)
{
    return served->roster.assets ? &served->roster.assets->text : NULL;
}

const struct tenon_error *served_error(const struct served *served)
{
    return &served->error;
}

struct roster *served_roster(struct served *served)
{
    return &served->roster;
}

size_t served_capacity(const struct served *served)
{
    return (size_t)served->config->max_running + served->config->queue;
}

size_t served_room(const struct served *served)
{
    return served_capacity(served) - served->roster.len;
}
