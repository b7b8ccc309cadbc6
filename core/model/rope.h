/* rope.h: rotary position embeddings, and the scalings that stretch them to a longer context. */
#ifndef MODEL_ROPE_H
#define MODEL_ROPE_H

#include "model/metadata.h"

#include <tenon/program.h>

enum { ROPE_MAX_WIDTH = 1024 };

struct rope {
    enum tenon_rope_pairing pairing;
    uint32_t head_width;
    uint32_t width;       /* of the part that turns */
    uint32_t max_context; /* YaRN can raise it above the one that the model states */
    float scale;
    float frequencies[ROPE_MAX_WIDTH / 2];
};

/* What an architecture makes of the settings. A zeroed one is Llama's. */
struct rope_style {
    double theta;         /* if the settings give none */
    double rotated_share; /* likewise; with 0, only whole heads can turn */

    /* Pairs are shared out among the axes of an image. For text, all axes have one position. */
    bool has_axes;

    /* Where there is a rope for each type of layer. That of windowed layers is the local one. */
    const char *layer_type;
    bool is_local;
};

/* The pairing is left as TENON_ROPE_HALVES. */
void rope_read(struct metadata *metadata, struct rope_style style, uint32_t head_width,
               uint32_t max_context, struct rope *rope);

#endif
