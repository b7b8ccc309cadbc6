#include "base/log.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/spool.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <syslog.h>
#include <time.h>
#include <unistd.h>

enum { MAX_MESSAGE_BYTES = 4096, MAX_QUEUED_BYTES = 1 << 20, EXIT_WAIT_MS = 1000 };

static _Atomic enum tenon_log_level lowest_level = TENON_LOG_INFO;
static _Atomic enum log_format line_format = LOG_TEXT;
static struct spool *_Atomic spool;
static _Atomic uint64_t n_dropped;
static _Atomic uint64_t n_unreported;
static bool is_journal;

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

static void flush_at_exit(void)
{
    spool_flush(spool, EXIT_WAIT_MS);
}

void log_stop_blocking(void)
{
    if (spool)
        return;

    spool = spool_new(STDERR_FILENO, MAX_QUEUED_BYTES);
    if (spool)
        atexit(flush_at_exit);
}

uint64_t log_dropped_lines(void)
{
    return n_dropped;
}

/* One write, so that lines from threads and engines do not mix. */
static bool send_bytes(const char *bytes, size_t len)
{
    struct tenon_error ignored = ERROR_INIT;

    if (spool)
        return spool_write(spool, bytes, len);
    return file_write_fd(STDERR_FILENO, "the log", bytes, len, &ignored) == TENON_OK;
}

void log_write_bytes(const char *bytes, size_t len)
{
    send_bytes(bytes, len);
}

/* The variable is inherited, so it counts only if it names the file that stderr still is. */
static void detect_journal(void)
{
    const char *stream = getenv("JOURNAL_STREAM");
    struct stat file;
    char own[48];

    if (!stream || fstat(STDERR_FILENO, &file) != 0)
        return;
    snprintf(own, sizeof own, "%ju:%ju", (uintmax_t)file.st_dev, (uintmax_t)file.st_ino);
    is_journal = strcmp(stream, own) == 0;
}

static void append_line(struct buf *line, enum tenon_log_level level, const char *text,
                        const json_t *record)
{
    static const int priorities[] = {LOG_DEBUG, LOG_INFO, LOG_WARNING, LOG_ERR};
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, detect_journal);
    if (is_journal)
        buf_printf(line, "<%d>", priorities[level - TENON_LOG_DEBUG]);

    if (record) {
        jsonx_append(line, record);
    } else {
        if (!is_journal)
            buf_append_text(line, "tenon: ");
        if (!is_journal && level != TENON_LOG_INFO)
            buf_printf(line, "%s: ", log_level_name(level));
        log_append_escaped(line, text);
    }
    buf_append_char(line, '\n');
}

/* NULL in the text format. */
static json_t *message_record(enum tenon_log_level level, const char *text)
{
    if (line_format != LOG_JSON)
        return NULL;
    return json_pack("{so ss so}", "time", log_time_json(clock_unix_ms()), "severity",
                     log_level_name(level), "message", jsonx_text(text));
}

static void append_loss(struct buf *lines, uint64_t n_lost)
{
    char text[96];

    snprintf(text, sizeof text, "%ju lines of the log were dropped, because stderr took none",
             (uintmax_t)n_lost);

    json_t *record = message_record(TENON_LOG_WARNING, text);

    append_line(lines, TENON_LOG_WARNING, text, record);
    json_decref(record);
}

void log_write_record(enum tenon_log_level level, const char *text, const json_t *record)
{
    struct buf lines = {0};

    if (!log_enabled(level))
        return;

    uint64_t n_lost = atomic_exchange(&n_unreported, 0);

    if (n_lost > 0)
        append_loss(&lines, n_lost);
    append_line(&lines, level, text, line_format == LOG_JSON ? record : NULL);

    if (lines.failed || !send_bytes(lines.data, lines.len)) {
        n_unreported += n_lost + 1;
        n_dropped++;
    }
    buf_free(&lines);
}

void log_write(enum tenon_log_level level, const char *format, ...)
{
    char text[MAX_MESSAGE_BYTES];
    va_list args;

    if (!log_enabled(level))
        return;

    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);

    json_t *record = message_record(level, text);

    log_write_record(level, text, record);
    json_decref(record);
}
