#include "base/log.h"

#include "base/clock.h"
#include "base/file.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { MAX_MESSAGE_BYTES = 4096 };

static enum tenon_log_level lowest_level = TENON_LOG_INFO;
static enum log_format line_format = LOG_TEXT;

void log_configure(enum tenon_log_level lowest, enum log_format format)
{
    lowest_level = lowest;
    line_format = format;
}

bool log_enabled(enum tenon_log_level level)
{
    return level >= lowest_level;
}

const char *log_level_name(enum tenon_log_level level)
{
    static const char *const names[] = {"debug", "info", "warning", "error"};

    ASSERT(level >= TENON_LOG_DEBUG && level <= TENON_LOG_ERROR);
    return names[level - TENON_LOG_DEBUG];
}

json_t *log_time_json(uint64_t unix_ms)
{
    time_t seconds = (time_t)(unix_ms / 1000);
    struct tm parts;
    char text[32];

    strftime(text, sizeof text, "%Y-%m-%dT%H:%M:%S", gmtime_r(&seconds, &parts));
    return json_sprintf("%s.%03uZ", text, (unsigned)(unix_ms % 1000));
}

void log_append_escaped(struct buf *out, const char *text)
{
    for (const uint8_t *at = (const uint8_t *)text; *at; at++) {
        if (*at == '\n')
            buf_append_text(out, "\\n");
        else if (*at < 0x20 || *at == 0x7F)
            buf_printf(out, "\\x%02x", *at);
        else if (at[0] == 0xC2 && at[1] >= 0x80 && at[1] < 0xA0)
            buf_printf(out, "\\u%04x", *++at);
        else
            buf_append_char(out, (char)*at);
    }
}

void log_write_record(enum tenon_log_level level, const char *text, const json_t *record)
{
    struct tenon_error ignored = ERROR_INIT;
    struct buf line = {0};

    if (!log_enabled(level))
        return;

    if (line_format == LOG_JSON) {
        jsonx_append(&line, record);
    } else {
        buf_append_text(&line, "tenon: ");
        if (level != TENON_LOG_INFO)
            buf_printf(&line, "%s: ", log_level_name(level));
        log_append_escaped(&line, text);
    }
    buf_append_char(&line, '\n');

    /* One write, so that lines from threads and engines do not mix. */
    if (!line.failed)
        file_write_fd(STDERR_FILENO, "the log", line.data, line.len, &ignored);
    buf_free(&line);
}

void log_write(enum tenon_log_level level, const char *format, ...)
{
    char text[MAX_MESSAGE_BYTES];
    json_t *record = NULL;
    va_list args;

    if (!log_enabled(level))
        return;

    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);

    if (line_format == LOG_JSON)
        record = json_pack("{so ss so}", "time", log_time_json(clock_unix_ms()), "severity",
                           log_level_name(level), "message", jsonx_string(text, strlen(text)));
    log_write_record(level, text, record);
    json_decref(record);
}
