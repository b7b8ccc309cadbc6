/* Qwen3.5: gated delta-net layers, with gated attention in every few. The feed-forward network is
 * Llama's, or else routed experts beside a shared one. */
#include "model/arch/arch.h"

enum { QUERY, GATE, N_QUERY_PARTS };
enum { DEFAULT_PERIOD = 4 };

static const struct module_name MODULES[] = {
    {"attn_qkv", "linear_attn.in_proj_qkv", MODULE_IN_LAYER},
    {"attn_gate", "linear_attn.in_proj_z", MODULE_IN_LAYER},
    {"ssm_beta", "linear_attn.in_proj_b", MODULE_IN_LAYER},
    {"ssm_alpha", "linear_attn.in_proj_a", MODULE_IN_LAYER},
    {"ssm_conv1d", "linear_attn.conv1d", MODULE_IN_LAYER},
    {"ssm_a", "linear_attn.A_log", MODULE_IN_LAYER},
    {"ssm_dt.bias", "linear_attn.dt_bias", MODULE_IN_LAYER},
    {"ssm_norm", "linear_attn.norm", MODULE_IN_LAYER},
    {"ssm_out", "linear_attn.out_proj", MODULE_IN_LAYER},
    {"post_attention_norm", "post_attention_layernorm", MODULE_IN_LAYER},
    {"ffn_gate_inp_shexp", "mlp.shared_expert_gate", MODULE_IN_LAYER},
    {"ffn_gate_shexp", "mlp.shared_expert.gate_proj", MODULE_IN_LAYER},
    {"ffn_up_shexp", "mlp.shared_expert.up_proj", MODULE_IN_LAYER},
    {"ffn_down_shexp", "mlp.shared_expert.down_proj", MODULE_IN_LAYER},
    {0},
};

static const char *const TRUNKS[] = {"model.language_model.", "language_model.", NULL};
static const char *const OTHER_PARTS[] = {"model.visual.", "visual.", "mtp.", "model.mtp.", NULL};

const struct naming QWEN3_5_NAMING = {
    "model.",
    "layers.",
    .modules = MODULES,
    .base = &LLAMA_NAMING,
    .other_trunks = TRUNKS,
    .other_parts = OTHER_PARTS,
};

static void read_delta_net(struct metadata *m, struct delta_net *net)
{
    net->n_key_heads = metadata_count(m, SETTING("linear_num_key_heads", "ssm.group_count"), 16);
    net->n_value_heads =
        metadata_count(m, SETTING("linear_num_value_heads", "ssm.time_step_rank"), 32);
    net->key_width = metadata_count(m, SETTING("linear_key_head_dim", "ssm.state_size"), 128);
    net->n_taps = metadata_count(m, SETTING("linear_conv_kernel_dim", "ssm.conv_kernel"), 4);
    net->head_order = m->gguf ? TENON_HEADS_TILED : TENON_HEADS_GROUPED;

    /* GGUF gives the width of all value heads together. */
    net->value_width = metadata_count(m, SETTING("linear_value_head_dim", "ssm.inner_size"), 128);
    if (m->gguf && net->value_width % net->n_value_heads != 0)
        metadata_fail(m, TENON_EINVAL, "%u value heads cannot share an ssm.inner_size of %u evenly",
                      net->n_value_heads, net->value_width);
    else if (m->gguf)
        net->value_width /= net->n_value_heads;

    if (net->n_value_heads % net->n_key_heads != 0)
        metadata_fail(m, TENON_EINVAL, "%u value heads cannot share %u key heads evenly",
                      net->n_value_heads, net->n_key_heads);
    if ((uint64_t)net->n_value_heads * (net->key_width + net->value_width) > METADATA_MAX_COUNT)
        metadata_fail(m, TENON_ELIMIT, "the delta-net's heads are past the limit of %d columns",
                      METADATA_MAX_COUNT);
}

static void read_layers(struct metadata *m, struct hparams *h)
{
    struct setting n_drafts = {"mtp_num_hidden_layers", "nextn_predict_layers"};
    struct setting interval = {"full_attention_interval", "full_attention_interval"};
    uint32_t period = metadata_count(m, interval, DEFAULT_PERIOD);

    if (metadata_number(m, n_drafts, 0) != 0)
        h->n_draft_layers = metadata_count(m, n_drafts, METADATA_REQUIRED);
    if (m->gguf && h->n_draft_layers >= h->n_layers)
        metadata_fail(m, TENON_EINVAL, "%s leaves no layers for the model itself", n_drafts.gguf);
    else if (m->gguf)
        h->n_layers -= h->n_draft_layers;

    for (uint32_t layer = 0; layer < h->n_layers; layer++)
        h->is_recurrent[layer] = (layer + 1) % period != 0;
    arch_read_layer_types(m, "linear_attention", "attention.recurrent_layers", h->n_layers,
                          h->n_draft_layers, h->is_recurrent);
}

static void read_dense(struct metadata *m, struct hparams *h)
{
    h->head_width = 256;
    h->max_context = 32768;
    llama_read_sizes(m, (struct rope_style){.rotated_share = 0.25, .has_axes = true}, h);
    read_layers(m, h);
    read_delta_net(m, &h->delta_net);

    h->qk_norm = true;
    h->norm.weight_offset = m->gguf ? 0 : 1; /* GGUF has added it */
    metadata_expect_flag(m, SETTING("attention_bias", NULL), false);
    metadata_expect_flag(m, SETTING("attn_output_gate", NULL), true);
    if (arch_read_activation(m, "output_gate_type", "silu") != TENON_ACT_SILU)
        metadata_fail(m, TENON_EUNSUPPORTED, "output_gate_type is not supported unless it is silu");
}

static void read_mixture(struct metadata *m, struct hparams *h)
{
    struct setting shared = {"shared_expert_intermediate_size",
                             "expert_shared_feed_forward_length"};
    uint32_t shared_width = metadata_count(m, shared, METADATA_REQUIRED);

    h->ffn_width = shared_width;
    read_dense(m, h);
    h->ffn_width = shared_width;
    arch_read_experts(m, &h->experts);
    h->experts.over_chosen = true;
    metadata_expect_flag(m, SETTING("norm_topk_prob", "expert_weights_norm"), true);
}

static struct value feed_forward(struct program *p, const struct hparams *h, struct value x)
{
    struct value normed = build_norm(p, x, "post_attention_norm", h->norm, h->width);

    x = build_add(p, x, llama_feed_forward(p, h, normed));
    if (h->experts.n_experts == 0)
        return x;

    struct value score = build_scores(p, normed, "ffn_gate_inp_shexp", 1);
    struct value gate = build_linear(p, normed, "ffn_gate_shexp", h->ffn_width, false);
    struct value up = build_linear(p, normed, "ffn_up_shexp", h->ffn_width, false);
    struct value hidden = build_gate(p, h->activation, gate, up);
    struct value shared = build_linear(p, hidden, "ffn_down_shexp", h->width, false);
    struct value share = build_act(p, TENON_ACT_SIGMOID, score);

    return build_add(p, x, build_gate(p, TENON_ACT_IDENTITY, shared, share));
}

struct value qwen3_5_attention_layer(struct program *p, const struct hparams *h, struct value x,
                                     uint32_t layer, bool narrows)
{
    struct value normed = build_norm(p, x, "attn_norm", h->norm, h->width);
    struct value asking = narrows ? build_pick(p, normed) : normed;
    struct value q =
        build_linear_heads(p, asking, "attn_q", QUERY, N_QUERY_PARTS, h->n_heads, h->head_width);
    struct value gate =
        build_linear_heads(p, asking, "attn_q", GATE, N_QUERY_PARTS, h->n_heads, h->head_width);
    struct value mixed =
        build_gate(p, TENON_ACT_SIGMOID, gate, llama_attend(p, h, normed, q, layer));

    x = narrows ? build_pick(p, x) : x;
    x = build_add(p, x, build_linear(p, mixed, "attn_output", h->width, false));
    return feed_forward(p, h, x);
}

static struct value delta_net_layer(struct program *p, const struct hparams *h, struct value x,
                                    bool narrows)
{
    struct delta_net net = h->delta_net;
    uint32_t keys = net.n_key_heads * net.key_width;
    uint32_t values = net.n_value_heads * net.value_width;
    struct norm unit_length = {TENON_NORM_L2, .epsilon = 1e-6f};
    struct norm plain = {TENON_NORM_RMS, .epsilon = h->norm.epsilon};

    struct value normed = build_norm(p, x, "attn_norm", h->norm, h->width);
    struct value asking = narrows ? build_pick(p, normed) : normed;
    struct value qkv = build_linear(p, normed, "attn_qkv", 2 * keys + values, false);
    struct value gate = build_linear(p, asking, "attn_gate", values, false);
    struct value b = build_scores(p, normed, "ssm_beta", net.n_value_heads);
    struct value a = build_scores(p, normed, "ssm_alpha", net.n_value_heads);

    qkv = build_conv1d(p, qkv, "ssm_conv1d", net.n_taps, h->activation);
    struct value qk =
        build_norm(p, build_columns(qkv, 0, 2 * keys), NULL, unit_length, net.key_width);
    struct value q = build_columns(qk, 0, keys);
    struct value k = build_columns(qk, keys, keys);
    struct value v = build_columns(qkv, 2 * keys, values);
    struct value recalled = build_delta_rule(p, (struct value[]){q, k, v, a, b}, net);

    if (narrows) {
        recalled = build_pick(p, recalled);
        x = build_pick(p, x);
    }
    recalled = build_norm(p, recalled, "ssm_norm", plain, net.value_width);
    recalled = build_gate(p, TENON_ACT_SILU, gate, recalled);
    x = build_add(p, x, build_linear(p, recalled, "ssm_out", h->width, false));
    return feed_forward(p, h, x);
}

static struct value one_layer(struct program *p, const struct hparams *h, struct value x,
                              uint32_t layer, bool narrows)
{
    return h->is_recurrent[layer] ? delta_net_layer(p, h, x, narrows)
                                  : qwen3_5_attention_layer(p, h, x, layer, narrows);
}

static struct value build_qwen3_5(struct program *p, const struct hparams *h)
{
    struct value x = build_embed_tokens(p, h->n_vocab, h->width, h->tied, 1);

    x = build_layers(p, h, x, h->n_layers, one_layer);
    return build_head(p, build_norm(p, x, "output_norm", h->norm, h->width), h->tied);
}

const struct architecture ARCH_QWEN3_5 = {
    "qwen3_5", "qwen35", &QWEN3_5_NAMING, read_dense, .build = build_qwen3_5,
};
const struct architecture ARCH_QWEN3_5_MOE = {
    "qwen3_5_moe", "qwen35moe", &QWEN3_5_NAMING, read_mixture, .build = build_qwen3_5,
};
