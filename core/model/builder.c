/* builder.c: each kind of op, with the weights that it binds. */
#include "base/array.h"
#include "model/program_parts.h"

#include <math.h>
#include <string.h>

struct value build_columns(struct value x, uint32_t first_column, uint32_t width)
{
    return (struct value){x.id, width, x.rows, x.first_column + first_column};
}

static struct value emit_embed(struct program *program, enum tenon_embed_index index,
                               const struct tenon_tensor *table, float scale)
{
    struct tenon_embed embed = {TENON_EMBED_SIZE, index, table, scale};
    uint32_t width = table ? (uint32_t)table->n_columns : 0;

    return program_emit(program, (struct emission){TENON_OP_EMBED, width, ATTRIBUTES(embed)});
}

struct value build_embed_tokens(struct program *program, uint32_t n_tokens, uint32_t width,
                                bool tied, float scale)
{
    return emit_embed(program, TENON_EMBED_BY_TOKEN,
                      binder_token_table(&program->binder, n_tokens, width, tied), scale);
}

struct value build_embed_positions(struct program *program, uint32_t n_positions, uint32_t width)
{
    return emit_embed(program, TENON_EMBED_BY_POSITION,
                      binder_position_table(&program->binder, n_positions, width), 1);
}

struct value build_embed_borrowed(struct program *program, const struct tenon_tensor *table,
                                  float scale)
{
    return emit_embed(program, TENON_EMBED_BY_TOKEN, table, scale);
}

static uint32_t add_site(struct program *program, struct module module, uint32_t input_width)
{
    uint32_t id = ++program->last_site_id;

    if (program->is_skipping)
        return id;

    if (array_reserve(program->sites, program->sites_capacity, program->n_sites + 1))
        program->sites[program->n_sites++] = (struct adapter_site){id, module, input_width};
    else
        program_checked(program, NULL);
    return id;
}

static struct value emit_linear(struct program *program, struct value x, struct module module,
                                const struct tenon_tensor *weight, const struct tenon_tensor *bias)
{
    struct tenon_linear linear = {TENON_LINEAR_SIZE, add_site(program, module, x.width), weight,
                                  bias};
    uint32_t width = weight ? (uint32_t)weight->n_rows : 0;

    return program_emit(program,
                        (struct emission){TENON_OP_LINEAR, width, 1, {x}, ATTRIBUTES(linear)});
}

struct value build_head_borrowed(struct program *program, struct value x,
                                 const struct tenon_tensor *head)
{
    struct module where = {"output", .n_parts = 1, .n_rows = head ? (uint32_t)head->n_rows : 0};

    program->head = head;
    return emit_linear(program, x, where, head, NULL);
}

struct value build_head(struct program *program, struct value x, bool tied)
{
    return build_head_borrowed(program, x, binder_head(&program->binder, tied));
}

/* All of a module, in the layer that is being built. */
static struct module module_here(const struct program *program, const char *name, uint32_t n_rows)
{
    uint32_t layer = program->binder.checkpoint->first_layer + program->layer;

    return (struct module){name, layer, .n_parts = 1, .n_rows = n_rows};
}

struct value build_linear_part(struct program *program, struct value x, const char *module,
                               uint32_t part, uint32_t n_parts, uint32_t width, bool has_bias)
{
    struct binder *binder = &program->binder;
    struct module where = module_here(program, module, width);

    where.part = part;
    where.n_parts = n_parts;

    const struct tenon_tensor *weight = binder_matrix(binder, where, x.width, true);
    has_bias |= binder->checkpoint->is_gguf && binder_has(binder, where, "bias");
    return emit_linear(program, x, where, weight,
                       has_bias ? binder_vector(binder, where, "bias") : NULL);
}

struct value build_linear(struct program *program, struct value x, const char *module,
                          uint32_t width, bool has_bias)
{
    return build_linear_part(program, x, module, 0, 1, width, has_bias);
}

struct value build_linear_heads(struct program *program, struct value x, const char *module,
                                uint32_t part, uint32_t n_parts, uint32_t n_heads,
                                uint32_t head_width)
{
    struct module where = module_here(program, module, n_heads * head_width);

    where.part = part;
    where.n_parts = n_parts;
    where.n_groups = n_heads;
    return emit_linear(program, x, where, binder_matrix(&program->binder, where, x.width, true),
                       NULL);
}

struct value build_scores(struct program *program, struct value x, const char *module,
                          uint32_t width)
{
    struct module where = module_here(program, module, width);

    return emit_linear(program, x, where, binder_matrix(&program->binder, where, x.width, false),
                       NULL);
}

struct value build_norm(struct program *program, struct value x, const char *module,
                        struct norm norm, uint32_t group_width)
{
    struct module where = module_here(program, module, group_width);
    struct tenon_norm op = {
        .size = TENON_NORM_SIZE,
        .kind = norm.kind,
        .weight = module ? binder_vector(&program->binder, where, "weight") : NULL,
        .group_width = group_width,
        .epsilon = norm.epsilon,
        .weight_offset = norm.weight_offset,
    };

    if (module && norm.kind == TENON_NORM_LAYER)
        op.bias = binder_vector(&program->binder, where, "bias");
    return program_emit(program, (struct emission){TENON_OP_NORM, x.width, 1, {x}, ATTRIBUTES(op)});
}

/* GGUF stores the llama3 scaling as a tensor of divisors. */
static const float *make_frequencies(struct program *program, const struct rope *rope)
{
    uint32_t n_pairs = rope->width / 2;
    float divisors[ROPE_MAX_WIDTH / 2];
    float *frequencies = program_checked(
        program, arena_copy(&program->arena, rope->frequencies, n_pairs * sizeof(float)));

    if (!frequencies || !binder_read_constants(&program->binder, "rope_freqs", n_pairs, divisors))
        return frequencies;

    for (uint32_t i = 0; i < n_pairs; i++) {
        if (divisors[i] > 0 && isnormal(divisors[i]))
            frequencies[i] /= divisors[i];
        else
            binder_fail(&program->binder, TENON_EINVAL, "tensor rope_freqs.weight holds %g",
                        divisors[i]);
    }
    return frequencies;
}

struct value build_rope(struct program *program, struct value x, const struct rope *rope)
{
    size_t i = 0;

    while (program->ropes[i] && program->ropes[i] != rope) {
        i++;
        ASSERT(i < MAX_ROPES);
    }
    if (!program->ropes[i]) {
        program->ropes[i] = rope;
        program->frequencies[i] = make_frequencies(program, rope);
    }

    struct tenon_rope op = {
        .size = TENON_ROPE_SIZE,
        .pairing = rope->pairing,
        .frequencies = program->frequencies[i],
        .head_width = rope->head_width,
        .rotated_width = rope->width,
        .scale = rope->scale,
    };
    return program_emit(program, (struct emission){TENON_OP_ROPE, x.width, 1, {x}, ATTRIBUTES(op)});
}

struct value build_attend(struct program *program, struct value q, struct value k, struct value v,
                          struct attention attention)
{
    bool frees_pages = attention.window > 0 && program->options->frees_behind_windows;
    struct tenon_attend op = {
        .size = TENON_ATTEND_SIZE,
        .cache_group = frees_pages ? TENON_CACHE_WINDOWED : TENON_CACHE_FULL,
        .n_heads = attention.n_heads,
        .n_kv_heads = attention.n_kv_heads,
        .key_width = k.width / attention.n_kv_heads,
        .value_width = v.width / attention.n_kv_heads,
        .scale = attention.scale,
        .window = attention.window,
        .bidirectional = attention.is_bidirectional,
    };
    uint32_t width = op.n_heads * op.value_width;

    return program_emit(
        program,
        (struct emission){
            TENON_OP_ATTEND, width, 3, {q, k, v}, ATTRIBUTES(op), CACHED(struct tenon_attend)});
}

struct value build_act(struct program *program, enum tenon_activation activation, struct value x)
{
    struct tenon_act op = {TENON_ACT_SIZE, activation};

    return program_emit(program, (struct emission){TENON_OP_ACT, x.width, 1, {x}, ATTRIBUTES(op)});
}

struct value build_gate(struct program *program, enum tenon_activation activation,
                        struct value gate, struct value x)
{
    struct tenon_act op = {TENON_ACT_SIZE, activation};

    return program_emit(program,
                        (struct emission){TENON_OP_ACT, gate.width, 2, {gate, x}, ATTRIBUTES(op)});
}

struct value build_add(struct program *program, struct value a, struct value b)
{
    struct tenon_add op = {TENON_ADD_SIZE, .scale = 1};

    return program_emit(program,
                        (struct emission){TENON_OP_ADD, a.width, 2, {a, b}, ATTRIBUTES(op)});
}

struct value build_pick(struct program *program, struct value x)
{
    return program_emit(program,
                        (struct emission){TENON_OP_PICK, x.width, 1, {x}, .attributes = NULL});
}

struct value build_concat(struct program *program, struct value a, struct value b)
{
    return program_emit(
        program,
        (struct emission){TENON_OP_CONCAT, a.width + b.width, 2, {a, b}, .attributes = NULL});
}

struct value build_experts(struct program *program, struct value x, struct experts experts,
                           enum tenon_activation activation)
{
    static const char fused[] = "ffn_gate_up_exps";
    struct binder *binder = &program->binder;
    struct value scores = build_scores(program, x, "ffn_gate_inp", experts.n_experts);
    struct tenon_route top = {TENON_ROUTE_SIZE, experts.n_chosen, experts.over_chosen};
    struct value route = program_emit(
        program,
        (struct emission){TENON_OP_ROUTE, 2 * experts.n_chosen, 1, {scores}, ATTRIBUTES(top)});

    struct module gate = module_here(program, "ffn_gate_exps", experts.width);
    struct module up = module_here(program, "ffn_up_exps", experts.width);
    struct module down = module_here(program, "ffn_down_exps", x.width);
    gate.n_parts = up.n_parts = 2;
    up.part = 1;

    struct tenon_experts op = {TENON_EXPERTS_SIZE, experts.n_experts, .activation = activation};
    op.gate = binder_experts(binder, gate, fused, experts.n_experts, x.width);
    op.up = binder_experts(binder, up, fused, experts.n_experts, x.width);
    op.down = binder_experts(binder, down, NULL, experts.n_experts, experts.width);
    return program_emit(
        program, (struct emission){TENON_OP_EXPERTS, x.width, 2, {x, route}, ATTRIBUTES(op)});
}

struct value build_conv1d(struct program *program, struct value x, const char *module,
                          uint32_t n_taps, enum tenon_activation activation)
{
    struct module where = module_here(program, module, x.width);
    struct tenon_conv1d op = {
        .size = TENON_CONV1D_SIZE,
        .cache_group = TENON_CACHE_RECURRENT,
        .weight = binder_taps(&program->binder, where, n_taps),
        .activation = activation,
    };
    return program_emit(
        program,
        (struct emission){
            TENON_OP_CONV1D, x.width, 1, {x}, ATTRIBUTES(op), CACHED(struct tenon_conv1d)});
}

/* Safetensors holds the logarithm of each rate's size, and GGUF the rate itself. */
static float rate_from_logarithm(float logarithm)
{
    return (float)-exp((double)logarithm);
}

struct value build_delta_rule(struct program *program, const struct value inputs[5],
                              struct delta_net net)
{
    struct binder *binder = &program->binder;
    struct tenon_delta_rule op = {
        .size = TENON_DELTA_RULE_SIZE,
        .cache_group = TENON_CACHE_RECURRENT,
        .n_key_heads = net.n_key_heads,
        .n_value_heads = net.n_value_heads,
        .key_width = net.key_width,
        .value_width = net.value_width,
        .head_order = net.head_order,
        .scale = 1 / sqrtf((float)net.key_width),
    };
    struct emission emission = {TENON_OP_DELTA_RULE, net.n_value_heads * net.value_width, 5,
                                ATTRIBUTES(op), CACHED(struct tenon_delta_rule)};

    op.rates = binder_mapped_vector(binder, module_here(program, "ssm_a", net.n_value_heads), NULL,
                                    binder->checkpoint->is_gguf ? NULL : rate_from_logarithm);
    op.biases = binder_vector(binder, module_here(program, "ssm_dt.bias", net.n_value_heads), NULL);
    memcpy(emission.inputs, inputs, sizeof emission.inputs);
    return program_emit(program, emission);
}
