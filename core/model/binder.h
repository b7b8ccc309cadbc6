/* binder.h: finds the weights that an architecture names, checks their shapes, and picks the type
 * in which each is handed over.
 *
 * The first error stays in `status`, and from then on every function gives NULL.
 */
#ifndef MODEL_BINDER_H
#define MODEL_BINDER_H

#include "model/model.h"
#include "model/naming.h"
#include "model/weight.h"

/* The tensors that one program is made of. To build another from the same files, change a copy. */
struct checkpoint {
    struct stored_table tensors;
    const struct naming *naming;
    bool is_gguf;

    uint32_t first_layer; /* the number in the tensors' names of the program's layer 0 */
    bool is_shared;       /* tensors that the program has no place for are another's */

    /* GGUF numbers a draft head's layers on from the model's own. */
    uint32_t first_draft_layer;
    uint32_t n_draft_layers;
};

struct tensor_use {
    bool is_bound;
    uint64_t n_rows_taken; /* of a matrix that several modules were merged into */
};

struct binder {
    const struct checkpoint *checkpoint;
    enum tenon_type quantize_to;
    int status;
    struct tenon_error *err;

    struct tensor_use *uses; /* for each stored tensor */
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

bool checkpoint_is_weight(const struct checkpoint *checkpoint, const struct stored_tensor *tensor);

/* The binder must stay where it is, and it owns the weights. */
void binder_init(struct binder *binder, const struct checkpoint *checkpoint,
                 const struct program_options *options, struct tenon_error *err);
void binder_free(struct binder *binder);

/* kind is "weight" or "bias", or NULL for a tensor that has only the module's name. */
bool binder_has(const struct binder *binder, struct module module, const char *kind);
const struct tenon_tensor *binder_vector(struct binder *binder, struct module module,
                                         const char *kind);
const struct tenon_tensor *binder_mapped_vector(struct binder *binder, struct module module,
                                                const char *kind, float (*map)(float));

/* Modules that GGUF may merge into one matrix must be bound in the order of their rows there. */
const struct tenon_tensor *binder_matrix(struct binder *binder, struct module module,
                                         uint32_t n_columns, bool may_quantize);

/* A convolution's weights [module.n_rows, n_taps], in F32 whatever is stored. */
const struct tenon_tensor *binder_taps(struct binder *binder, struct module module,
                                       uint32_t n_taps);

/* A matrix [module.n_rows, n_columns] for each expert, one under another. They may be stored so,
 * or one by one, or else as module.part of the module `fused`, unless that is NULL. */
const struct tenon_tensor *binder_experts(struct binder *binder, struct module module,
                                          const char *fused, uint32_t n_experts,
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
