/* heads.h: the kinds of draft head. Each fits itself to a target, and writes its program. */
#ifndef MODEL_ARCH_HEADS_H
#define MODEL_ARCH_HEADS_H

#include "model/arch/arch.h"

struct head {
    struct head_origin origin;
    struct head_shape shape;
    struct checkpoint checkpoint; /* a copy of the source's, for the kind to change */
    struct program *program;
};

struct head_kind {
    const struct architecture *architecture; /* of its files, unless they are a whole model's */

    /* Sets the shape, or says why the source has no such head for the target. */
    int (*fit)(struct head *head, struct tenon_error *err);

    /* Returns the logits. */
    struct value (*build)(struct program *program, struct head *head);
};

/* The target's embedding of each row's token, and the target's head. */
struct value head_embed(struct program *program, const struct head *head);
struct value head_logits(struct program *program, const struct head *head, struct value x);

#endif
