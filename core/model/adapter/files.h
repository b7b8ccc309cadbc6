/* files.h: an open adapter, before it meets a model. */
#ifndef MODEL_ADAPTER_FILES_H
#define MODEL_ADAPTER_FILES_H

#include "base/arena.h"
#include "base/buf.h"
#include "model/adapter.h"
#include "model/stored.h"

/* The ends of the names of a module's two matrices. */
struct factor_names {
    const char *down;
    const char *up;
};

struct adapter {
    struct stored_table tensors;
    const struct factor_names *factors;
    uint64_t weight_bytes; /* from the start of the tensors' file */

    struct gguf *gguf;
    const char *gguf_architecture;
    double gguf_alpha;

    struct safetensors *safetensors;
    struct buf config_text;
    struct peft_config *config;

    struct arena arena; /* of the deltas */
};

/* PEFT saves the frozen head beside an adapter on it. */
#define PEFT_HEAD_COPY "base_model.model.lm_head.base_layer.weight"

#endif
