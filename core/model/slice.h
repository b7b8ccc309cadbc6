/* slice.h: the part of a program that computes a range of its layers. */
#ifndef MODEL_SLICE_H
#define MODEL_SLICE_H

#include "base/arena.h"

#include <tenon/program.h>

/* A zeroed one can be cleared. */
struct slice {
    struct tenon_program abi;
    struct arena arena;
};

/* The residual stream is its input, unless it has the first layer, and its output, unless it has
 * the last. It borrows the ops' attributes from `whole`, which must have only its logits as output.
 */
int slice_init(struct slice *slice, const struct tenon_program *whole, uint32_t first_layer,
               uint32_t end_layer, struct tenon_error *err);
void slice_clear(struct slice *slice);

/* The LINEAR op at an adapter site, or NULL. */
const struct tenon_op *slice_find_site(const struct tenon_program *program, uint32_t site);

#endif
