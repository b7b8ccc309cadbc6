#include "model/arch/arch.h"

#include "base/array.h"

#include <string.h>

/* What transformers takes when the setting is left out. */
enum { DEFAULT_WINDOW = 4096 };

static const struct architecture *const ARCHITECTURES[] = {
    &ARCH_GEMMA3, &ARCH_GPT2,      &ARCH_LLAMA,   &ARCH_MISTRAL,     &ARCH_QWEN2,
    &ARCH_QWEN3,  &ARCH_QWEN3_MOE, &ARCH_QWEN3_5, &ARCH_QWEN3_5_MOE,
};

static const struct {
    const char *name;
    enum tenon_activation activation;
} ACTIVATIONS[] = {
    {"silu", TENON_ACT_SILU},
    {"swish", TENON_ACT_SILU},
    {"gelu_new", TENON_ACT_GELU_TANH},
    {"gelu_fast", TENON_ACT_GELU_TANH},
    {"gelu_pytorch_tanh", TENON_ACT_GELU_TANH},
    {"relu", TENON_ACT_RELU},
};

static bool is_called(const struct architecture *architecture, const char *name)
{
    size_t len = strlen(architecture->name);

    if (strcmp(architecture->gguf_name, name) == 0)
        return true;
    return strncmp(architecture->name, name, len) == 0 &&
           (name[len] == '\0' || strcmp(name + len, "_text") == 0);
}

int arch_find(const char *name, const struct architecture **out, struct tenon_error *err)
{
    struct buf known = {0};

    for (size_t i = 0; i < COUNT(ARCHITECTURES); i++) {
        if (is_called(ARCHITECTURES[i], name)) {
            *out = ARCHITECTURES[i];
            return TENON_OK;
        }
    }

    for (size_t i = 0; i < COUNT(ARCHITECTURES); i++)
        buf_printf(&known, "%s%s", i > 0 ? ", " : "", ARCHITECTURES[i]->name);

    int status =
        fail(err, TENON_EUNSUPPORTED, "architecture \"%.100s\" is not supported; these are: %s",
             name, buf_text(&known));
    buf_free(&known);
    return status;
}

uint32_t arch_read_n_layers(struct metadata *metadata, const char *json_name)
{
    struct setting setting = {json_name, "block_count"};
    uint32_t n_layers = metadata_count(metadata, setting, METADATA_REQUIRED);

    if (n_layers <= ARCH_MAX_LAYERS)
        return n_layers;

    metadata_fail(metadata, TENON_ELIMIT, "%s is %u, past the limit of %d",
                  metadata_name(metadata, setting), n_layers, ARCH_MAX_LAYERS);
    return 1;
}

enum tenon_activation arch_read_activation(struct metadata *metadata, const char *json_name,
                                           const char *fallback)
{
    const char *name = metadata_text(metadata, SETTING(json_name, NULL), fallback);

    for (size_t i = 0; i < COUNT(ACTIVATIONS); i++) {
        if (strcmp(ACTIVATIONS[i].name, name) == 0)
            return ACTIVATIONS[i].activation;
    }

    metadata_fail(metadata, TENON_EUNSUPPORTED, "%s \"%.40s\" is not supported", json_name, name);
    return TENON_ACT_IDENTITY;
}

void arch_read_experts(struct metadata *m, struct experts *experts)
{
    struct setting n_chosen = {"num_experts_per_tok", "expert_used_count"};
    struct setting n_experts = {"num_local_experts", "expert_count"};

    if (!metadata_has(m, n_experts))
        n_experts.json = "num_experts";
    experts->n_experts = metadata_count(m, n_experts, METADATA_REQUIRED);
    experts->n_chosen = metadata_count(m, n_chosen, METADATA_REQUIRED);
    experts->width = metadata_count(
        m, SETTING("moe_intermediate_size", "expert_feed_forward_length"), METADATA_REQUIRED);

    if (experts->n_chosen > experts->n_experts)
        metadata_fail(m, TENON_EINVAL, "%s is %u, but there are only %u experts",
                      metadata_name(m, n_chosen), experts->n_chosen, experts->n_experts);

    metadata_expect_number(m, SETTING("decoder_sparse_step", NULL), 1);
    if (json_array_size(jsonx_get(m->json, "mlp_only_layers")) > 0)
        metadata_fail(m, TENON_EUNSUPPORTED,
                      "mlp_only_layers is not supported: every layer must have experts");
}

static bool has_type(struct metadata *metadata, const json_t *layer_type, const char *type)
{
    const char *name = json_is_string(layer_type) ? json_string_value(layer_type) : "";

    if (strcmp(name, type) == 0)
        return true;
    if (strcmp(name, "full_attention") != 0)
        metadata_fail(metadata, TENON_EUNSUPPORTED,
                      "layer_types holds \"%.40s\", which is not supported", name);
    return false;
}

bool arch_read_layer_types(struct metadata *metadata, const char *type, const char *flags,
                           uint32_t n_layers, uint32_t n_extra, bool *marks)
{
    struct setting setting = {"layer_types", flags};
    const json_t *types = jsonx_get(metadata->json, setting.json);
    const uint8_t *items = NULL;
    size_t count = json_array_size(types);

    if (!metadata_has(metadata, setting))
        return false;
    if (metadata->gguf) {
        count = metadata_flags(metadata, setting.gguf, &items);
        count -= count == n_layers + n_extra ? n_extra : 0;
    }

    if (count != n_layers)
        metadata_fail(metadata, TENON_EINVAL, "%s must list all %u layers",
                      metadata_name(metadata, setting), n_layers);
    for (uint32_t i = 0; count == n_layers && i < n_layers; i++)
        marks[i] = items ? items[i] : has_type(metadata, json_array_get(types, i), type);
    return true;
}

void arch_read_windows(struct metadata *metadata, uint32_t first_layer, struct hparams *hparams)
{
    struct setting setting = {"sliding_window", "attention.sliding_window"};
    bool is_sliding[ARCH_MAX_LAYERS] = {0};

    /* A window is turned off with null in JSON, and with 0 or no key in GGUF. */
    bool is_off = metadata->gguf ? metadata_number(metadata, setting, 0) == 0
                                 : json_is_null(json_object_get(metadata->json, setting.json));
    uint32_t window = is_off ? 0 : metadata_count(metadata, setting, DEFAULT_WINDOW);
    bool is_listed = arch_read_layer_types(metadata, "sliding_attention", NULL, hparams->n_layers,
                                           0, is_sliding);

    for (uint32_t i = 0; i < hparams->n_layers; i++) {
        if (is_listed ? is_sliding[i] : i >= first_layer)
            hparams->windows[i] = window;
    }
}
