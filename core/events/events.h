/* events.h: lifecycle events, numbered in one sequence, for the log, counters and subscribers.
 *
 * Loop thread only. An event never holds prompt text, tokens or keys.
 */
#ifndef EVENTS_EVENTS_H
#define EVENTS_EVENTS_H

#include "base/json.h"
#include "events/kinds.h"

#include <stdbool.h>
#include <sys/queue.h>

/* libevent owns the name `struct event`. Fields that do not apply are left zero. */
struct notice {
    enum event_kind kind;
    const char *model;
    const char *library;
    const char *device;
    const char *stage; /* its layers, such as "10-19" */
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

/* The emit() of a sink that nobody listens to. */
static inline void events_ignore(void *context, const struct notice *notice)
{
    (void)context;
    (void)notice;
}

/* Told that the history has grown. It may not emit, or end a subscription. */
struct subscription {
    LIST_ENTRY(subscription) link;
    void (*on_event)(void *context);
    void *context;
};

/* Zeroed, or with a listener that sees each event before the log does. */
struct events {
    struct notice_sink listener;
    bool unlogged_errors; /* for a command that reports its failure itself, once */
    uint64_t last_sequence;
    uint64_t last_operation;
    uint64_t counts[N_EVENT_KINDS];

    /* When each thing that is making progress last said so. */
    struct progress_pace {
        uint64_t subject;
        uint64_t emitted_ns;
    } paces[64];

    /* From events_remember() on. */
    struct history *history;
    json_t *progress; /* by model: the latest such event, while its operation lasts */
    LIST_HEAD(, subscription) subscriptions;
};

/* Something that starts and then gets exactly one terminal event. Zeroed, it is not under way. */
struct operation {
    uint64_t id;
    uint64_t start_ns;
};

/* Starts to keep the history and each model's progress, until events_forget(). */
int events_remember(struct events *events, struct tenon_error *err);
void events_forget(struct events *events);

const char *events_kind_name(enum event_kind kind);
const char *events_family_name(enum event_kind kind);

/* Appends the text that the log has for that record. */
void events_describe(struct buf *line, const json_t *record);

/* The reason code for a failure's status. */
const char *events_reason(int status);

/* `operation` is the one that it is part of, or NULL. Progress is dropped if the same was reported
 * within a tenth of a second. */
void events_emit(struct events *events, const struct operation *operation,
                 const struct notice *notice);

void events_begin(struct events *events, struct operation *operation, const struct notice *notice);

/* Does nothing unless the operation is under way. */
void events_end(struct events *events, struct operation *operation, const struct notice *notice);

#endif
