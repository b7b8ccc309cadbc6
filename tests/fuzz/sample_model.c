#include "sample.h"

#include "../unit/random.h"
#include "scratch.h"

#include <stdio.h>

enum { WIDTH = 32, HEAD = 16, RANK = 2 };

static const char CONFIG[] =
    "{\"hidden_size\": 32, \"intermediate_size\": 32, \"num_attention_heads\": 2,"
    " \"num_key_value_heads\": 1, \"head_dim\": 16, \"rms_norm_eps\": 1e-5,"
    " \"tie_word_embeddings\": true, \"num_hidden_layers\": %d, \"vocab_size\": %d,"
    " \"max_position_embeddings\": %d, %s}";

static const char *const OWN_SETTINGS[N_SAMPLE_KINDS] = {
    [SAMPLE_PLAIN] = "\"model_type\": \"qwen3\"",
    [SAMPLE_WINDOWED] = "\"model_type\": \"qwen3\", \"use_sliding_window\": true,"
                        " \"sliding_window\": 40, \"layer_types\": [\"sliding_attention\","
                        " \"full_attention\", \"sliding_attention\"]",
    [SAMPLE_RECURRENT] = "\"model_type\": \"qwen3_5_text\", \"full_attention_interval\": 2,"
                         " \"linear_num_key_heads\": 1, \"linear_num_value_heads\": 2,"
                         " \"linear_key_head_dim\": 8, \"linear_value_head_dim\": 16,"
                         " \"linear_conv_kernel_dim\": 4",
};

struct tensor {
    const char *name; /* NULL ends a list */
    uint32_t shape[3];
};

static const struct tensor TRUNK[] = {
    {"embed_tokens.weight", {SAMPLE_VOCAB, WIDTH}},
    {"norm.weight", {WIDTH}},
    {0},
};

static const struct tensor LAYER[] = {
    {"input_layernorm.weight", {WIDTH}},      {"post_attention_layernorm.weight", {WIDTH}},
    {"mlp.gate_proj.weight", {WIDTH, WIDTH}}, {"mlp.up_proj.weight", {WIDTH, WIDTH}},
    {"mlp.down_proj.weight", {WIDTH, WIDTH}}, {0},
};

static const struct tensor QUERY[] = {{"self_attn.q_proj.weight", {WIDTH, WIDTH}}, {0}};
static const struct tensor GATED_QUERY[] = {{"self_attn.q_proj.weight", {2 * WIDTH, WIDTH}}, {0}};

static const struct tensor ATTENTION[] = {
    {"self_attn.k_proj.weight", {HEAD, WIDTH}},  {"self_attn.v_proj.weight", {HEAD, WIDTH}},
    {"self_attn.o_proj.weight", {WIDTH, WIDTH}}, {"self_attn.q_norm.weight", {HEAD}},
    {"self_attn.k_norm.weight", {HEAD}},         {0},
};

static const struct tensor RECURRENCE[] = {
    {"linear_attn.in_proj_qkv.weight", {3 * HEAD, WIDTH}},
    {"linear_attn.in_proj_z.weight", {WIDTH, WIDTH}},
    {"linear_attn.in_proj_b.weight", {2, WIDTH}},
    {"linear_attn.in_proj_a.weight", {2, WIDTH}},
    {"linear_attn.conv1d.weight", {3 * HEAD, 1, 4}},
    {"linear_attn.A_log", {2}},
    {"linear_attn.dt_bias", {2}},
    {"linear_attn.norm.weight", {HEAD}},
    {"linear_attn.out_proj.weight", {WIDTH, WIDTH}},
    {0},
};

static const struct tensor DELTA[] = {
    {"mlp.up_proj.lora_A.weight", {RANK, WIDTH}},
    {"mlp.up_proj.lora_B.weight", {WIDTH, RANK}},
    {0},
};

/* A safetensors file in the making. */
struct weights {
    struct buf header;
    size_t n_values;
};

static void add(struct weights *weights, const char *prefix, const struct tensor *list)
{
    for (const struct tensor *tensor = list; tensor->name; tensor++) {
        size_t n_values = 1;

        buf_printf(&weights->header, "%c\"%s%s\": {\"dtype\": \"BF16\", \"shape\": ",
                   weights->header.len > 0 ? ',' : '{', prefix, tensor->name);
        for (size_t i = 0; i < COUNT(tensor->shape) && tensor->shape[i] > 0; i++) {
            buf_printf(&weights->header, "%c%u", i > 0 ? ',' : '[', tensor->shape[i]);
            n_values *= tensor->shape[i];
        }

        buf_printf(&weights->header, "], \"data_offsets\": [%zu, %zu]}", 2 * weights->n_values,
                   2 * (weights->n_values + n_values));
        weights->n_values += n_values;
    }
}

/* Takes the weights. They are drawn from 1/8 to 1/2, with either sign. */
static void write_weights(const char *name, struct weights *weights, uint64_t seed)
{
    ASSERT(weights->n_values > 0);

    uint16_t *values = calloc(weights->n_values, sizeof *values);

    ASSERT(values);
    for (size_t i = 0; i < weights->n_values; i++)
        values[i] = (uint16_t)(0x3e00 | (random_below(&seed, 1 << 16) & 0x80ff));

    buf_append_char(&weights->header, '}');
    scratch_append(name, &(uint64_t){weights->header.len}, sizeof(uint64_t));
    scratch_append(name, weights->header.data, weights->header.len);
    scratch_append(name, values, weights->n_values * sizeof *values);

    buf_free(&weights->header);
    free(values);
}

void sample_write_model(enum sample_kind kind)
{
    struct weights weights = {0};
    struct buf config = {0};

    buf_printf(&config, CONFIG, SAMPLE_LAYERS, SAMPLE_VOCAB, SAMPLE_CONTEXT, OWN_SETTINGS[kind]);
    scratch_append("config.json", config.data, config.len);
    buf_free(&config);

    add(&weights, "model.", TRUNK);
    for (int layer = 0; layer < SAMPLE_LAYERS; layer++) {
        char prefix[32];

        snprintf(prefix, sizeof prefix, "model.layers.%d.", layer);
        add(&weights, prefix, LAYER);
        if (kind == SAMPLE_RECURRENT && layer % 2 == 0) {
            add(&weights, prefix, RECURRENCE);
        } else {
            add(&weights, prefix, kind == SAMPLE_RECURRENT ? GATED_QUERY : QUERY);
            add(&weights, prefix, ATTENTION);
        }
    }
    write_weights("model.safetensors", &weights, 1);
}

void sample_write_adapter(const char *folder, uint64_t seed)
{
    static const char config[] = "{\"peft_type\": \"LORA\", \"r\": 2, \"lora_alpha\": 4}";
    struct weights weights = {0};
    char name[NAME_MAX];

    snprintf(name, sizeof name, "%s/adapter_config.json", folder);
    scratch_append(name, config, strlen(config));

    add(&weights, "base_model.model.model.layers.1.", DELTA);
    snprintf(name, sizeof name, "%s/adapter_model.safetensors", folder);
    write_weights(name, &weights, seed);
}
