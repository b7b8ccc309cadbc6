/* setup.h: from settings to a backend, strategies, a program and a plan for the memory that they
 * will take. */
#ifndef ENGINE_SETUP_H
#define ENGINE_SETUP_H

#include "engine/plugins.h"
#include "loader/backend.h"
#include "model/model.h"
#include "model/slice.h"
#include "sched/groups.h"
#include "text/vocabulary.h"

/* It points into itself, so it must not move. A zeroed one can be cleared. */
struct setup {
    struct backend backend;
    struct model *model;
    struct models *models; /* those that drafters open */
    struct plugins plugins;
    struct program *program;
    struct slice slice;
    const struct tenon_program *computed; /* the whole program, or a stage's slice of it */
    struct tenon_limits limits;
    struct tenon_memory memory;

    struct cache_groups groups;
    uint32_t n_pages[MAX_CACHE_GROUPS];
    uint64_t page_bytes[MAX_CACHE_GROUPS];
    uint32_t n_seats; /* how many sequences those after the first have room for */
    uint32_t n_snapshots;
    uint64_t wanted_tail_bytes; /* what the groups after the first would take, given the memory */

    enum tenon_type quantize_to;
    struct setting backend_settings[3];
    char threads[16];
};

/* The pools as a scheduler sees them. */
struct paging {
    const struct tenon_limits *limits;
    uint32_t page_tokens;
    uint32_t n_snapshots;
    const uint64_t *page_bytes; /* [MAX_CACHE_GROUPS] */
};

/* Reads no weights, and tells the sink what it chose. `options` gives only the progress callback.
 * Borrows the settings and the vocabulary.
 */
int setup_init(struct setup *setup, const struct engine_settings *settings,
               const struct vocabulary *vocabulary, const struct program_options *options,
               const struct notice_sink *sink, struct tenon_error *err);
void setup_clear(struct setup *setup);

/* The part of setup_init() that needs only the backend. */
void setup_choose_limits(struct setup *setup, const struct engine_settings *settings);

/* Whether the group is the recurrent one. */
bool setup_has_slots(const struct setup *setup, uint32_t group);

/* How many of the backend's own pages of a group make one of page_tokens. A slot stays a slot. */
uint32_t setup_run_len(const struct setup *setup, uint32_t group, uint32_t page_tokens);

/* In a group that has pages: the index of the first that a row at that position reads. */
uint32_t setup_first_page(const struct setup *setup, uint32_t group, uint32_t position,
                          uint32_t page_tokens);

/* What the pools take, from that group on. */
uint64_t setup_pool_bytes(const struct setup *setup, uint32_t first_group);

#endif
