/* adapter.h: an adapter's matrices, packed for one plan. */
#ifndef CPU_ADAPTER_H
#define CPU_ADAPTER_H

#include "plan.h"

#include <tenon/lora.h>

/* Panels as in types.h. They are BF16 where that loses no bit, and else F32. */
struct factor {
    const struct weight_type *type;
    uint8_t *panels;
    size_t panel_bytes;
    size_t n_columns;
};

struct delta {
    struct factor down;
    struct factor up; /* its panels begin where those of the op's own matrix do */
    size_t rank;
    size_t first_column;
    size_t end_column;
    float scale;
    size_t low_column; /* where x * transpose(down) waits, among those of its step */
};

struct adapter {
    struct delta *deltas;
    size_t n_deltas;
    size_t *first_deltas; /* [n_sites + 1]: those of each of the plan's sites follow one another */
    size_t low_width;     /* the most that one step needs */
};

/* Copies an adapter that has been checked. */
int adapter_new(const struct plan *plan, const struct tenon_adapter *source, struct adapter **out,
                struct tenon_error *err);
void adapter_free(struct adapter *adapter);

#endif
