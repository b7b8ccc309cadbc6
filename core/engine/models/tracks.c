#include "engine/models/tracks.h"

#include "base/array.h"

#include <stdlib.h>
#include <sys/param.h>

int tracks_init(struct track_pool *pool, uint32_t n_pages, uint32_t page_tokens,
                uint32_t max_context, struct tenon_error *err)
{
    *pool = (struct track_pool){.page_tokens = page_tokens, .max_context = max_context};

    /* The lowest go first, since memory that was never touched may cost nothing. */
    for (uint32_t page = n_pages; page-- > 0;) {
        if (!tokens_push(&pool->free_pages, page))
            return fail_memory(err);
    }
    return TENON_OK;
}

/* The list of free pages once held them all, so it has room. */
static void give_up_pages(struct tenon_track *track)
{
    struct tokens *free_pages = &track->pool->free_pages;

    while (track->pages.len > 0)
        free_pages->ids[free_pages->len++] = track->pages.ids[--track->pages.len];
    track->n_held = 0;
}

void tracks_clear(struct track_pool *pool)
{
    for (struct tenon_track *track = pool->first, *next; track; track = next) {
        next = track->next;
        tokens_free(&track->pages);
        free(track);
    }
    tokens_free(&pool->free_pages);
    *pool = (struct track_pool){0};
}

struct tenon_track *track_new(struct track_pool *pool)
{
    struct tenon_track *track = malloc(sizeof *track);

    if (track) {
        *track = (struct tenon_track){.pool = pool, .next = pool->first};
        pool->first = track;
    }
    return track;
}

void track_free(struct tenon_track *track)
{
    if (!track)
        return;

    struct tenon_track **link = &track->pool->first;
    while (*link != track)
        link = &(*link)->next;
    *link = track->next;

    give_up_pages(track);
    tokens_free(&track->pages);
    free(track);
}

/* Takes pages from the idlest tracks until n_wanted are free, if that can be done at all. */
static bool make_room(const struct tenon_track *asking, size_t n_wanted, uint64_t now_ns)
{
    struct track_pool *pool = asking->pool;

    while (pool->free_pages.len < n_wanted) {
        struct tenon_track *idlest = NULL;
        size_t n_possible = pool->free_pages.len;

        for (struct tenon_track *track = pool->first; track; track = track->next) {
            if (track == asking || track->pages.len == 0 || now_ns < track->used_ns + TRACK_SAFE_NS)
                continue;

            n_possible += track->pages.len;
            if (!idlest || track->used_ns < idlest->used_ns)
                idlest = track;
        }

        if (!idlest || n_possible < n_wanted)
            return false;
        give_up_pages(idlest);
    }
    return true;
}

int track_reserve(struct tenon_track *track, uint32_t n_positions, uint64_t now_ns,
                  struct tenon_error *err)
{
    struct track_pool *pool = track->pool;
    struct tokens *pages = &track->pages;
    size_t n_pages = howmany((size_t)n_positions, pool->page_tokens);

    if (n_positions > pool->max_context)
        return fail(err, TENON_ELIMIT, "%u positions are past the model's context of %u",
                    n_positions, pool->max_context);
    if (!array_reserve(pages->ids, pages->capacity, n_pages))
        return fail_memory(err);
    if (!make_room(track, n_pages - MIN(n_pages, pages->len), now_ns))
        return fail(err, TENON_EBUSY, "the model's KV pages are all in use");

    while (pages->len < n_pages)
        pages->ids[pages->len++] = pool->free_pages.ids[--pool->free_pages.len];
    track->used_ns = now_ns;
    return TENON_OK;
}

uint32_t track_room(const struct tenon_track *track)
{
    return (uint32_t)MIN(track->pages.len * track->pool->page_tokens, track->pool->max_context);
}
