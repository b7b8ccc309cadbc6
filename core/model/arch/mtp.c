/* Qwen3.5's multi-token head: one more layer of gated attention, over a hidden state joined with
 * the embedding of the token that followed it. */
#include "model/arch/heads.h"

#include <stdio.h>

static const struct module_name MODULES[] = {
    {"nextn.eh_proj", "fc", MODULE_BESIDE_LAYER},
    {"nextn.enorm", "pre_fc_norm_embedding", MODULE_BESIDE_LAYER},
    {"nextn.hnorm", "pre_fc_norm_hidden", MODULE_BESIDE_LAYER},
    {"nextn.shared_head_norm", "norm", MODULE_BESIDE_LAYER},
    {0},
};

static const char *const TRUNKS[] = {"model.mtp.", NULL};

static const struct naming NAMING = {
    "mtp.", "layers.", .modules = MODULES, .base = &QWEN3_5_NAMING, .other_trunks = TRUNKS,
};

/* The settings cannot tell: a model that was tuned and saved again often keeps them, but no head.
 */
static int find_weights(const struct checkpoint *checkpoint, struct tenon_error *err)
{
    struct module module = {"nextn.eh_proj", .layer = checkpoint->first_layer};
    char stem[MODULE_NAME_BYTES];
    char name[MODULE_NAME_BYTES + sizeof ".weight"];

    for (size_t i = 0; naming_module(&NAMING, checkpoint->is_gguf, module, i, stem); i++) {
        snprintf(name, sizeof name, "%s.weight", stem);
        if (stored_find(&checkpoint->tensors, name))
            return TENON_OK;
    }

    naming_module(&NAMING, checkpoint->is_gguf, module, 0, stem);
    return fail(err, TENON_EINVAL,
                "it has no multi-token head (no tensor %s.weight): set source to a copy of the "
                "model that has one",
                stem);
}

static int fit(struct head *head, struct tenon_error *err)
{
    struct model_layout source = model_layout(head->origin.source);
    uint32_t n_layers = model_info(head->origin.target)->n_layers;

    if (source.checkpoint->naming != &QWEN3_5_NAMING)
        return fail(err, TENON_EINVAL,
                    "it has no multi-token head: only Qwen3.5's is known, and this is %s",
                    source.architecture->name);
    if (source.hparams->n_layers != n_layers)
        return fail(err, TENON_EINVAL, "it is for a target of %u layers, and this one has %u",
                    source.hparams->n_layers, n_layers);
    if (source.hparams->n_draft_layers > 1)
        return fail(err, TENON_EUNSUPPORTED,
                    "its multi-token head has %u layers, and only 1 is supported",
                    source.hparams->n_draft_layers);

    head->shape = (struct head_shape){.n_taps = 1, .taps = {n_layers - 1}};
    head->checkpoint.is_shared = true;
    head->checkpoint.first_layer = source.checkpoint->is_gguf ? n_layers : 0;
    return find_weights(&head->checkpoint, err);
}

static struct value build(struct program *p, struct head *head)
{
    const struct hparams *h = model_layout(head->origin.source).hparams;
    struct value tapped = build_input(p, h->width);
    struct value own = build_input(p, h->width);

    /* It was trained on what the target's head sees. A row of zeros stays so through a norm. */
    struct value hidden =
        build_add(p, build_norm(p, tapped, "output_norm", h->norm, h->width), own);

    head->checkpoint.naming = &NAMING; /* that was the model's norm, and the rest is the head's */

    struct value token = build_norm(p, head_embed(p, head), "nextn.enorm", h->norm, h->width);
    hidden = build_norm(p, hidden, "nextn.hnorm", h->norm, h->width);

    struct value x =
        build_linear(p, build_concat(p, token, hidden), "nextn.eh_proj", h->width, false);
    x = qwen3_5_attention_layer(p, h, x, 0, true);
    x = build_norm(p, x, "nextn.shared_head_norm", h->norm, h->width);

    build_output(p, x);
    return head_logits(p, head, x);
}

const struct head_kind HEAD_MTP = {NULL, fit, build};
