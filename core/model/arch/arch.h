/* arch.h: the architectures. Each reads its settings, and writes its program from them. */
#ifndef MODEL_ARCH_ARCH_H
#define MODEL_ARCH_ARCH_H

#include "model/builder.h"
#include "model/metadata.h"

enum { ARCH_MAX_LAYERS = 1024 };

struct hparams {
    uint32_t n_vocab;
    uint32_t n_layers;
    uint32_t max_context;
    uint32_t width;
    uint32_t ffn_width;
    uint32_t n_heads;
    uint32_t n_kv_heads;
    uint32_t head_width;
    uint32_t windows[ARCH_MAX_LAYERS]; /* 0 for a layer that sees everything */

    struct norm norm;
    struct rope rope;
    enum tenon_activation activation;

    bool tied;
    bool qkv_bias;
    bool output_bias;
    bool ffn_bias;
    bool qk_norm;
    bool scale_by_width; /* attention scores are divided by the root of the head's width */
    bool scale_by_layer; /* and by the layer's number, counted from 1 */
};

struct architecture {
    const char *name;      /* model_type in config.json */
    const char *gguf_name; /* general.architecture */
    const struct naming *naming;

    /* hparams comes zeroed, apart from n_vocab. */
    void (*read)(struct metadata *metadata, struct hparams *hparams);

    /* Returns the logits. */
    struct value (*build)(struct program *program, const struct hparams *hparams);

    bool interleaved_in_gguf; /* the halves of each head in Q and K */
};

/* What an adapter has to know of a model, beside its program. */
struct model_layout {
    const struct architecture *architecture;
    uint32_t head_width;
    bool is_gguf;
};

struct model_layout model_layout(const struct model *model);

extern const struct architecture ARCH_GPT2, ARCH_LLAMA, ARCH_MISTRAL, ARCH_QWEN2, ARCH_QWEN3;

/* Refuses any other name, with a list of those that there are. */
int arch_find(const char *name, const struct architecture **out, struct tenon_error *err);

/* Settings that several architectures share. */
uint32_t arch_read_n_layers(struct metadata *metadata, const char *json_name);
enum tenon_activation arch_read_activation(struct metadata *metadata, const char *json_name,
                                           const char *fallback);

/* Gives the window to the layers that layer_types names, or else to those from first_layer on. */
void arch_read_windows(struct metadata *metadata, uint32_t first_layer, struct hparams *hparams);

/* Llama's parts, for the architectures that descend from it. A default_head_width of 0 shares the
 * model's width among the heads. */
extern const struct naming LLAMA_NAMING;
void llama_read_shape(struct metadata *metadata, uint32_t default_head_width,
                      struct hparams *hparams);
struct value llama_build(struct program *program, const struct hparams *hparams);

#endif
