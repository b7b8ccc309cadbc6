#include "model/arch/arch.h"

#include "base/array.h"

#include <string.h>

/* What transformers takes when the setting is left out. */
enum { DEFAULT_WINDOW = 4096 };

static const struct architecture *const ARCHITECTURES[] = {
    &ARCH_GPT2, &ARCH_LLAMA, &ARCH_MISTRAL, &ARCH_QWEN2, &ARCH_QWEN3,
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

int arch_find(const char *name, const struct architecture **out, struct tenon_error *err)
{
    struct buf known = {0};

    for (size_t i = 0; i < COUNT(ARCHITECTURES); i++) {
        if (strcmp(ARCHITECTURES[i]->name, name) == 0) {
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

static bool is_sliding(struct metadata *metadata, const json_t *layer_type)
{
    const char *name = json_is_string(layer_type) ? json_string_value(layer_type) : "";

    if (strcmp(name, "sliding_attention") == 0)
        return true;
    if (strcmp(name, "full_attention") != 0)
        metadata_fail(metadata, TENON_EUNSUPPORTED,
                      "layer_types holds \"%.40s\", which is not supported", name);
    return false;
}

void arch_read_windows(struct metadata *metadata, uint32_t first_layer, struct hparams *hparams)
{
    struct setting setting = {"sliding_window", "attention.sliding_window"};
    const json_t *types = jsonx_get(metadata->json, "layer_types");

    /* A window is turned off with null in JSON, and with 0 or no key in GGUF. */
    bool is_off = metadata->gguf ? metadata_number(metadata, setting, 0) == 0
                                 : json_is_null(json_object_get(metadata->json, setting.json));
    uint32_t window = is_off ? 0 : metadata_count(metadata, setting, DEFAULT_WINDOW);

    if (types && json_array_size(types) != hparams->n_layers)
        metadata_fail(metadata, TENON_EINVAL, "layer_types must list all %u layers",
                      hparams->n_layers);

    for (uint32_t i = 0; i < hparams->n_layers; i++) {
        if (types ? is_sliding(metadata, json_array_get(types, i)) : i >= first_layer)
            hparams->windows[i] = window;
    }
}
