#include "engine/models/tracks.h"

#include "base/array.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* The lowest go first, since memory that was never touched may cost nothing. */
static bool list_free(struct tokens *list, uint32_t count)
{
    while (count > 0) {
        if (!tokens_push(list, --count))
            return false;
    }
    return true;
}

int tracks_init(struct track_pool *pool, struct track_sizes sizes, struct tenon_error *err)
{
    *pool = (struct track_pool){.sizes = sizes};

    if (!list_free(&pool->free_pages, sizes.n_pages) ||
        !list_free(&pool->free_banks, sizes.n_banks))
        return fail_memory(err);
    return TENON_OK;
}

/* The lists of what is free once held it all, so they have room. */
static void give_up_pages(struct tenon_track *track)
{
    struct tokens *free_pages = &track->pool->free_pages;
    struct tokens *free_banks = &track->pool->free_banks;

    if (track->pages.len > 0 && track->pool->sizes.bank_slots > 0)
        free_banks->ids[free_banks->len++] = track->bank;
    memset(track->kept, 0, sizeof track->kept);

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
    tokens_free(&pool->free_banks);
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

/* Takes from the idlest tracks until enough is free, if that can be done at all. */
static bool make_room(const struct tenon_track *asking, size_t n_wanted, bool wants_bank,
                      uint64_t now_ns)
{
    struct track_pool *pool = asking->pool;

    while (pool->free_pages.len < n_wanted || pool->free_banks.len < wants_bank) {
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
    size_t n_pages = howmany((size_t)n_positions, pool->sizes.page_tokens);
    bool wants_bank = pool->sizes.bank_slots > 0 && pages->len == 0 && n_pages > 0;

    if (n_positions > pool->sizes.max_context)
        return fail(err, TENON_ELIMIT, "%u positions are past the model's context of %u",
                    n_positions, pool->sizes.max_context);
    if (!array_reserve(pages->ids, pages->capacity, n_pages))
        return fail_memory(err);
    if (!make_room(track, n_pages - MIN(n_pages, pages->len), wants_bank, now_ns))
        return fail(err, TENON_EBUSY, "the model's KV pages or state slots are all in use");

    if (wants_bank)
        track->bank = pool->free_banks.ids[--pool->free_banks.len];
    while (pages->len < n_pages)
        pages->ids[pages->len++] = pool->free_pages.ids[--pool->free_pages.len];
    track->used_ns = now_ns;
    return TENON_OK;
}

uint32_t track_room(const struct tenon_track *track)
{
    const struct track_sizes *sizes = &track->pool->sizes;

    return (uint32_t)MIN(track->pages.len * sizes->page_tokens, sizes->max_context);
}

uint32_t track_rewind(const struct tenon_track *track, uint32_t position)
{
    uint32_t n_slots = track->pool->sizes.bank_slots;
    uint32_t last = n_slots > 0 ? 0 : MIN(position, track->n_held);

    for (uint32_t i = 0; i < n_slots; i++) {
        if (track->kept[i] <= position)
            last = MAX(last, track->kept[i]);
    }
    return last;
}

/* One that is empty, or that the run will outdate, or else the oldest. */
static uint32_t find_spare_slot(const struct tenon_track *track, uint32_t position)
{
    uint32_t oldest = 0;

    for (uint32_t i = 0; i < track->pool->sizes.bank_slots; i++) {
        if (track->kept[i] > position)
            return i;
        if (track->kept[i] < track->kept[oldest])
            oldest = i;
    }
    return oldest;
}

struct track_slots track_choose_slots(const struct tenon_track *track, uint32_t position)
{
    uint32_t n_slots = track->pool->sizes.bank_slots;
    uint32_t first = track->bank * n_slots + 1;
    struct track_slots slots = {.write =
                                    n_slots > 0 ? first + find_spare_slot(track, position) : 0};

    for (uint32_t i = 0; position > 0 && i < n_slots; i++) {
        if (track->kept[i] == position)
            slots.read = first + i;
    }
    return slots;
}

void track_note_run(struct tenon_track *track, uint32_t position, uint32_t n_rows, uint64_t now_ns)
{
    uint32_t written = find_spare_slot(track, position);

    for (uint32_t i = 0; i < track->pool->sizes.bank_slots; i++) {
        if (i == written)
            track->kept[i] = n_rows > 0 ? position + n_rows : 0;
        else if (track->kept[i] > position)
            track->kept[i] = 0;
    }

    track->n_held = position + n_rows;
    track->n_held = track_rewind(track, track->n_held);
    track->used_ns = now_ns;
}
