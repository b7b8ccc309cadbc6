/* Llama: pre-norm layers of grouped-query attention with RoPE, and a gated feed-forward network. */
#include "model/arch/arch.h"

#include <math.h>

static const struct module_name MODULES[] = {
    {"token_embd", "embed_tokens", MODULE_IN_TRUNK},
    {"rope_freqs", NULL, MODULE_IN_TRUNK},
    {"attn_norm", "input_layernorm", MODULE_IN_LAYER},
    {"attn_q", "self_attn.q_proj", MODULE_IN_LAYER},
    {"attn_k", "self_attn.k_proj", MODULE_IN_LAYER},
    {"attn_v", "self_attn.v_proj", MODULE_IN_LAYER},
    {"attn_q_norm", "self_attn.q_norm", MODULE_IN_LAYER},
    {"attn_k_norm", "self_attn.k_norm", MODULE_IN_LAYER},
    {"attn_output", "self_attn.o_proj", MODULE_IN_LAYER},
    {"ffn_norm", "post_attention_layernorm", MODULE_IN_LAYER},
    {"ffn_gate", "mlp.gate_proj", MODULE_IN_LAYER},
    {"ffn_up", "mlp.up_proj", MODULE_IN_LAYER},
    {"ffn_down", "mlp.down_proj", MODULE_IN_LAYER},
    {"ffn_gate_inp", "mlp.gate", MODULE_IN_LAYER},
    {"ffn_gate_exps", "mlp.experts.gate_proj", MODULE_IN_LAYER},
    {"ffn_up_exps", "mlp.experts.up_proj", MODULE_IN_LAYER},
    {"ffn_gate_up_exps", "mlp.experts.gate_up_proj", MODULE_IN_LAYER},
    {"ffn_down_exps", "mlp.experts.down_proj", MODULE_IN_LAYER},
    {"output_norm", "norm", MODULE_IN_TRUNK},
    {"output", "lm_head", MODULE_AT_TOP},
    {0},
};

static const char *const BUFFERS[] = {"rotary_emb.inv_freq", NULL};

const struct naming LLAMA_NAMING = {"model.", "layers.", .modules = MODULES, .buffers = BUFFERS};

static uint32_t or_else(uint32_t value, uint32_t fallback)
{
    return value > 0 ? value : fallback;
}

static void read_heads(struct metadata *m, struct hparams *h)
{
    h->n_heads =
        metadata_count(m, SETTING("num_attention_heads", "attention.head_count"), h->n_heads);
    h->n_kv_heads = metadata_count(m, SETTING("num_key_value_heads", "attention.head_count_kv"),
                                   or_else(h->n_kv_heads, h->n_heads));
    h->head_width = metadata_count(m, SETTING("head_dim", "attention.key_length"),
                                   or_else(h->head_width, h->width / h->n_heads));
    h->attention_scale = 1 / sqrtf((float)h->head_width);
    metadata_expect_number(m, SETTING(NULL, "attention.value_length"), h->head_width);

    if (h->n_heads % h->n_kv_heads != 0)
        metadata_fail(m, TENON_EINVAL, "%u attention heads cannot share %u key-value heads evenly",
                      h->n_heads, h->n_kv_heads);
    if ((uint64_t)h->n_heads * h->head_width > METADATA_MAX_COUNT)
        metadata_fail(m, TENON_ELIMIT, "%u heads of width %u are past the limit of %d columns",
                      h->n_heads, h->head_width, METADATA_MAX_COUNT);
}

void llama_read_sizes(struct metadata *m, struct rope_style rope, struct hparams *h)
{
    h->n_layers = arch_read_n_layers(m, "num_hidden_layers");
    h->width = metadata_count(m, SETTING("hidden_size", "embedding_length"), METADATA_REQUIRED);
    h->ffn_width =
        metadata_count(m, SETTING("intermediate_size", "feed_forward_length"), h->ffn_width);
    h->activation = arch_read_activation(m, "hidden_act", "silu");
    h->tied = metadata_flag(m, SETTING("tie_word_embeddings", NULL), h->tied || m->gguf);
    h->norm.kind = TENON_NORM_RMS;
    h->norm.epsilon = (float)metadata_positive(
        m, SETTING("rms_norm_eps", "attention.layer_norm_rms_epsilon"), 1e-6);
    read_heads(m, h);

    uint32_t context = metadata_count(m, SETTING("max_position_embeddings", "context_length"),
                                      or_else(h->max_context, 2048));
    rope_read(m, rope, h->head_width, context, &h->rope);
    h->max_context = h->rope.max_context;
}

void llama_read_shape(struct metadata *m, uint32_t default_head_width, struct hparams *h)
{
    h->head_width = default_head_width;
    llama_read_sizes(m, (struct rope_style){0}, h);
}

static void read_llama(struct metadata *m, struct hparams *h)
{
    llama_read_shape(m, 0, h);
    h->qkv_bias = metadata_flag(m, SETTING("attention_bias", NULL), false);
    h->output_bias = h->qkv_bias;
    h->ffn_bias = metadata_flag(m, SETTING("mlp_bias", NULL), false);

    /* GGUF interleaves the halves of each head in Q and K, and files Mistral under this name. */
    if (m->gguf) {
        h->rope.pairing = TENON_ROPE_ADJACENT;
        arch_read_windows(m, 0, h);
    }
}

struct value llama_attend(struct program *p, const struct hparams *h, struct value normed,
                          struct value q, uint32_t layer)
{
    struct attention heads = {h->n_heads, h->n_kv_heads, h->attention_scale, h->windows[layer],
                              h->is_bidirectional[layer]};
    const struct rope *rope = heads.window && h->windowed_rope.width ? &h->windowed_rope : &h->rope;

    struct value k = build_linear(p, normed, "attn_k", h->n_kv_heads * h->head_width, h->qkv_bias);
    struct value v = build_linear(p, normed, "attn_v", h->n_kv_heads * h->head_width, h->qkv_bias);

    if (h->qk_norm) {
        q = build_norm(p, q, "attn_q_norm", h->norm, h->head_width);
        k = build_norm(p, k, "attn_k_norm", h->norm, h->head_width);
    }
    q = build_rope(p, q, rope);
    k = build_rope(p, k, rope);
    return build_attend(p, q, k, v, heads);
}

struct value llama_feed_forward(struct program *p, const struct hparams *h, struct value normed)
{
    if (h->experts.n_experts > 0)
        return build_experts(p, normed, h->experts, h->activation);

    struct value gate = build_linear(p, normed, "ffn_gate", h->ffn_width, h->ffn_bias);
    struct value up = build_linear(p, normed, "ffn_up", h->ffn_width, h->ffn_bias);
    struct value hidden = build_gate(p, h->activation, gate, up);

    return build_linear(p, hidden, "ffn_down", h->width, h->ffn_bias);
}

static struct value one_layer(struct program *p, const struct hparams *h, struct value x,
                              uint32_t layer, bool narrows)
{
    struct value normed = build_norm(p, x, "attn_norm", h->norm, h->width);
    struct value asking = narrows ? build_pick(p, normed) : normed;
    struct value q = build_linear(p, asking, "attn_q", h->n_heads * h->head_width, h->qkv_bias);
    struct value mixed = llama_attend(p, h, normed, q, layer);

    x = narrows ? build_pick(p, x) : x;
    x = build_add(p, x, build_linear(p, mixed, "attn_output", h->width, h->output_bias));

    normed = build_norm(p, x, "ffn_norm", h->norm, h->width);
    return build_add(p, x, llama_feed_forward(p, h, normed));
}

struct value llama_build(struct program *p, const struct hparams *h)
{
    struct value x = build_embed_tokens(p, h->n_vocab, h->width, h->tied, 1);

    x = build_layers(p, h, x, h->n_layers, one_layer);
    return build_head(p, build_norm(p, x, "output_norm", h->norm, h->width), h->tied);
}

const struct architecture ARCH_LLAMA = {
    "llama", "llama", &LLAMA_NAMING, read_llama, llama_build, .interleaved_in_gguf = true,
};
