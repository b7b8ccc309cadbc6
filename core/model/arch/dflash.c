/* DFlash (arXiv 2602.06036): a few Qwen3 layers over a block of masked tokens. In every layer, the
 * keys and values before the block are made from the same blend of the target's hidden states. */
#include "model/arch/heads.h"

#include "base/array.h"

#include <string.h>

enum { DEFAULT_HEAD_WIDTH = 128, DEFAULT_BLOCK_TOKENS = 16 };

static const struct module_name MODULES[] = {
    {"fc", "fc", MODULE_IN_TRUNK},
    {"enc.output_norm", "hidden_norm", MODULE_IN_TRUNK},
    {0},
};

static const char *const TRUNKS[] = {"model.", NULL};

static const struct naming NAMING = {
    "", "layers.", .modules = MODULES, .base = &LLAMA_NAMING, .other_trunks = TRUNKS,
};

static const struct setting TAPS = {"target_layer_ids", "target_layers"};
static const struct setting BLOCK_SIZE = {"block_size", "block_size"};

static void add_tap(struct metadata *m, int64_t layer, struct head_shape *shape)
{
    if (layer < 0 || layer >= ARCH_MAX_LAYERS || shape->n_taps == COUNT(shape->taps))
        metadata_fail(m, TENON_EINVAL, "%s must list at most %zu of the target's layers",
                      metadata_name(m, TAPS), COUNT(shape->taps));
    else
        shape->taps[shape->n_taps++] = (uint32_t)layer;
}

/* GGUF names a hidden state by the layer that it goes into. */
static void read_gguf_shape(struct metadata *m, struct head_shape *shape)
{
    const int32_t *layers = NULL;
    size_t count = 0;

    if (metadata_has(m, TAPS))
        m->status = gguf_get_i32s(m->gguf, "dflash.target_layers", &layers, &count, m->err);
    for (size_t i = 0; i < count; i++)
        add_tap(m, (int64_t)layers[i] - 1, shape);

    if (m->status == TENON_OK)
        m->status =
            gguf_get_u32(m->gguf, "tokenizer.ggml.mask_token_id", &shape->mask_token, m->err);
}

static void read_json_shape(struct metadata *m, struct head_shape *shape)
{
    const json_t *layers = jsonx_get(m->json, TAPS.json);
    double mask = metadata_number(m, SETTING("mask_token_id", NULL), -1);

    for (size_t i = 0; i < json_array_size(layers); i++) {
        const json_t *layer = json_array_get(layers, i);

        add_tap(m, json_is_integer(layer) ? json_integer_value(layer) : -1, shape);
    }
    if (mask >= 0 && mask < METADATA_MAX_COUNT)
        shape->mask_token = (uint32_t)mask;
}

/* In config.json these are in an object of their own, but for an older place of the block's size.
 */
static void read_shape(struct metadata *m, struct head_shape *shape)
{
    const json_t *config = m->json;

    shape->mask_token = TENON_NO_TOKEN;
    shape->block_tokens = metadata_count(m, BLOCK_SIZE, DEFAULT_BLOCK_TOKENS);
    if (metadata_has(m, SETTING("num_target_layers", NULL)))
        shape->n_target_layers = metadata_count(m, SETTING("num_target_layers", NULL), 0);

    m->json = jsonx_get(config, "dflash_config");
    (m->gguf ? read_gguf_shape : read_json_shape)(m, shape);
    shape->block_tokens = metadata_count(m, BLOCK_SIZE, shape->block_tokens);
    metadata_expect_number(m, SETTING("attention_value_scale", NULL), 1);
    metadata_expect_flag(m, SETTING("use_swa", NULL), false);
    m->json = config;

    if (shape->n_taps == 0)
        metadata_fail(m, TENON_EINVAL, "%s is missing or empty", metadata_name(m, TAPS));
    if (shape->mask_token == TENON_NO_TOKEN)
        metadata_fail(m, TENON_EINVAL, "mask_token_id is missing, or is no token");
    if (shape->block_tokens < 2)
        metadata_fail(m, TENON_EINVAL, "block_size must be at least 2");
}

/* Unless the settings say, a layer with a window is causal, and any other sees the whole block. */
static void read_masks(struct metadata *m, struct hparams *h)
{
    struct setting window = {"sliding_window", "attention.sliding_window"};
    struct setting causal = {"is_causal", "attention.causal"};
    bool slides[ARCH_MAX_LAYERS] = {0};

    arch_read_layer_types(m, "sliding_attention", "attention.sliding_window_pattern", h->n_layers,
                          0, slides);
    metadata_has(m, window);

    for (uint32_t layer = 0; layer < h->n_layers; layer++) {
        if (slides[layer])
            h->windows[layer] = metadata_count(m, window, METADATA_REQUIRED);
        h->is_bidirectional[layer] = !metadata_flag(m, causal, slides[layer]);
    }
}

static void read_dflash(struct metadata *m, struct hparams *h)
{
    if (m->gguf ? strcmp(m->prefix, "dflash") != 0 : !jsonx_get(m->json, "dflash_config"))
        metadata_fail(m, TENON_EINVAL, "this is not a DFlash draft model: %s",
                      m->gguf ? "its architecture is not dflash" : "dflash_config is missing");

    read_shape(m, &h->head);
    h->head_width = m->gguf ? 0 : DEFAULT_HEAD_WIDTH;
    llama_read_sizes(m, (struct rope_style){.rotated_share = 1, .has_axes = true}, h);
    read_masks(m, h);

    h->qk_norm = true;
    h->qkv_bias = metadata_flag(m, SETTING("attention_bias", NULL), false);
    metadata_expect_flag(m, SETTING("rope_is_neox_style", NULL), true);
    metadata_has(m, SETTING(NULL, "embedding_scale")); /* the target's own is used */
}

static int fit(struct head *head, struct tenon_error *err)
{
    const struct model_info *source = model_info(head->origin.source);
    const struct model_info *target = model_info(head->origin.target);
    const struct head_shape *shape = &model_layout(head->origin.source).hparams->head;

    if (shape->n_target_layers > 0 && shape->n_target_layers != target->n_layers)
        return fail(err, TENON_EINVAL, "it is for a target of %u layers, and this one has %u",
                    shape->n_target_layers, target->n_layers);
    if (!source->is_gguf && source->n_vocab != target->n_vocab)
        return fail(err, TENON_EINVAL,
                    "it is for a vocabulary of %u tokens, and the target's has %u", source->n_vocab,
                    target->n_vocab);
    if (shape->mask_token >= target->n_vocab)
        return fail(err, TENON_EINVAL, "its mask token is %u, past the target's %u tokens",
                    shape->mask_token, target->n_vocab);

    head->shape = *shape;
    return TENON_OK;
}

/* A program has no op that joins rows, so the context's rows go through the layers too. `context`
 * is zero in the block, `in_block` is zero outside it, and only their sum is ever stored. */
static struct value one_layer(struct program *p, const struct hparams *h, struct value x,
                              struct value context, struct value in_block, uint32_t layer)
{
    bool narrows = layer + 1 == h->n_layers;

    build_set_layer(p, layer);
    struct value normed = build_norm(p, x, "attn_norm", h->norm, h->width);
    struct value seen = build_add(p, context, build_gate(p, TENON_ACT_IDENTITY, normed, in_block));
    struct value asking = narrows ? build_pick(p, normed) : normed;
    struct value q = build_linear(p, asking, "attn_q", h->n_heads * h->head_width, h->qkv_bias);
    struct value mixed = llama_attend(p, h, seen, q, layer);

    x = narrows ? build_pick(p, x) : x;
    x = build_add(p, x, build_linear(p, mixed, "attn_output", h->width, h->qkv_bias));
    return build_add(p, x,
                     llama_feed_forward(p, h, build_norm(p, x, "ffn_norm", h->norm, h->width)));
}

static struct value build(struct program *p, struct head *head)
{
    const struct hparams *h = model_layout(head->origin.source).hparams;
    struct value tapped = build_input(p, head->shape.n_taps * h->width);
    struct value in_block = build_input(p, 1);

    struct value context = build_linear(p, tapped, "fc", h->width, false);
    context = build_norm(p, context, "enc.output_norm", h->norm, h->width);

    struct value x = head_embed(p, head);
    for (uint32_t layer = 0; layer < h->n_layers; layer++)
        x = one_layer(p, h, x, context, in_block, layer);
    return head_logits(p, head, build_norm(p, x, "output_norm", h->norm, h->width));
}

static const struct architecture ARCH_DFLASH = {"dflash", "dflash", &NAMING, .read = read_dflash};

const struct head_kind HEAD_DFLASH = {&ARCH_DFLASH, fit, build};
