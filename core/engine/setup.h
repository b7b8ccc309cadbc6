/* setup.h: from settings to a backend, strategies, a program and a plan for the memory that they
 * will take. */
#ifndef ENGINE_SETUP_H
#define ENGINE_SETUP_H

#include "engine/plugins.h"
#include "loader/backend.h"
#include "model/model.h"
#include "model/slice.h"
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

    enum tenon_type quantize_to;
    uint32_t n_pages;
    uint64_t page_bytes;
    struct setting backend_settings[3];
    char threads[16];
};

/* The pool as a scheduler sees it. */
struct paging {
    const struct tenon_limits *limits;
    uint32_t page_tokens;
    size_t page_bytes;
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

#endif
