/* Qwen2 is Llama with biases on Q, K and V. Qwen3 norms each head of Q and K instead. Both may give
 * their later layers a sliding window. Qwen3-MoE has experts in place of each feed-forward network.
 */
#include "model/arch/arch.h"

/* What transformers takes when the setting is left out. */
enum { DEFAULT_FULL_LAYERS = 28, QWEN3_DEFAULT_HEAD_WIDTH = 128 };

static void read_windows(struct metadata *m, struct hparams *h)
{
    struct setting full_layers = {"max_window_layers", NULL};

    if (!metadata_flag(m, SETTING("use_sliding_window", NULL), false))
        return;

    if (metadata_number(m, full_layers, DEFAULT_FULL_LAYERS) == 0)
        arch_read_windows(m, 0, h);
    else
        arch_read_windows(m, metadata_count(m, full_layers, DEFAULT_FULL_LAYERS), h);
}

static void read_qwen2(struct metadata *m, struct hparams *h)
{
    llama_read_shape(m, 0, h);
    read_windows(m, h);
    h->qkv_bias = true;
}

static void read_qwen3_attention(struct metadata *m, struct hparams *h)
{
    h->qkv_bias = metadata_flag(m, SETTING("attention_bias", NULL), false);
    h->output_bias = h->qkv_bias;
    h->qk_norm = true;
}

static void read_qwen3(struct metadata *m, struct hparams *h)
{
    llama_read_shape(m, m->gguf ? 0 : QWEN3_DEFAULT_HEAD_WIDTH, h);
    read_qwen3_attention(m, h);
    read_windows(m, h);
}

static void read_qwen3_moe(struct metadata *m, struct hparams *h)
{
    arch_read_experts(m, &h->experts);
    h->experts.over_chosen =
        metadata_flag(m, SETTING("norm_topk_prob", "expert_weights_norm"), m->gguf != NULL);

    /* Qwen3-Coder says that it has no shared expert. */
    metadata_expect_number(m, SETTING(NULL, "expert_shared_feed_forward_length"), 0);

    h->ffn_width = h->experts.width; /* no layer has a use for it */
    llama_read_shape(m, 0, h);
    read_qwen3_attention(m, h);
    if (metadata_flag(m, SETTING("use_sliding_window", NULL), false))
        arch_read_windows(m, 0, h);
}

const struct architecture ARCH_QWEN2 = {
    "qwen2", "qwen2", &LLAMA_NAMING, read_qwen2, llama_build, .interleaved_in_gguf = false,
};
const struct architecture ARCH_QWEN3 = {
    "qwen3", "qwen3", &LLAMA_NAMING, read_qwen3, llama_build, .interleaved_in_gguf = false,
};
const struct architecture ARCH_QWEN3_MOE = {
    "qwen3_moe", "qwen3moe", &LLAMA_NAMING, read_qwen3_moe, .build = llama_build,
};
