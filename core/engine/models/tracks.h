/* tracks.h: who holds each of a second model's pages. A page is free, or one track's. */
#ifndef ENGINE_MODELS_TRACKS_H
#define ENGINE_MODELS_TRACKS_H

#include "base/clock.h"
#include "base/error.h"
#include "base/tokens.h"

/* A track keeps its pages this long after its last use. Were it any less than a step, sequences
 * that do not fit together would take turns at computing their whole context. */
#define TRACK_SAFE_NS (2000 * NS_PER_MS)

struct track_pool {
    uint32_t page_tokens;
    uint32_t max_context;
    struct tokens free_pages;
    struct tenon_track *first;
};

struct tenon_track {
    struct track_pool *pool;
    struct tenon_track *next;
    struct tokens pages;
    uint32_t n_held; /* positions */
    uint64_t used_ns;
    uint64_t last_run; /* the number of the last run that named it */
};

/* The pool must stay where it is. Clear it either way, which also frees its tracks. */
int tracks_init(struct track_pool *pool, uint32_t n_pages, uint32_t page_tokens,
                uint32_t max_context, struct tenon_error *err);
void tracks_clear(struct track_pool *pool);

/* NULL when memory runs out. */
struct tenon_track *track_new(struct track_pool *pool);
void track_free(struct tenon_track *track);

/* If it fails, no track has gained or lost anything. */
int track_reserve(struct tenon_track *track, uint32_t n_positions, uint64_t now_ns,
                  struct tenon_error *err);

/* The positions that it has room for. */
uint32_t track_room(const struct tenon_track *track);

#endif
