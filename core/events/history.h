/* history.h: the latest events, as JSON text, for readers that come late or fall behind.
 *
 * Each lane forgets its own oldest, so a flood in one costs the others nothing.
 */
#ifndef EVENTS_HISTORY_H
#define EVENTS_HISTORY_H

#include "events/kinds.h"

#include <stdint.h>

enum lane { LANE_LIFECYCLE, LANE_SESSIONS, LANE_PROGRESS, N_LANES };

enum { LIFECYCLE_EVENTS_KEPT = 2048, SESSION_EVENTS_KEPT = 8192, PROGRESS_EVENTS_KEPT = 128 };

struct history;

struct history_entry {
    uint64_t sequence;
    enum event_kind kind;
    uint64_t subject; /* in LANE_PROGRESS, an entry replaces the one with the same subject */
    char *json;       /* NULL if there was no memory for it, which counts as forgetting it */
};

struct history *history_new(void);
void history_free(struct history *history);

/* Takes entry.json. Sequence numbers must rise. */
void history_take(struct history *history, enum lane lane, struct history_entry entry);

/* The oldest entry past the cursor, or NULL. Valid until the next history_take(). */
const struct history_entry *history_next(const struct history *history, uint64_t cursor);

/* The last sequence number of that kind that was forgotten, or 0. Progress never counts, since a
 * later value or the end of its operation says all that it did. */
uint64_t history_last_forgotten(const struct history *history, enum event_kind kind);

#endif
