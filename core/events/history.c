#include "events/history.h"

#include "base/error.h"

#include <stdlib.h>

struct ring {
    struct history_entry *entries;
    size_t capacity;
    size_t start;
    size_t len;
};

struct history {
    struct ring lanes[N_LANES];
    uint64_t last_forgotten[N_EVENT_KINDS];
};

static struct history_entry *ring_at(const struct ring *ring, size_t index)
{
    ASSERT(ring->capacity > 0);
    return &ring->entries[(ring->start + index) % ring->capacity];
}

static void ring_remove(struct ring *ring, size_t index)
{
    free(ring_at(ring, index)->json);
    for (; index > 0; index--)
        *ring_at(ring, index) = *ring_at(ring, index - 1);

    ring->start = (ring->start + 1) % ring->capacity;
    ring->len--;
}

static const struct history_entry *ring_next(const struct ring *ring, uint64_t cursor)
{
    size_t low = 0;
    size_t high = ring->len;

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (ring_at(ring, middle)->sequence <= cursor)
            low = middle + 1;
        else
            high = middle;
    }
    return low < ring->len ? ring_at(ring, low) : NULL;
}

struct history *history_new(void)
{
    static const size_t capacities[N_LANES] = {
        [LANE_LIFECYCLE] = LIFECYCLE_EVENTS_KEPT,
        [LANE_SESSIONS] = SESSION_EVENTS_KEPT,
        [LANE_PROGRESS] = PROGRESS_EVENTS_KEPT,
    };
    struct history *history = calloc(1, sizeof *history);

    for (int lane = 0; history && lane < N_LANES; lane++) {
        struct ring *ring = &history->lanes[lane];

        ring->capacity = capacities[lane];
        ring->entries = calloc(ring->capacity, sizeof *ring->entries);
        if (!ring->entries) {
            history_free(history);
            return NULL;
        }
    }
    return history;
}

void history_free(struct history *history)
{
    if (!history)
        return;

    for (int lane = 0; lane < N_LANES; lane++) {
        struct ring *ring = &history->lanes[lane];

        for (size_t i = 0; i < ring->len; i++)
            free(ring_at(ring, i)->json);
        free(ring->entries);
    }
    free(history);
}

static void forget(struct history *history, enum lane lane, const struct history_entry *entry)
{
    if (lane != LANE_PROGRESS && entry->sequence > history->last_forgotten[entry->kind])
        history->last_forgotten[entry->kind] = entry->sequence;
}

void history_take(struct history *history, enum lane lane, struct history_entry entry)
{
    struct ring *ring = &history->lanes[lane];

    if (!entry.json) {
        forget(history, lane, &entry);
        return;
    }

    for (size_t i = 0; lane == LANE_PROGRESS && i < ring->len; i++) {
        if (ring_at(ring, i)->subject == entry.subject) {
            ring_remove(ring, i);
            break;
        }
    }
    if (ring->len == ring->capacity) {
        forget(history, lane, ring_at(ring, 0));
        ring_remove(ring, 0);
    }
    *ring_at(ring, ring->len++) = entry;
}

const struct history_entry *history_next(const struct history *history, uint64_t cursor)
{
    const struct history_entry *oldest = NULL;

    for (int lane = 0; lane < N_LANES; lane++) {
        const struct history_entry *entry = ring_next(&history->lanes[lane], cursor);

        if (entry && (!oldest || entry->sequence < oldest->sequence))
            oldest = entry;
    }
    return oldest;
}

uint64_t history_last_forgotten(const struct history *history, enum event_kind kind)
{
    return history->last_forgotten[kind];
}
