/* bounds.h: what a loaded program can be asked. Nothing in a batch or an adapter is used as an
 * index until it has been checked here. */
#ifndef COMMON_BOUNDS_H
#define COMMON_BOUNDS_H

#include "common.h"

#include <tenon/lora.h>

struct group_bounds {
    size_t n_pages; /* or state slots */
    size_t reach;   /* the most positions that one query sees; 0 if no ATTEND uses the group */
    bool is_recurrent;
};

/* A LINEAR op that takes adapters. */
struct site_bounds {
    uint32_t site;
    uint32_t n_columns;
    uint32_t n_channels;
};

struct bounds {
    size_t page_tokens;
    size_t max_rows[2]; /* by enum tenon_rows */
    size_t max_sequences;
    size_t max_context;
    size_t n_tokens; /* SIZE_MAX if the program reads none */

    size_t n_groups;
    struct group_bounds *groups;
    size_t
        n_states; /* the state slots that every recurrent group has; 0 if there is no such group */
    uint32_t *writers; /* [n_states + 1]: zeros, except while a batch is being checked */
    size_t n_inputs;
    uint32_t *input_rows; /* enum tenon_rows of each */
    size_t n_sites;
    struct site_bounds *sites; /* in the order of the ops */
    size_t n_slots;            /* for adapters */
    bool *is_slot_filled;

    /* How many wanted rows TENON_PICKED_TOKEN may name. The backend keeps it up to date. */
    size_t n_picked;
};

/* Takes a program and limits that have been checked. Destroy the bounds even if this fails. */
int bounds_init(struct bounds *bounds, const struct tenon_program *program,
                const struct tenon_limits *limits, size_t page_tokens, struct tenon_error *err);
void bounds_destroy(struct bounds *bounds);

/* Until this is called, the groups have no pages. */
int bounds_set_pages(struct bounds *bounds, const uint32_t *n_pages, struct tenon_error *err);

int bounds_check_page(const struct bounds *bounds, uint32_t group, uint32_t page,
                      struct tenon_error *err);

/* All but its picks. Counts its rows, by enum tenon_rows. */
int bounds_check_batch(const struct bounds *bounds, const struct tenon_batch *batch,
                       size_t n_rows[2], struct tenon_error *err);

int bounds_check_adapter(const struct bounds *bounds, uint32_t slot,
                         const struct tenon_adapter *adapter, struct tenon_error *err);

#endif
