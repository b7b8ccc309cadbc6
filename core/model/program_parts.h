/* program_parts.h: a program's insides. program.c keeps its values and ops in order, and builder.c
 * makes each kind of op. */
#ifndef MODEL_PROGRAM_PARTS_H
#define MODEL_PROGRAM_PARTS_H

#include "base/arena.h"
#include "model/builder.h"

enum { MAX_INPUTS = 5, MAX_ROPES = 2, MAX_ENDS = 8, N_CACHE_KINDS = TENON_CACHE_RECURRENT + 1 };

struct program {
    struct tenon_program abi;
    struct binder binder; /* also holds the status */
    struct arena arena;

    const struct program_options *options; /* until build_finish */
    struct node *last;
    uint32_t layer;
    bool is_skipping;
    uint32_t last_site_id;
    struct adapter_site *sites;
    size_t n_sites;
    size_t sites_capacity;
    uint32_t inputs[MAX_ENDS];
    uint32_t *outputs; /* the logits, then the taps, then room for MAX_ENDS more */
    const struct tenon_tensor *head;

    const struct rope *ropes[MAX_ROPES];
    const float *frequencies[MAX_ROPES];

    struct tenon_cache_group caches[N_CACHE_KINDS]; /* by kind; one with no size is not needed */
    const struct tenon_cache_group *cache_groups[N_CACHE_KINDS];
};

/* What program_emit() needs to know of an op. The output has the rows of the first input. */
struct emission {
    enum tenon_op_kind kind;
    uint32_t width;
    uint32_t n_inputs;
    struct value inputs[MAX_INPUTS];
    const void *attributes; /* a struct of the ABI, which opens with its size; or NULL */
    size_t attribute_bytes;
    size_t cache_group_offset; /* within them, or 0 */
};
#define ATTRIBUTES(variable) .attributes = &(variable), .attribute_bytes = sizeof(variable)
#define CACHED(type) .cache_group_offset = offsetof(type, cache_group)

/* Passes on what was allocated, and records a failure. */
void *program_checked(struct program *program, void *allocated);

/* Adds an op, unless there has been an error or the layer is skipped, and gives its output. */
struct value program_emit(struct program *program, struct emission emission);

#endif
