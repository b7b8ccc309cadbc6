/* rig.h: runs sketches on the backend, as a host would. */
#ifndef VERIFY_BACKEND_RIG_H
#define VERIFY_BACKEND_RIG_H

#include "sketch.h"

#include <tenon/lora.h>

#define RIG_SEQUENCES 4
#define RIG_SLOTS 4

/* What is computed. Tokens and inputs are functions of the sequence's number and the position. */
struct workload {
    uint32_t lengths[RIG_SEQUENCES];  /* the first 0 ends the list */
    uint32_t n_wanted[RIG_SEQUENCES]; /* the last rows of each */
    uint32_t first_position;          /* only for programs that do not attend */
    float input_scale;                /* 0 means 1 */
    const struct tenon_adapter *adapters[RIG_SEQUENCES];
    enum tenon_kv_type kv_type;
};

/* How it is computed, none of which may change a bit. Unwritten pages and slots are always full of
 * NaN, and pages behind a window are always gone. */
struct manner {
    uint32_t variant;
    uint32_t chunk_rows; /* of one sequence in one batch; 0 means all */
    bool alone;          /* one sequence in each batch */

    /* Most rows keep their state, in a ring of chunk_rows slots, and the next batch goes on from
     * any one of them. Otherwise only the last row does, in the slot that was read. */
    bool rewinds;
    uint64_t page_seed; /* which also chooses the slots */
};

/* For each sequence, each output's rows. */
struct outcome {
    size_t count;
    float *values;
};

uint32_t rig_token(const struct sketch *s, uint32_t sequence, uint32_t row);
float rig_input(const struct workload *w, uint32_t sequence, uint32_t row, uint32_t value,
                uint32_t column);

/* The first row of the sequence that the value has. */
uint32_t rig_first_row(const struct workload *w, uint32_t sequence,
                       const struct tenon_value *value);

struct outcome rig_run(const struct sketch *s, const struct workload *w, struct manner manner);

void rig_expect_same(struct outcome expected, struct outcome actual);

/* A batch of one sequence, for checks that make their own calls. */
struct solo {
    struct tenon_batch batch;
    struct tenon_sequence sequence;
    const struct tenon_sequence *list[1];
    const uint32_t *tables[SKETCH_GROUPS];
    uint32_t *pages; /* of both paged groups, from first_page on */
    uint32_t *tokens;
};

/* It wants its last row, and has the tokens of sequence 0. */
struct solo *rig_solo(const struct sketch *s, uint32_t position, uint32_t n_rows,
                      uint32_t first_page);

/* Room for one sequence of that length, all of whose rows may be wanted, in twice the pages, and
 * RIG_SLOTS state slots. */
struct tenon_limits *rig_limits(uint32_t n_positions);

int rig_measure(const struct sketch *s, const struct tenon_limits *limits, uint64_t *page_bytes);
int rig_submit(struct tenon_instance *instance, const struct solo *solo);
const struct tenon_result *rig_wait(struct tenon_instance *instance);

/* Submits and waits. Returns a copy of the first output, which has one row of that width. */
struct outcome rig_step(struct tenon_instance *instance, const struct solo *solo, size_t width);

/* By way of a copy to a spare page. Importing and exporting again must give the same bytes. */
void rig_move_page(struct tenon_instance *from, struct tenon_instance *to, uint32_t group,
                   uint32_t page, uint32_t spare, size_t n_bytes);

#endif
