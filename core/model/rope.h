/* rope.h: rotary position embeddings, and the scalings that stretch them to a longer context. */
#ifndef MODEL_ROPE_H
#define MODEL_ROPE_H

#include "model/metadata.h"

#include <tenon/program.h>

enum { ROPE_MAX_WIDTH = 1024 };

struct rope {
    enum tenon_rope_pairing pairing;
    uint32_t width;
    uint32_t max_context; /* YaRN can raise it above the one that the model states */
    float scale;
    float frequencies[ROPE_MAX_WIDTH / 2];
};

/* Whole heads are rotated. The pairing is left as TENON_ROPE_HALVES. */
void rope_read(struct metadata *metadata, uint32_t head_width, uint32_t max_context,
               struct rope *rope);

#endif
