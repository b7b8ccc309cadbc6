/* arch.h: the architectures. Each reads its settings, and writes its program from them. */
#ifndef MODEL_ARCH_ARCH_H
#define MODEL_ARCH_ARCH_H

#include "model/builder.h"
#include "model/head.h"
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
    bool is_recurrent[ARCH_MAX_LAYERS];
    bool is_bidirectional[ARCH_MAX_LAYERS];
    uint32_t n_draft_layers; /* of a head that the checkpoint has for predicting further tokens */

    struct norm norm;
    struct rope rope;
    struct rope windowed_rope;  /* if its width is not 0 */
    struct experts experts;     /* if there are any, ffn_width is that of a shared one */
    struct delta_net delta_net; /* of the recurrent layers */
    struct head_shape head;     /* of files that hold a draft head alone */
    float attention_scale;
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

    /* Returns the logits. NULL for a draft head, which model/head.h builds. */
    struct value (*build)(struct program *program, const struct hparams *hparams);

    bool interleaved_in_gguf; /* the halves of each head in Q and K */
    uint32_t default_n_vocab; /* for config.json, where 0 requires one */
};

/* What adapters and draft heads have to know of a model. All of it lives as long as the model. */
struct model_layout {
    const struct architecture *architecture;
    const struct hparams *hparams;
    const struct checkpoint *checkpoint;
};

struct model_layout model_layout(const struct model *model);

/* As model_open(), with an architecture in place of the one that the files name, or NULL. */
int model_open_as(const char *path, const struct architecture *architecture, struct model **out,
                  struct tenon_error *err);

extern const struct architecture ARCH_GEMMA3, ARCH_GPT2, ARCH_LLAMA, ARCH_MISTRAL, ARCH_QWEN2,
    ARCH_QWEN3, ARCH_QWEN3_MOE, ARCH_QWEN3_5, ARCH_QWEN3_5_MOE;

/* Takes either of its names, or the first with "_text" after it. Refuses any other, with a list of
 * those that there are. */
int arch_find(const char *name, const struct architecture **out, struct tenon_error *err);

/* Settings that several architectures share. */
uint32_t arch_read_n_layers(struct metadata *metadata, const char *json_name);
enum tenon_activation arch_read_activation(struct metadata *metadata, const char *json_name,
                                           const char *fallback);

void arch_read_experts(struct metadata *metadata, struct experts *experts);

/* Marks the layers that layer_types gives this type, and refuses any other but full attention. In
 * GGUF the list is the key `flags`, with n_extra more layers. False if there is no list. */
bool arch_read_layer_types(struct metadata *metadata, const char *type, const char *flags,
                           uint32_t n_layers, uint32_t n_extra, bool *marks);

/* Gives the window to the layers that layer_types names, or else to those from first_layer on. */
void arch_read_windows(struct metadata *metadata, uint32_t first_layer, struct hparams *hparams);

/* Llama's parts, for the architectures that descend from it. */
extern const struct naming LLAMA_NAMING;

/* Whatever hparams already holds is the default for a setting that is left out. */
void llama_read_sizes(struct metadata *metadata, struct rope_style rope, struct hparams *hparams);

/* The same with Llama's rope. A default_head_width of 0 shares the model's width among the heads.
 */
void llama_read_shape(struct metadata *metadata, uint32_t default_head_width,
                      struct hparams *hparams);

/* From the normed stream and its queries, to the heads' results before the output projection. */
struct value llama_attend(struct program *program, const struct hparams *hparams,
                          struct value normed, struct value q, uint32_t layer);

/* From the normed stream to what is added to the stream: the gated network, or else the experts. */
struct value llama_feed_forward(struct program *program, const struct hparams *hparams,
                                struct value normed);

struct value llama_build(struct program *program, const struct hparams *hparams);

/* Qwen3.5's layer of gated attention and its feed-forward network, which its draft head has too. */
extern const struct naming QWEN3_5_NAMING;
layer_builder qwen3_5_attention_layer;

#endif
