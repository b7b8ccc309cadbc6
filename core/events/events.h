/* events.h: lifecycle events, numbered in one sequence and written to the log. Loop thread only.
 *
 * An event never holds prompt text, tokens or keys.
 */
#ifndef EVENTS_EVENTS_H
#define EVENTS_EVENTS_H

#include "base/error.h"
#include "events/kinds.h"

#include <stdbool.h>

/* libevent owns the name `struct event`. Fields that do not apply are left zero. */
struct notice {
    enum event_kind kind;
    const char *model;
    const char *library;
    const char *device;
    uint64_t session;
    uint32_t n_tokens;  /* how many of the session's it concerns */
    const char *reason; /* a code, for programs */
    const char *message;

    const char *progress_unit;
    uint64_t progress_current;
    uint64_t progress_total;
};

/* Where code that does not own the sequence, such as an engine, sends its events. */
struct notice_sink {
    void (*emit)(void *context, const struct notice *notice);
    void *context;
};

/* Zeroed, or with a listener that sees each event before the log does. */
struct events {
    struct notice_sink listener;
    bool unlogged_errors; /* for a command that reports its failure itself, once */
    uint64_t last_sequence;
    uint64_t last_operation;
};

/* Something that starts and then gets exactly one terminal event. Zeroed, it is not under way. */
struct operation {
    uint64_t id;
    uint64_t start_ns;
};

const char *events_kind_name(enum event_kind kind);

/* The reason code for a failure's status. */
const char *events_reason(int status);

/* `operation` is the one that it is part of, or NULL. */
void events_emit(struct events *events, const struct operation *operation,
                 const struct notice *notice);

void events_begin(struct events *events, struct operation *operation, const struct notice *notice);

/* Does nothing unless the operation is under way. */
void events_end(struct events *events, struct operation *operation, const struct notice *notice);

#endif
