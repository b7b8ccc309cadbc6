/* rehearsal.h: batches of made-up sequences, for timing a backend with no scheduler. */
#ifndef BENCH_REHEARSAL_H
#define BENCH_REHEARSAL_H

#include "engine/setup.h"

/* Sequences that are all alike. */
struct rehearsal_shape {
    uint32_t n_sequences;
    uint32_t n_rows; /* in each, as are the next two */
    uint32_t n_wanted;
    uint32_t position;
};

/* It points into itself, so it must not move. A zeroed one can be cleared. */
struct rehearsal {
    struct setup setup;
    struct tenon_instance *instance;
    struct tenon_batch batch; /* the last that was run. Its picks are the caller's to set. */

    uint32_t *tokens; /* these two are [max_rows] */
    uint32_t *write_slots;
    uint32_t n_tokens_used;

    struct tenon_sequence *sequences; /* these three are [max_sequences] */
    const struct tenon_sequence **list;
    const uint32_t *(*tables)[MAX_CACHE_GROUPS];
    uint32_t *pages; /* [max_sequences, groups, a context's pages] */
    struct arena arena;
};

/* Loads the whole model in this process, with no strategies of the user's, and changes the settings
 * to say so. Borrows them and the vocabulary. Clear it either way. */
int rehearsal_init(struct rehearsal *rehearsal, struct engine_settings *settings,
                   const struct vocabulary *vocabulary, struct tenon_error *err);
void rehearsal_clear(struct rehearsal *rehearsal);

/* Memory that was never written costs nothing to read. So this gives real content to all that any
 * batch of up to that many sequences and tokens will use. */
int rehearsal_fill(struct rehearsal *rehearsal, uint32_t n_sequences, uint32_t n_tokens,
                   struct tenon_error *err);

/* Within the limits' rows and context. TENON_ENOMEM if the pools are too small for it. */
int rehearsal_run(struct rehearsal *rehearsal, struct rehearsal_shape shape,
                  struct tenon_error *err);

/* Sorts the times. Of two in the middle it takes the lower, since a first run may pay for setting
 * up. */
uint64_t rehearsal_median_ns(uint64_t *times_ns, size_t n_times);

#endif
