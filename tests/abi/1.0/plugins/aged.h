/* aged.h: structs that end where they did in ABI 1.0, with rubbish after them. A host that reads a
 * younger field without TENON_HAS gets the rubbish.
 */
#ifndef AGED_H
#define AGED_H

#include <tenon/program.h>

#include <stdbool.h>

/* Owns copies. A zeroed one is empty. */
struct heap {
    struct block *last;
    bool met_unknown; /* an original set a field or named an op that ABI 1.0 lacks */
};

void heap_clear(struct heap *heap);

/* Zeroed. It aborts when memory runs out. */
void *heap_list(struct heap *heap, size_t n_pointers);

/* A copy of the first `size` bytes of a struct, which says that it has that size. */
void *aged(struct heap *heap, const void *original, uint32_t size);

/* Of every struct in it. Its tensors read from the original's. */
const struct tenon_program *aged_program(struct heap *heap, const struct tenon_program *original);

int32_t refuse(struct tenon_error *err, int32_t status, const char *message);

#endif
