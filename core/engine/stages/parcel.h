/* parcel.h: batches and adapters as the words of an order, and back again. */
#ifndef ENGINE_STAGES_PARCEL_H
#define ENGINE_STAGES_PARCEL_H

#include "base/arena.h"
#include "base/tokens.h"
#include "engine/setup.h"

#include <tenon/lora.h>

/* What is left to read of an order. */
struct words {
    const uint32_t *next;
    size_t len;
};

/* The next n, or NULL. */
const uint32_t *words_take(struct words *words, size_t n);

/* A batch, with room for any that the limits allow. A zeroed one can be cleared. */
struct parcel {
    struct tenon_batch batch;
    const struct setup *setup; /* for its cache groups */
    const struct tenon_limits *limits;
    uint32_t page_tokens;
    uint32_t n_tables; /* the groups that have pages */
    struct tenon_sequence *sequences;
    const uint32_t *(*tables)[MAX_CACHE_GROUPS];
    uint32_t *write_slots; /* [max_rows] */
    struct arena arena;
};

/* False when memory runs out. */
bool parcel_init(struct parcel *parcel, const struct setup *setup,
                 const struct tenon_limits *limits, uint32_t page_tokens);
void parcel_clear(struct parcel *parcel);

/* The first row from `row` on before which a batch can be cut. Inside a sequence with recurrent
 * state, that takes a slot to carry the state over. */
uint32_t parcel_find_cut(const struct parcel *parcel, const struct tenon_batch *whole,
                         uint32_t row);

/* Makes it the rows between two such cuts. It borrows the batch's tokens and page tables. */
void parcel_cut(struct parcel *parcel, const struct tenon_batch *whole, uint32_t first_row,
                uint32_t end_row);

/* Tokens are left out, since only the first stage reads any. False when memory runs out. */
bool parcel_write(const struct parcel *parcel, struct tokens *out);

/* Borrows the words. False if they are no batch within the limits. */
bool parcel_read(struct parcel *parcel, struct words words);

/* The deltas of those layers of a whole program. False when memory runs out. */
bool parcel_write_adapter(const struct tenon_adapter *adapter, const struct tenon_program *whole,
                          uint32_t first_layer, uint32_t end_layer, struct tokens *out);

/* Borrows the words. NULL if they are no deltas for that program, or memory runs out. */
const struct tenon_adapter *
parcel_read_adapter(struct words words, const struct tenon_program *program, struct arena *arena);

#endif
