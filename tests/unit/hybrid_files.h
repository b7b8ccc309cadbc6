/* hybrid_files.h: a Qwen3.5 mixture of a delta-net layer and an attention layer, each with two
 * experts. It takes the place of the GPT-2 in the folder of model_files.h. */
#ifndef TESTS_HYBRID_FILES_H
#define TESTS_HYBRID_FILES_H

#include "model_files.h"

// clang-format off
#define GATED_SHAPES(name) \
    {name "gate_proj.weight", WIDTH, WIDTH}, \
    {name "up_proj.weight", WIDTH, WIDTH}, \
    {name "down_proj.weight", WIDTH, WIDTH}

#define COMMON_SHAPES(layer) \
    {layer "input_layernorm.weight", 0, WIDTH}, \
    {layer "post_attention_layernorm.weight", 0, WIDTH}, \
    {layer "mlp.gate.weight", 2, WIDTH}, \
    {layer "mlp.shared_expert_gate.weight", 1, WIDTH}, \
    GATED_SHAPES(layer "mlp.experts.0."), \
    GATED_SHAPES(layer "mlp.experts.1."), \
    GATED_SHAPES(layer "mlp.shared_expert.")
// clang-format on

static const struct shape HYBRID_SHAPES[] = {
    {"embed_tokens.weight", N_VOCAB, WIDTH},
    COMMON_SHAPES("layers.0."),
    {"layers.0.linear_attn.in_proj_qkv.weight", 2 * WIDTH, WIDTH},
    {"layers.0.linear_attn.in_proj_z.weight", WIDTH, WIDTH},
    {"layers.0.linear_attn.in_proj_a.weight", 2, WIDTH},
    {"layers.0.linear_attn.in_proj_b.weight", 2, WIDTH},
    {"layers.0.linear_attn.conv1d.weight", 2 * WIDTH, 4},
    {"layers.0.linear_attn.A_log", 0, 2},
    {"layers.0.linear_attn.dt_bias", 0, 2},
    {"layers.0.linear_attn.norm.weight", 0, WIDTH / 2},
    {"layers.0.linear_attn.out_proj.weight", WIDTH, WIDTH},
    COMMON_SHAPES("layers.1."),
    {"layers.1.self_attn.q_proj.weight", 2 * WIDTH, WIDTH},
    {"layers.1.self_attn.k_proj.weight", WIDTH, WIDTH},
    {"layers.1.self_attn.v_proj.weight", WIDTH, WIDTH},
    {"layers.1.self_attn.o_proj.weight", WIDTH, WIDTH},
    {"layers.1.self_attn.q_norm.weight", 0, WIDTH / 2},
    {"layers.1.self_attn.k_norm.weight", 0, WIDTH / 2},
    {"norm.weight", 0, WIDTH},
    {"mtp.norm.weight", 0, WIDTH},
};

static const char HYBRID_CONFIG[] =
    "{\"model_type\":\"qwen3_5_moe\",\"tie_word_embeddings\":true,\"text_config\":{"
    "\"vocab_size\":8,\"hidden_size\":32,\"num_hidden_layers\":2,\"full_attention_interval\":2,"
    "\"num_attention_heads\":2,\"head_dim\":16,\"partial_rotary_factor\":0.5,"
    "\"linear_num_key_heads\":1,\"linear_num_value_heads\":2,\"linear_key_head_dim\":16,"
    "\"linear_value_head_dim\":16,\"linear_conv_kernel_dim\":4,\"num_experts\":2,"
    "\"num_experts_per_tok\":1,\"moe_intermediate_size\":32,"
    "\"shared_expert_intermediate_size\":32,\"mtp_num_hidden_layers\":1,\"eos_token_id\":5}}";

static void write_hybrid(void)
{
    struct buf file = {0};

    make_safetensors(&file, HYBRID_SHAPES, COUNT(HYBRID_SHAPES));
    write_file(paths.safetensors, file.data, file.len);
    write_file(paths.config, HYBRID_CONFIG, strlen(HYBRID_CONFIG));
    buf_free(&file);
}

#endif
