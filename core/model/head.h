/* head.h: draft heads, the small programs that guess tokens from a target's hidden states.
 *
 * tenon/models.h says what the inputs and outputs of each kind are.
 */
#ifndef MODEL_HEAD_H
#define MODEL_HEAD_H

#include "model/model.h"

enum { HEAD_MAX_TAPS = 32 };

struct head;
struct head_kind;

extern const struct head_kind HEAD_DFLASH, HEAD_MTP;

/* What a draft head asks of its target, and of the drafter that runs it. */
struct head_shape {
    uint32_t n_target_layers; /* 0 if its files do not say */
    uint32_t n_taps;
    uint32_t taps[HEAD_MAX_TAPS];
    uint32_t block_tokens;
    uint32_t mask_token;
};

/* These must outlive the head. */
struct head_origin {
    const struct model *source; /* has its weights, and may be the target */
    const struct model *target;
    const struct program *target_program; /* lends its embedding and its head */
};

/* Whether its files hold nothing else, rather than a whole model. */
bool head_stands_alone(const struct head_kind *kind);

/* As model_open(), for files that hold a head of this kind. */
int head_open_source(const struct head_kind *kind, const char *path, struct model **out,
                     struct tenon_error *err);

/* Reads no weights. A head that does not fit the target is refused, with the cause. */
int head_new(const struct head_kind *kind, struct head_origin origin, enum tenon_type quantize_to,
             struct head **out, struct tenon_error *err);
void head_free(struct head *head);

const struct head_shape *head_shape(const struct head *head);
const struct tenon_program *head_program(const struct head *head);

#endif
