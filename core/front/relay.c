#include "front/relay.h"

#include <stdio.h>
#include <string.h>

void relay_clear(struct relay *relay)
{
    json_decref(relay->sessions);
    buf_free(&relay->library);
    buf_free(&relay->backend);
    buf_free(&relay->device);
    buf_free(&relay->passed_over);
    buf_free(&relay->degraded);
}

const char *relay_plugin_name(const char *library, size_t *len)
{
    const char *slash = strrchr(library, '/');
    const char *name = slash ? slash + 1 : library;
    const char *dot = strrchr(name, '.');

    *len = dot ? (size_t)(dot - name) : strlen(name);
    return name;
}

static void add_item(struct buf *list, const struct notice *notice)
{
    if (list->len > 0)
        buf_append_text(list, "; ");
    if (notice->library)
        buf_printf(list, "%s: ", notice->library);
    buf_append_text(list, notice->message ? notice->message : "");
}

static void remember(struct relay *relay, const struct notice *notice)
{
    bool is_refusal = notice->kind == EVENT_NATIVE_LIBRARY_REJECTED ||
                      notice->kind == EVENT_NATIVE_LIBRARY_UNAVAILABLE;

    if (is_refusal && relay->resolution.id != 0)
        add_item(&relay->passed_over, notice);
    if (notice->kind == EVENT_MODEL_DEGRADED)
        add_item(&relay->degraded, notice);

    if (notice->kind == EVENT_BACKEND_DEVICE_SELECTED && notice->library && notice->device &&
        relay->library.len == 0) {
        size_t len;
        const char *name = relay_plugin_name(notice->library, &len);

        buf_append(&relay->backend, name, len);
        buf_append_text(&relay->library, notice->library);
        buf_append_text(&relay->device, notice->device);
    }
}

static struct operation *operation_of(struct relay *relay, enum event_kind kind)
{
    switch (kind) {
    case EVENT_RUNTIME_RESOLUTION_STARTED:
    case EVENT_RUNTIME_RESOLUTION_COMPLETED:
        return &relay->resolution;
    case EVENT_MODEL_PREPARATION_STARTED:
    case EVENT_MODEL_PREPARATION_PROGRESS:
    case EVENT_MODEL_PREPARATION_COMPLETED:
        return &relay->preparation;
    default:
        return relay->resolution.id != 0 ? &relay->resolution : &relay->loading;
    }
}

/* False for the end of a session that has ended, or that was never heard of. */
static bool track_session(struct relay *relay, const struct notice *notice)
{
    char key[24];

    snprintf(key, sizeof key, "%ju", (uintmax_t)notice->session);
    switch (notice->kind) {
    case EVENT_SESSION_REQUESTED:
        if (!relay->sessions)
            relay->sessions = json_object();
        json_object_set_new(relay->sessions, key, json_integer((json_int_t)notice->session));
        return true;
    case EVENT_SESSION_CLOSED:
    case EVENT_SESSION_FAILED:
    case EVENT_SESSION_ABANDONED:
        return json_object_del(relay->sessions, key) == 0;
    default:
        return true;
    }
}

void relay_tell_sessions(struct relay *relay, enum event_kind kind, const char *reason)
{
    const char *key;
    json_t *number;
    void *next;

    json_object_foreach_safe(relay->sessions, next, key, number)
    {
        uint64_t session = (uint64_t)json_integer_value(number);

        relay_notice(relay, (struct notice){.kind = kind, .session = session, .reason = reason});
    }
}

void relay_notice(struct relay *relay, struct notice notice)
{
    struct operation *operation = operation_of(relay, notice.kind);

    if (notice.session != 0 && !track_session(relay, &notice))
        return;

    notice.model = relay->model;
    remember(relay, &notice);

    switch (notice.kind) {
    case EVENT_MODEL_LOAD_STARTED:
    case EVENT_RUNTIME_RESOLUTION_STARTED:
    case EVENT_MODEL_PREPARATION_STARTED:
        if (operation->id == 0)
            events_begin(relay->events, operation, &notice);
        break;
    case EVENT_NATIVE_MODEL_LOAD_COMPLETED:
    case EVENT_RUNTIME_RESOLUTION_COMPLETED:
    case EVENT_MODEL_PREPARATION_COMPLETED:
        events_end(relay->events, operation, &notice);
        break;
    default:
        events_emit(relay->events, operation, &notice);
    }
}

void relay_fail(struct relay *relay, const struct tenon_error *err)
{
    bool cancelled = err->status == TENON_ECANCELLED;
    struct notice notice = {
        .kind = EVENT_RUNTIME_RESOLUTION_FAILED,
        .model = relay->model,
        .reason = events_reason(err->status),
        .message = err->message,
    };

    events_end(relay->events, &relay->resolution, &notice);
    notice.kind = cancelled ? EVENT_MODEL_PREPARATION_CANCELLED : EVENT_MODEL_PREPARATION_FAILED;
    events_end(relay->events, &relay->preparation, &notice);
    notice.kind = cancelled ? EVENT_MODEL_LOAD_CANCELLED : EVENT_MODEL_LOAD_FAILED;
    events_end(relay->events, &relay->loading, &notice);
}
