/* log.h: lines on stderr, as text or JSON. Configure it once, then call it from any thread. */
#ifndef BASE_LOG_H
#define BASE_LOG_H

#include "base/json.h"

#include <stdbool.h>

enum log_format { LOG_TEXT, LOG_JSON };

void log_configure(enum tenon_log_level lowest, enum log_format format);
bool log_enabled(enum tenon_log_level level);
const char *log_level_name(enum tenon_log_level level);

/* From now on no call waits for stderr. What it does not take at once is queued, and past a limit
 * dropped and counted. Exiting waits a second at most for the queue. */
void log_stop_blocking(void);
uint64_t log_dropped_lines(void);

/* A message is always one line: control characters in it are escaped. */
void log_write(enum tenon_log_level level, const char *format, ...) PRINTF_LIKE(2);

/* Writes `record` in the JSON format, and `text` otherwise. */
void log_write_record(enum tenon_log_level level, const char *text, const json_t *record);

/* Writes the bytes as they are, in order with the lines. */
void log_write_bytes(const char *bytes, size_t len);

/* The time as RFC 3339 in UTC, with milliseconds. */
json_t *log_time_json(uint64_t unix_ms);

/* Appends text with its control characters escaped, so that it cannot forge a line or drive a
 * terminal. */
void log_append_escaped(struct buf *out, const char *text);

#define log_debug(...) log_write(TENON_LOG_DEBUG, __VA_ARGS__)
#define log_info(...) log_write(TENON_LOG_INFO, __VA_ARGS__)
#define log_warning(...) log_write(TENON_LOG_WARNING, __VA_ARGS__)
#define log_error(...) log_write(TENON_LOG_ERROR, __VA_ARGS__)

#endif
