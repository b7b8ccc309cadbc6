/* stage.h: writes all that the kernels need of a batch into one run of bytes, for one copy. */
#ifndef GPU_STAGE_H
#define GPU_STAGE_H

#include "plan.h"

/* What the previous batch left for TENON_PICKED_TOKEN. */
enum previous { PREVIOUS_HAS_NO_PICKS, PREVIOUS_HAS_PICKS };

size_t schedule_max_shares(const struct bounds *bounds, uint32_t rows_kind);
size_t stage_max_bytes(const struct plan *plan);

/* That the picks of a batch, whose other parts have been checked, fit in the stage. */
int stage_check_picks(const struct plan *plan, const struct tenon_batch *batch, size_t n_wanted,
                      struct tenon_error *err);

/* Its pointers are to where the copy will be, at plan->batch. Returns its length. */
size_t stage_batch(const struct plan *plan, const struct tenon_batch *batch, const size_t n_rows[2],
                   enum previous previous, uint8_t *out);

#endif
