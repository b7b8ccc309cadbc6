#include "events/events.h"

#include "base/array.h"
#include "base/clock.h"
#include "base/log.h"

#include <string.h>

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
        json_object_set_new(record, key, jsonx_string(text, strlen(text)));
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

static void append_line(struct buf *line, const struct notice *notice)
{
    const char *details[] = {notice->library, notice->device, notice->message};

    if (notice->model)
        buf_printf(line, "[%s] ", notice->model);
    buf_append_text(line, kinds[notice->kind].name);

    if (notice->session != 0)
        buf_printf(line, " %ju%s%s", (uintmax_t)notice->session, notice->reason ? ": " : "",
                   notice->reason ? notice->reason : "");
    if (notice->n_tokens != 0)
        buf_printf(line, ": %u tokens", notice->n_tokens);

    for (size_t i = 0; i < COUNT(details); i++) {
        if (details[i])
            buf_printf(line, ": %s", details[i]);
    }
    if (notice->progress_unit)
        buf_printf(line, ": %ju of %ju %s", (uintmax_t)notice->progress_current,
                   (uintmax_t)notice->progress_total, notice->progress_unit);
}

static void emit(struct events *events, const struct operation *operation, bool terminal,
                 const struct notice *notice)
{
    enum tenon_log_level severity = kinds[notice->kind].severity;
    uint64_t sequence = ++events->last_sequence;

    if (events->listener.emit)
        events->listener.emit(events->listener.context, notice);
    if (!log_enabled(severity) || (severity == TENON_LOG_ERROR && events->unlogged_errors))
        return;

    json_t *record = to_record(sequence, operation, terminal, notice);
    struct buf line = {0};

    append_line(&line, notice);
    log_write_record(severity, buf_text(&line), record);
    buf_free(&line);
    json_decref(record);
}

void events_emit(struct events *events, const struct operation *operation,
                 const struct notice *notice)
{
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
