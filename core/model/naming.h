/* naming.h: what an architecture's tensors are called in each format.
 *
 * Architectures name modules as GGUF does ("attn_q").
 */
#ifndef MODEL_NAMING_H
#define MODEL_NAMING_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum module_place {
    MODULE_IN_LAYER,
    MODULE_IN_TRUNK,
    MODULE_AT_TOP,
    MODULE_BESIDE_LAYER, /* in the layer in GGUF, and in the trunk in safetensors */
};

struct module_name {
    const char *gguf;
    const char *safetensors;
    enum module_place place;
};

/* How an architecture's checkpoints are laid out in safetensors. Lists end with a zeroed item, and
 * may be NULL. */
struct naming {
    const char *trunk;      /* "model.", which some checkpoints leave off */
    const char *layers;     /* "layers." */
    bool transposed_layers; /* the layers' matrices are [input, output] */
    const struct module_name *modules;
    const struct naming *base; /* has the modules that are not listed here; or NULL */

    const char *const *other_trunks; /* in checkpoints that hold more than the language model */
    const char *const *other_parts;  /* how the names of the rest of those begin */
    const char *const *buffers;      /* how the names of tensors that are not weights end */
};

/* Some modules are several projections in one matrix. It is made of n_groups groups of rows (one,
 * if that is 0), each cut into n_parts equal runs. This is run `part` of each, n_rows in all. */
struct module {
    const char *name;
    uint32_t layer;
    uint32_t part;
    uint32_t n_parts;
    uint32_t n_rows;
    uint32_t n_groups;
    uint32_t expert; /* from 1, where each has tensors of its own */
};

enum { MODULE_NAME_BYTES = 128 };

/* Writes one of a module's possible names, less ".weight". Variant 0 is the usual one. False, with
 * nothing written, when there are no more. */
bool naming_module(const struct naming *naming, bool is_gguf, struct module module, size_t variant,
                   char name[MODULE_NAME_BYTES]);

/* Whether a tensor is a buffer, or belongs to something other than the language model. */
bool naming_passes_over(const struct naming *naming, const char *tensor_name);

/* The row of the stored matrix that is this row of the module. */
uint64_t naming_stored_row(struct module module, uint64_t row);

#endif
