/* GPT-2: learned positions, layer norms, and a bias on every projection. */
#include "model/arch/arch.h"

#include <math.h>

enum { QUERY, KEY, VALUE, N_QKV_PARTS };

static const struct module_name MODULES[] = {
    {"token_embd", "wte", MODULE_IN_TRUNK},
    {"position_embd", "wpe", MODULE_IN_TRUNK},
    {"attn_norm", "ln_1", MODULE_IN_LAYER},
    {"attn_qkv", "attn.c_attn", MODULE_IN_LAYER},
    {"attn_output", "attn.c_proj", MODULE_IN_LAYER},
    {"ffn_norm", "ln_2", MODULE_IN_LAYER},
    {"ffn_up", "mlp.c_fc", MODULE_IN_LAYER},
    {"ffn_down", "mlp.c_proj", MODULE_IN_LAYER},
    {"output_norm", "ln_f", MODULE_IN_TRUNK},
    {"output", "lm_head", MODULE_AT_TOP},
    {0},
};

/* The causal mask. */
static const char *const BUFFERS[] = {".attn.bias", ".attn.masked_bias", NULL};

static const struct naming NAMING = {
    "transformer.", "h.", .transposed_layers = true, .modules = MODULES, .buffers = BUFFERS,
};

static void read_gpt2(struct metadata *m, struct hparams *h)
{
    h->n_layers = arch_read_n_layers(m, "n_layer");
    h->max_context = metadata_count(m, SETTING("n_positions", "context_length"), 1024);
    h->width = metadata_count(m, SETTING("n_embd", "embedding_length"), METADATA_REQUIRED);
    h->ffn_width = metadata_count(m, SETTING("n_inner", "feed_forward_length"), 4 * h->width);
    h->activation = arch_read_activation(m, "activation_function", "gelu_new");
    h->tied = metadata_flag(m, SETTING("tie_word_embeddings", NULL), true);
    h->norm.kind = TENON_NORM_LAYER;
    h->norm.epsilon = (float)metadata_positive(
        m, SETTING("layer_norm_epsilon", "attention.layer_norm_epsilon"), 1e-5);

    h->n_heads = metadata_count(m, SETTING("n_head", "attention.head_count"), METADATA_REQUIRED);
    h->head_width = h->width / h->n_heads;
    h->scale_by_width = metadata_flag(m, SETTING("scale_attn_weights", NULL), true);
    h->scale_by_layer = metadata_flag(m, SETTING("scale_attn_by_inverse_layer_idx", NULL), false);
    metadata_expect_number(m, SETTING(NULL, "attention.head_count_kv"), h->n_heads);
    metadata_expect_flag(m, SETTING("add_cross_attention", NULL), false);

    if (h->width % h->n_heads != 0)
        metadata_fail(m, TENON_EINVAL, "%u attention heads cannot share a width of %u evenly",
                      h->n_heads, h->width);
}

static struct value attention(struct program *p, const struct hparams *h, struct value x,
                              uint32_t layer, bool narrows)
{
    struct attention heads = {.n_heads = h->n_heads, .n_kv_heads = h->n_heads, .scale = 1};

    if (h->scale_by_width)
        heads.scale /= sqrtf((float)h->head_width);
    if (h->scale_by_layer)
        heads.scale /= (float)(layer + 1);

    struct value normed = build_norm(p, x, "attn_norm", h->norm, h->width);
    struct value asking = narrows ? build_pick(p, normed) : normed;
    struct value q = build_linear_part(p, asking, "attn_qkv", QUERY, N_QKV_PARTS, h->width, true);
    struct value k = build_linear_part(p, normed, "attn_qkv", KEY, N_QKV_PARTS, h->width, true);
    struct value v = build_linear_part(p, normed, "attn_qkv", VALUE, N_QKV_PARTS, h->width, true);

    struct value mixed = build_attend(p, q, k, v, heads);
    struct value kept = narrows ? build_pick(p, x) : x;
    return build_add(p, kept, build_linear(p, mixed, "attn_output", h->width, true));
}

static struct value feed_forward(struct program *p, const struct hparams *h, struct value x)
{
    struct value normed = build_norm(p, x, "ffn_norm", h->norm, h->width);
    struct value up = build_linear(p, normed, "ffn_up", h->ffn_width, true);
    struct value hidden = build_act(p, h->activation, up);

    return build_add(p, x, build_linear(p, hidden, "ffn_down", h->width, true));
}

static struct value one_layer(struct program *p, const struct hparams *h, struct value x,
                              uint32_t layer, bool narrows)
{
    return feed_forward(p, h, attention(p, h, x, layer, narrows));
}

static struct value build_gpt2(struct program *p, const struct hparams *h)
{
    struct value tokens = build_embed_tokens(p, h->n_vocab, h->width, h->tied, 1);
    struct value x = build_add(p, tokens, build_embed_positions(p, h->max_context, h->width));

    x = build_layers(p, h, x, h->n_layers, one_layer);
    return build_head(p, build_norm(p, x, "output_norm", h->norm, h->width), h->tied);
}

const struct architecture ARCH_GPT2 = {
    "gpt2", "gpt2", &NAMING, read_gpt2, build_gpt2, .interleaved_in_gguf = false,
};
