#include "model/schemes.h"

#include "base/array.h"

#include <string.h>
#include <strings.h>

enum { USUAL_BLOCK = 128 };

static int refuse(const char *method, const char *variant, struct tenon_error *err)
{
    return fail(err, TENON_EUNSUPPORTED,
                "the weights are quantized with %.40s%s%.40s, which is not supported: use a GGUF "
                "file, FP8, NVFP4, or the original model with the quantize setting",
                method, variant ? " " : "", variant ? variant : "");
}

static bool is_among(const char *name, const char *const *names)
{
    while (*names && strcasecmp(name, *names) != 0)
        names++;
    return *names != NULL;
}

static int read_block(const json_t *holder, const char *key, struct scheme *scheme,
                      struct tenon_error *err)
{
    const json_t *block = jsonx_get(holder, key);
    json_int_t rows = json_integer_value(json_array_get(block, 0));
    json_int_t columns = json_integer_value(json_array_get(block, 1));

    if (!block)
        return TENON_OK;
    if (json_array_size(block) != 2 || rows <= 0 || columns <= 0)
        return fail(err, TENON_EINVAL, "quantization_config: %s must be two positive numbers", key);

    scheme->block_rows = (uint64_t)rows;
    scheme->block_columns = (uint64_t)columns;
    return TENON_OK;
}

static int read_fp8(const json_t *settings, struct scheme *scheme, struct tenon_error *err)
{
    scheme->block_rows = scheme->block_columns = USUAL_BLOCK;
    return read_block(settings, "weight_block_size", scheme, err);
}

static int read_modelopt(const json_t *settings, struct scheme *scheme, struct tenon_error *err)
{
    static const char *const algorithms[] = {
        "FP8",         "FP8_PER_CHANNEL_PER_TOKEN", "FP8_PB_WO", "NVFP4",
        "W4A16_NVFP4", "MIXED_PRECISION",           NULL,
    };
    const char *algorithm = jsonx_get_text(settings, "quant_algo");

    if (algorithm && !is_among(algorithm, algorithms))
        return refuse("modelopt", algorithm, err);
    return read_fp8(settings, scheme, err);
}

static bool is_fp8_or_nvfp4(const json_t *weights)
{
    const char *type = jsonx_get_text(weights, "type");
    json_int_t n_bits = json_integer_value(jsonx_get(weights, "num_bits"));
    json_int_t group = json_integer_value(jsonx_get(weights, "group_size"));

    return type && strcmp(type, "float") == 0 && !json_is_false(jsonx_get(weights, "symmetric")) &&
           (n_bits == 8 || (n_bits == 4 && group == NVFP4_GROUP));
}

static int read_compressed(const json_t *settings, struct scheme *scheme, struct tenon_error *err)
{
    const char *method = "compressed-tensors";
    const char *sparsity = jsonx_get_text(jsonx_get(settings, "sparsity_config"), "format");
    const char *name;
    json_t *group;

    if (sparsity && strcmp(sparsity, "dense") != 0)
        return refuse(method, sparsity, err);
    if (json_object_size(jsonx_get(settings, "transform_config")) > 0)
        return refuse(method, "and transforms", err);

    json_object_foreach (jsonx_get(settings, "config_groups"), name, group) {
        const json_t *weights = jsonx_get(group, "weights");
        const char *format = jsonx_get_text(group, "format");

        if (weights && !is_fp8_or_nvfp4(weights))
            return refuse(method, format ? format : jsonx_get_text(settings, "format"), err);
        if (read_block(weights, "block_structure", scheme, err) != TENON_OK)
            return err->status;
    }
    return TENON_OK;
}

static const struct {
    const char *name;
    int (*read)(const json_t *settings, struct scheme *scheme, struct tenon_error *err);
} METHODS[] = {
    {"fp8", read_fp8},
    {"fbgemm_fp8", read_fp8},
    {"modelopt", read_modelopt},
    {"compressed-tensors", read_compressed},
};

int scheme_read(const json_t *config, struct scheme *out, struct tenon_error *err)
{
    const json_t *settings = jsonx_get(config, "quantization_config");
    const char *method = jsonx_get_text(settings, "quant_method");

    *out = (struct scheme){.is_stated = settings != NULL};
    if (!settings && !jsonx_get(config, "quantization"))
        return TENON_OK;

    /* Some of ModelOpt's exports name only their producer. */
    if (!method)
        method = jsonx_get_text(jsonx_get(settings, "producer"), "name");

    for (size_t i = 0; method && i < COUNT(METHODS); i++) {
        if (strcmp(method, METHODS[i].name) == 0)
            return METHODS[i].read(settings, out, err);
    }
    return refuse(method ? method : "another program's method", NULL, err);
}
