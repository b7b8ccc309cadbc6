/* binder.h: finds the weights that an architecture names, checks their shapes, and picks the type
 * in which each is handed over.
 *
 * Architectures name modules as GGUF does ("attn_q"). The first error stays in `status`, and from
 * then on every function gives NULL.
 */
#ifndef MODEL_BINDER_H
#define MODEL_BINDER_H

#include "model/model.h"
#include "model/weight.h"

enum module_place { MODULE_IN_LAYER, MODULE_IN_TRUNK, MODULE_AT_TOP };

struct module_name {
    const char *gguf;
    const char *safetensors;
    enum module_place place;
};

/* How an architecture's checkpoints are laid out in safetensors. */
struct naming {
    const char *trunk;                 /* "model.", which some checkpoints leave off */
    const char *layers;                /* "layers." */
    bool transposed_layers;            /* the layers' matrices are [input, output] */
    const struct module_name *modules; /* up to a zeroed one */
    const char *const *buffers; /* endings of the names of tensors that are not weights, to NULL */
};

struct checkpoint {
    struct stored_table tensors;
    const struct naming *naming;
    bool is_gguf;
};

/* Some modules are several projections in one matrix: this is `part` of `n_parts` equal runs of
 * rows, each of n_rows. */
struct module {
    const char *name;
    uint32_t layer;
    uint32_t part;
    uint32_t n_parts;
    uint32_t n_rows;
};

struct binder {
    const struct checkpoint *checkpoint;
    enum tenon_type quantize_to;
    int status;
    struct tenon_error *err;

    bool *used; /* for each stored tensor */
    struct weight_progress progress;
    struct tenon_tensor **weights;
    size_t n_weights;
    size_t capacity;
    const struct tenon_tensor *token_table;
    const struct stored_tensor *stored_token_table;
};

#define binder_fail(binder, code, ...)                                                             \
    ((binder)->status == TENON_OK                                                                  \
         ? (void)((binder)->status = fail((binder)->err, (code), __VA_ARGS__))                     \
         : (void)0)

enum { MODULE_NAME_BYTES = 96 };

/* Writes the usual name of a module, less ".weight". Returns the length of the trunk in it. */
size_t naming_module(const struct naming *naming, bool is_gguf, struct module module,
                     char name[MODULE_NAME_BYTES]);

bool checkpoint_is_weight(const struct checkpoint *checkpoint, const struct stored_tensor *tensor);

/* The binder must stay where it is, and it owns the weights. */
void binder_init(struct binder *binder, const struct checkpoint *checkpoint,
                 const struct program_options *options, struct tenon_error *err);
void binder_free(struct binder *binder);

/* kind is "weight" or "bias". */
bool binder_has(const struct binder *binder, struct module module, const char *kind);
const struct tenon_tensor *binder_vector(struct binder *binder, struct module module,
                                         const char *kind);
const struct tenon_tensor *binder_matrix(struct binder *binder, struct module module,
                                         uint32_t n_columns);

const struct tenon_tensor *binder_position_table(struct binder *binder, uint32_t n_positions,
                                                 uint32_t width);

/* If they are tied, the head is the token table, which must be bound first. */
const struct tenon_tensor *binder_token_table(struct binder *binder, uint32_t n_tokens,
                                              uint32_t width, bool tied);
const struct tenon_tensor *binder_head(struct binder *binder, bool tied);

/* Reads a small GGUF vector now, for the core's own use. False if it is absent or bad. */
bool binder_read_constants(struct binder *binder, const char *name, uint32_t count, float *out);

/* Refuses a weight that nothing has bound, since leaving it out would change the result. */
void binder_refuse_rest(struct binder *binder);

#endif
