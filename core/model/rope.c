#include "model/rope.h"

#include "base/array.h"

#include <math.h>
#include <string.h>

#define THETA SETTING("rope_theta", "rope.freq_base")
#define LOCAL_THETA SETTING("rope_local_base_freq", "rope.freq_base_swa")
#define FACTOR SETTING("factor", "rope.scaling.factor")
#define ROTATED_SHARE SETTING("partial_rotary_factor", NULL)
#define ORIGINAL_CONTEXT                                                                           \
    SETTING("original_max_position_embeddings", "rope.scaling.original_context_length")

/* What the scalings share. */
struct stretch {
    double theta;
    double factor;
    double original_context;
};

static double clamp(double x, double low, double high)
{
    return fmin(fmax(x, low), high);
}

/* Slows a pair by the whole factor if share is 1, and not at all if it is 0. */
static void slow_pair(struct rope *rope, uint32_t pair, double factor, double share)
{
    rope->frequencies[pair] = (float)(rope->frequencies[pair] * (1 - share + share / factor));
}

static void scale_linear(struct metadata *metadata, struct stretch stretch, struct rope *rope)
{
    (void)metadata;
    for (uint32_t i = 0; i < rope->width / 2; i++)
        slow_pair(rope, i, stretch.factor, 1);
}

/* Slows the pairs that turn only a few times within the original context. */
static void scale_llama3(struct metadata *metadata, struct stretch stretch, struct rope *rope)
{
    double few = metadata_positive(metadata, SETTING("low_freq_factor", NULL), 1);
    double many = metadata_positive(metadata, SETTING("high_freq_factor", NULL), 4);

    if (many < few)
        metadata_fail(metadata, TENON_EINVAL, "high_freq_factor is below low_freq_factor");

    for (uint32_t i = 0; i < rope->width / 2; i++) {
        double turns = stretch.original_context * rope->frequencies[i] / (2 * M_PI);

        slow_pair(rope, i, stretch.factor, clamp((many - turns) / fmax(many - few, 1e-9), 0, 1));
    }
}

static double yarn_gain(double factor, double strength)
{
    return factor <= 1 ? 1 : 1 + 0.1 * strength * log(factor);
}

static double yarn_scale(struct metadata *metadata, double factor)
{
    double strength = metadata_number(metadata, SETTING("mscale", NULL), 0);
    double divisor_strength = metadata_number(metadata, SETTING("mscale_all_dim", NULL), 0);
    double scale = yarn_gain(factor, 1);

    if (strength > 0 && divisor_strength > 0)
        scale = yarn_gain(factor, strength) / yarn_gain(factor, divisor_strength);

    metadata_expect_number(metadata, SETTING("attn_factor", NULL), 1);
    return metadata_positive(metadata, SETTING("attention_factor", "rope.scaling.yarn_attn_factor"),
                             scale);
}

/* The index, not a whole number, of the pair that turns so often within the original context. */
static double yarn_pair(struct stretch stretch, uint32_t width, double turns)
{
    return width * log(stretch.original_context / (2 * M_PI * turns)) / (2 * log(stretch.theta));
}

/* As llama3 does, but along a ramp over the pair's index, and with sharper attention. */
static void scale_yarn(struct metadata *metadata, struct stretch stretch, struct rope *rope)
{
    double many =
        metadata_positive(metadata, SETTING("beta_fast", "rope.scaling.yarn_beta_fast"), 32);
    double few =
        metadata_positive(metadata, SETTING("beta_slow", "rope.scaling.yarn_beta_slow"), 1);
    double first = yarn_pair(stretch, rope->width, many);
    double last = yarn_pair(stretch, rope->width, few);

    if (metadata_flag(metadata, SETTING("truncate", "rope.scaling.yarn_truncate"), true)) {
        first = floor(first);
        last = ceil(last);
    }
    first = fmax(first, 0);
    last = fmin(last, rope->width - 1);

    double ramp = first == last ? 0.001 : last - first;
    for (uint32_t i = 0; i < rope->width / 2; i++)
        slow_pair(rope, i, stretch.factor, clamp((i - first) / ramp, 0, 1));

    metadata_expect_number(metadata,
                           SETTING("extrapolation_factor", "rope.scaling.yarn_ext_factor"), 1);
    rope->scale = (float)yarn_scale(metadata, stretch.factor);

    /* Qwen's instructions add YaRN to a config and leave max_position_embeddings as it was. */
    rope->max_context = (uint32_t)clamp(stretch.original_context * stretch.factor,
                                        rope->max_context, METADATA_MAX_COUNT);
}

static const struct {
    const char *name;
    void (*apply)(struct metadata *metadata, struct stretch stretch, struct rope *rope);
} SCALINGS[] = {
    {"default", NULL},        {"none", NULL},       {"linear", scale_linear},
    {"llama3", scale_llama3}, {"yarn", scale_yarn},
};

static void apply_scaling(struct metadata *metadata, struct stretch stretch, struct rope *rope)
{
    /* Early GGUF files give a factor and no type. */
    const char *name = metadata->gguf && stretch.factor > 0 ? "linear" : "default";

    name = metadata_text(metadata, SETTING("type", NULL), name);
    name = metadata_text(metadata, SETTING("rope_type", "rope.scaling.type"), name);

    for (size_t i = 0; i < COUNT(SCALINGS); i++) {
        if (strcmp(SCALINGS[i].name, name) != 0)
            continue;

        if (SCALINGS[i].apply && stretch.factor >= 1)
            SCALINGS[i].apply(metadata, stretch, rope);
        else if (SCALINGS[i].apply)
            metadata_fail(metadata, TENON_EINVAL, "RoPE scaling %s needs a factor of 1 or more",
                          name);
        return;
    }

    metadata_fail(metadata, TENON_EUNSUPPORTED,
                  "RoPE scaling \"%.40s\" is not supported, only linear, llama3 and yarn", name);
}

static json_t *find_object(struct metadata *metadata, const json_t *parent, const char *key)
{
    json_t *object = jsonx_get(parent, key);

    if (object && !json_is_object(object))
        metadata_fail(metadata, TENON_EINVAL, "rope_scaling and rope_parameters must be objects");
    return json_object_size(object) > 0 ? object : NULL;
}

/* transformers 5 writes rope_parameters, and earlier versions rope_scaling, which wins. Only the
 * former can hold a rope for each type of layer, whose theta then counts either way. */
static const json_t *find_parameters(struct metadata *metadata, struct rope_style style,
                                     double *theta)
{
    const json_t *config = metadata->json;
    json_t *scaling = style.is_local ? NULL : find_object(metadata, config, "rope_scaling");
    json_t *parameters = find_object(metadata, config, "rope_parameters");
    const char *key;
    json_t *value;

    if (style.layer_type && parameters) {
        metadata->json = parameters = find_object(metadata, parameters, style.layer_type);
        if (!parameters)
            metadata_fail(metadata, TENON_EINVAL, "rope_parameters has no %s", style.layer_type);
        *theta = metadata_positive(metadata, THETA, *theta);
    }
    if (scaling)
        parameters = scaling;

    json_object_foreach (parameters, key, value) {
        if (json_is_object(value) || (!style.has_axes && strcmp(key, "mrope_section") == 0))
            metadata_fail(metadata, TENON_EUNSUPPORTED, "RoPE parameter %s is not supported", key);
    }
    return parameters;
}

static double read_share(struct metadata *metadata, struct rope_style style, double fallback)
{
    if (style.rotated_share > 0)
        return metadata_positive(metadata, ROTATED_SHARE, fallback);

    metadata_expect_number(metadata, ROTATED_SHARE, 1);
    return 1;
}

static bool read_width(struct metadata *metadata, struct rope_style style, double share,
                       struct rope *rope)
{
    struct setting count = {NULL, "rope.dimension_count"};
    double width = floor(rope->head_width * share);

    if (style.rotated_share > 0)
        width = metadata_number(metadata, count, width);
    else
        metadata_expect_number(metadata, count, width);

    if (width >= 2 && width <= fmin(rope->head_width, ROPE_MAX_WIDTH) && fmod(width, 2) == 0) {
        rope->width = (uint32_t)width;
        return true;
    }

    if (style.rotated_share > 0)
        metadata_fail(metadata, TENON_EINVAL,
                      "%s makes RoPE turn %g of a head's %u columns, but it needs an even number "
                      "of them, and at most %d",
                      metadata_name(metadata, SETTING(ROTATED_SHARE.json, count.gguf)), width,
                      rope->head_width, ROPE_MAX_WIDTH);
    metadata_fail(metadata, TENON_EUNSUPPORTED,
                  "heads are %u wide, but RoPE needs an even width of at most %d", rope->head_width,
                  ROPE_MAX_WIDTH);
    return false;
}

static void set_frequencies(struct rope *rope, double theta)
{
    /* Each step rounds to float as it did in training: far positions magnify the last bit. */
    for (uint32_t i = 0; i < rope->width / 2; i++) {
        float exponent = (float)(2 * i) / (float)rope->width;

        rope->frequencies[i] = 1.0f / (float)pow(theta, (double)exponent);
    }
}

void rope_read(struct metadata *metadata, struct rope_style style, uint32_t head_width,
               uint32_t max_context, struct rope *rope)
{
    const json_t *config = metadata->json;
    struct setting theta = style.is_local ? LOCAL_THETA : THETA;
    struct stretch stretch;

    *rope = (struct rope){.head_width = head_width, .max_context = max_context, .scale = 1};
    double share = read_share(metadata, style, style.rotated_share);

    metadata_expect_number(metadata, SETTING(NULL, "rope.scaling.attn_factor"), 1);
    metadata_expect_flag(metadata, SETTING("rope_interleaved", NULL), false);
    metadata_has(metadata, SETTING(NULL, "rope.scaling.finetuned")); /* only a remark */
    if (style.has_axes)
        metadata_has(metadata, SETTING(NULL, "rope.dimension_sections"));
    stretch.theta = metadata_positive(metadata, theta, style.theta > 0 ? style.theta : 10000);
    stretch.factor = metadata_number(metadata, SETTING(NULL, "rope.scale_linear"), 0);

    /* Where a setting is in both places, these follow transformers in which one counts. */
    bool has_original_context = metadata_has(metadata, ORIGINAL_CONTEXT);
    stretch.original_context = metadata_count(metadata, ORIGINAL_CONTEXT, max_context);

    metadata->json = find_parameters(metadata, style, &stretch.theta);
    share = read_share(metadata, style, share);
    stretch.theta = metadata_positive(metadata, SETTING(THETA.json, NULL), stretch.theta);
    stretch.factor = metadata_number(metadata, FACTOR, stretch.factor);
    if (!has_original_context)
        stretch.original_context = metadata_count(metadata, ORIGINAL_CONTEXT, max_context);

    if (stretch.theta <= 1)
        metadata_fail(metadata, TENON_EINVAL, "%s must be above 1", metadata_name(metadata, theta));
    if (read_width(metadata, style, share, rope))
        set_frequencies(rope, stretch.theta);

    /* GGUF's keys for scaling are not meant for a local rope. */
    if (!metadata->gguf || !style.is_local)
        apply_scaling(metadata, stretch, rope);
    metadata->json = config;
}
