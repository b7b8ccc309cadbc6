/* tracks.h: who holds each of a second model's pages and state slots. Each is free, or one track's.
 *
 * A page's number stands for that page of every paged group. So a windowed group keeps the pages
 * behind its window, and a track can be cut back to anywhere. Slots go out in banks, one to a
 * track.
 */
#ifndef ENGINE_MODELS_TRACKS_H
#define ENGINE_MODELS_TRACKS_H

#include "base/clock.h"
#include "base/error.h"
#include "base/tokens.h"

/* A track keeps its pages this long after its last use. Were it any less than a step, sequences
 * that do not fit together would take turns at computing their whole context. */
#define TRACK_SAFE_NS (2000 * NS_PER_MS)

enum { TRACK_MAX_SLOTS = 64 };

struct track_sizes {
    uint32_t n_pages;
    uint32_t page_tokens;
    uint32_t max_context;
    uint32_t n_banks;
    uint32_t bank_slots; /* 0 for a model with no recurrent state */
};

struct track_pool {
    struct track_sizes sizes;
    struct tokens free_pages;
    struct tokens free_banks;
    struct tenon_track *first;
};

struct tenon_track {
    struct track_pool *pool;
    struct tenon_track *next;
    struct tokens pages;
    uint32_t n_held; /* positions */
    uint64_t used_ns;
    uint64_t last_run; /* the number of the last run that named it */

    /* A track that has pages has a bank, if the pool has any. Slot i of it holds the state before
     * position kept[i], or nothing if that is 0. */
    uint32_t bank;
    uint32_t kept[TRACK_MAX_SLOTS];
};

/* Numbered as in struct tenon_sequence: 0 is none. */
struct track_slots {
    uint32_t read;
    uint32_t write;
};

/* The pool must stay where it is. Clear it either way, which also frees its tracks. */
int tracks_init(struct track_pool *pool, struct track_sizes sizes, struct tenon_error *err);
void tracks_clear(struct track_pool *pool);

/* NULL when memory runs out. */
struct tenon_track *track_new(struct track_pool *pool);
void track_free(struct tenon_track *track);

/* If it fails, no track has gained or lost anything. */
int track_reserve(struct tenon_track *track, uint32_t n_positions, uint64_t now_ns,
                  struct tenon_error *err);

/* The positions that it has room for. */
uint32_t track_room(const struct tenon_track *track);

/* The last position, up to this one, from which it can be run. */
uint32_t track_rewind(const struct tenon_track *track, uint32_t position);

/* For a run from such a position. Its last row writes over the state that is least of use. */
struct track_slots track_choose_slots(const struct tenon_track *track, uint32_t position);

/* After that run. n_rows is 0 if it failed. */
void track_note_run(struct tenon_track *track, uint32_t position, uint32_t n_rows, uint64_t now_ns);

#endif
