/* Gemma 3: Llama with a norm on both sides of each block. Most layers see only a sliding window,
 * and have a rope of their own. */
#include "model/arch/arch.h"

#include <math.h>

enum { DEFAULT_PERIOD = 6, DEFAULT_QUERY_SCALAR = 256, N_LAYERS_OF_27B = 62 };

static const struct module_name MODULES[] = {
    {"post_attention_norm", "post_attention_layernorm", MODULE_IN_LAYER},
    {"ffn_norm", "pre_feedforward_layernorm", MODULE_IN_LAYER},
    {"post_ffw_norm", "post_feedforward_layernorm", MODULE_IN_LAYER},
    {0},
};

static const char *const TRUNKS[] = {"language_model.model.", "model.language_model.",
                                     "language_model.", NULL};
static const char *const VISION[] = {"vision_tower.", "multi_modal_projector.",
                                     "model.vision_tower.", "model.multi_modal_projector.", NULL};

static const struct naming NAMING = {
    "model.",
    "layers.",
    .modules = MODULES,
    .base = &LLAMA_NAMING,
    .other_trunks = TRUNKS,
    .other_parts = VISION,
};

static const struct rope_style GLOBAL_ROPE = {1e6, .layer_type = "full_attention"};
static const struct rope_style LOCAL_ROPE = {1e4, .layer_type = "sliding_attention",
                                             .is_local = true};

static void read_windows(struct metadata *m, struct hparams *h)
{
    struct setting pattern = {"sliding_window_pattern", "attention.sliding_window_pattern"};

    /* A layer's rope goes by its window, so one without would get the wrong rope. */
    if (json_is_null(json_object_get(m->json, "sliding_window")))
        metadata_fail(m, TENON_EUNSUPPORTED, "sliding_window is null, which is not supported");

    arch_read_windows(m, 0, h);
    if (metadata_has(m, SETTING("layer_types", NULL)))
        return;

    uint32_t period = metadata_count(m, pattern, DEFAULT_PERIOD);
    for (uint32_t layer = period - 1; layer < h->n_layers; layer += period)
        h->windows[layer] = 0;
}

/* GGUF does not hold it. Only the 27B model has one other than the width of its heads. */
static double read_query_scalar(struct metadata *m, const struct hparams *h)
{
    if (!m->gguf)
        return metadata_positive(m, SETTING("query_pre_attn_scalar", NULL), DEFAULT_QUERY_SCALAR);
    return h->n_layers == N_LAYERS_OF_27B ? (double)h->width / h->n_heads : h->head_width;
}

static void read_gemma3(struct metadata *m, struct hparams *h)
{
    /* Published checkpoints leave these to transformers' defaults. */
    h->n_heads = 8;
    h->n_kv_heads = 4;
    h->head_width = 256;
    h->max_context = 131072;
    h->tied = true;

    llama_read_sizes(m, GLOBAL_ROPE, h);
    rope_read(m, LOCAL_ROPE, h->head_width, h->max_context, &h->windowed_rope);
    read_windows(m, h);

    h->activation = arch_read_activation(m, "hidden_activation", "gelu_pytorch_tanh");
    h->attention_scale = (float)(1 / sqrt(read_query_scalar(m, h)));
    h->qkv_bias = metadata_flag(m, SETTING("attention_bias", NULL), false);
    h->output_bias = h->qkv_bias;
    h->qk_norm = true;
    h->norm.weight_offset = m->gguf ? 0 : 1; /* GGUF has added it */

    metadata_expect_number(m, SETTING("attn_logit_softcapping", "attn_logit_softcapping"), 0);
    metadata_expect_number(m, SETTING("final_logit_softcapping", "final_logit_softcapping"), 0);
    metadata_expect_flag(m, SETTING("use_bidirectional_attention", NULL), false);
}

static struct value one_layer(struct program *p, const struct hparams *h, struct value x,
                              uint32_t layer, bool narrows)
{
    struct value normed = build_norm(p, x, "attn_norm", h->norm, h->width);
    struct value asking = narrows ? build_pick(p, normed) : normed;
    struct value q = build_linear(p, asking, "attn_q", h->n_heads * h->head_width, h->qkv_bias);
    struct value mixed = llama_attend(p, h, normed, q, layer);
    struct value heard = build_linear(p, mixed, "attn_output", h->width, h->output_bias);

    x = narrows ? build_pick(p, x) : x;
    x = build_add(p, x, build_norm(p, heard, "post_attention_norm", h->norm, h->width));

    struct value fed = llama_feed_forward(p, h, build_norm(p, x, "ffn_norm", h->norm, h->width));
    return build_add(p, x, build_norm(p, fed, "post_ffw_norm", h->norm, h->width));
}

static struct value build_gemma3(struct program *p, const struct hparams *h)
{
    struct value x = build_embed_tokens(p, h->n_vocab, h->width, h->tied, sqrtf((float)h->width));

    x = build_layers(p, h, x, h->n_layers, one_layer);
    return build_head(p, build_norm(p, x, "output_norm", h->norm, h->width), h->tied);
}

const struct architecture ARCH_GEMMA3 = {
    "gemma3", "gemma3", &NAMING, read_gemma3, build_gemma3, .default_n_vocab = 262208,
};
