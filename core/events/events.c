#include "events/events.h"

#include "base/array.h"
#include "base/clock.h"
#include "base/digest.h"
#include "base/log.h"
#include "events/history.h"

#include <string.h>

#define PROGRESS_GAP_NS (100 * NS_PER_MS)

static const struct {
    const char *name;
    const char *family;
    enum tenon_log_level severity;
} kinds[] = {
#define AS_ROW(constant, name, family, severity) {#name, #family, TENON_LOG_##severity},
    EVENT_KINDS(AS_ROW)
#undef AS_ROW
};

const char *events_kind_name(enum event_kind kind)
{
    return kinds[kind].name;
}

const char *events_family_name(enum event_kind kind)
{
    return kinds[kind].family;
}

int events_remember(struct events *events, struct tenon_error *err)
{
    events->history = history_new();
    events->progress = json_object();
    return events->history && events->progress ? TENON_OK : fail_memory(err);
}

void events_forget(struct events *events)
{
    ASSERT(LIST_EMPTY(&events->subscriptions));
    history_free(events->history);
    json_decref(events->progress);
    events->history = NULL;
    events->progress = NULL;
}

const char *events_reason(int status)
{
    static const char *const reasons[] = {
        [TENON_EINVAL] = "invalid",
        [TENON_ENOMEM] = "out_of_memory",
        [TENON_EIO] = "io_error",
        [TENON_ENOTFOUND] = "not_found",
        [TENON_EUNSUPPORTED] = "unsupported",
        [TENON_EUNAVAILABLE] = "unavailable",
        [TENON_ELIMIT] = "over_limit",
        [TENON_EBUSY] = "busy",
        [TENON_ECANCELLED] = "cancelled",
        [TENON_EDEVICE] = "device_lost",
    };

    if (status == ERROR_BAD_SETTING)
        return "bad_setting";
    if (status == ERROR_DEADLINE)
        return "timeout";
    return status > TENON_OK && (size_t)status < COUNT(reasons) ? reasons[status]
                                                                : "internal_error";
}

static void set_text(json_t *record, const char *key, const char *text)
{
    if (text)
        json_object_set_new(record, key, jsonx_text(text));
}

static json_t *to_record(uint64_t sequence, const struct operation *operation, bool terminal,
                         const struct notice *notice)
{
    json_t *record = json_pack("{sI so ss ss ss}", "sequence", (json_int_t)sequence, "time",
                               log_time_json(clock_unix_ms()), "family", kinds[notice->kind].family,
                               "kind", kinds[notice->kind].name, "severity",
                               log_level_name(kinds[notice->kind].severity));

    if (operation && operation->id != 0)
        json_object_set_new(record, "operation", json_integer((json_int_t)operation->id));
    set_text(record, "model", notice->model);
    set_text(record, "library", notice->library);
    set_text(record, "device", notice->device);
    set_text(record, "stage", notice->stage);
    if (notice->session != 0)
        json_object_set_new(record, "session", json_integer((json_int_t)notice->session));
    if (notice->n_tokens != 0)
        json_object_set_new(record, "token_count", json_integer(notice->n_tokens));
    set_text(record, "reason", notice->reason);
    set_text(record, "message", notice->message);

    if (notice->progress_unit)
        json_object_set_new(record, "progress",
                            json_pack("{sI sI ss}", "current", (json_int_t)notice->progress_current,
                                      "total", (json_int_t)notice->progress_total, "unit",
                                      notice->progress_unit));
    if (terminal) {
        uint64_t duration_ms = (clock_now_ns() - operation->start_ns) / NS_PER_MS;

        json_object_set_new(record, "duration_ms", json_integer((json_int_t)duration_ms));
    }
    return record;
}

static json_int_t get_number(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

static void append_member(struct buf *line, const char *before, const json_t *object,
                          const char *key, const char *after)
{
    const char *text = jsonx_get_text(object, key);

    if (text)
        buf_printf(line, "%s%s%s", before, text, after);
}

void events_describe(struct buf *line, const json_t *record)
{
    const json_t *progress = json_object_get(record, "progress");

    append_member(line, "[", record, "model", "] ");
    append_member(line, "", record, "kind", "");

    if (get_number(record, "session") != 0) {
        buf_printf(line, " %lld", get_number(record, "session"));
        append_member(line, ": ", record, "reason", "");
    }
    if (get_number(record, "token_count") != 0)
        buf_printf(line, ": %lld tokens", get_number(record, "token_count"));

    append_member(line, ": ", record, "library", "");
    append_member(line, ": ", record, "device", "");
    append_member(line, ": layers ", record, "stage", "");
    append_member(line, ": ", record, "message", "");

    if (progress) {
        buf_printf(line, ": %lld of %lld", get_number(progress, "current"),
                   get_number(progress, "total"));
        append_member(line, " ", progress, "unit", "");
    }
}

static uint64_t progress_subject(const struct notice *notice)
{
    struct digest subject = digest_chain_text((struct digest){0}, kinds[notice->kind].name);

    return digest_chain_text(subject, notice->model ? notice->model : "").low;
}

static bool is_too_soon(struct events *events, const struct notice *notice)
{
    uint64_t subject = progress_subject(notice);
    uint64_t now_ns = clock_now_ns();
    struct progress_pace *oldest = events->paces;

    for (size_t i = 0; i < COUNT(events->paces); i++) {
        struct progress_pace *pace = &events->paces[i];

        if (pace->subject == subject && now_ns - pace->emitted_ns < PROGRESS_GAP_NS)
            return true;
        if (pace->emitted_ns < oldest->emitted_ns)
            oldest = pace;
    }

    *oldest = (struct progress_pace){subject, now_ns};
    return false;
}

static void remember(struct events *events, const struct notice *notice, json_t *record)
{
    struct history_entry entry = {.sequence = events->last_sequence, .kind = notice->kind};
    enum lane lane = LANE_LIFECYCLE;
    const struct subscription *subscription;
    struct buf json = {0};

    if (notice->progress_unit) {
        lane = LANE_PROGRESS;
        entry.subject = progress_subject(notice);
    } else if (strcmp(kinds[notice->kind].family, "session") == 0) {
        lane = LANE_SESSIONS;
    }

    jsonx_append(&json, record);
    entry.json = buf_release(&json);
    history_take(events->history, lane, entry);

    if (notice->model && lane == LANE_PROGRESS)
        json_object_set(events->progress, notice->model, record);
    else if (notice->model && json_object_get(record, "duration_ms"))
        json_object_del(events->progress, notice->model);

    LIST_FOREACH (subscription, &events->subscriptions, link)
        subscription->on_event(subscription->context);
}

static void write_to_log(enum tenon_log_level severity, const json_t *record)
{
    struct buf line = {0};

    events_describe(&line, record);
    log_write_record(severity, buf_text(&line), record);
    buf_free(&line);
}

static void emit(struct events *events, const struct operation *operation, bool terminal,
                 const struct notice *notice)
{
    enum tenon_log_level severity = kinds[notice->kind].severity;
    bool is_logged =
        log_enabled(severity) && !(severity == TENON_LOG_ERROR && events->unlogged_errors);

    events->last_sequence++;
    events->counts[notice->kind]++;
    if (events->listener.emit)
        events->listener.emit(events->listener.context, notice);
    if (!is_logged && !events->history)
        return;

    json_t *record = to_record(events->last_sequence, operation, terminal, notice);

    if (is_logged)
        write_to_log(severity, record);
    if (events->history)
        remember(events, notice, record);
    json_decref(record);
}

void events_emit(struct events *events, const struct operation *operation,
                 const struct notice *notice)
{
    if (!notice->progress_unit || !is_too_soon(events, notice))
        emit(events, operation, false, notice);
}

void events_begin(struct events *events, struct operation *operation, const struct notice *notice)
{
    ASSERT(operation->id == 0);
    *operation = (struct operation){.id = ++events->last_operation, .start_ns = clock_now_ns()};
    emit(events, operation, false, notice);
}

void events_end(struct events *events, struct operation *operation, const struct notice *notice)
{
    if (operation->id != 0)
        emit(events, operation, true, notice);
    *operation = (struct operation){0};
}
