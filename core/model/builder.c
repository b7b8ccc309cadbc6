#include "model/builder.h"

#include "base/arena.h"
#include "base/array.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum { MAX_INPUTS = 5, MAX_ROPES = 2, MAX_ENDS = 8, N_CACHE_KINDS = TENON_CACHE_RECURRENT + 1 };

/* A value, and the op that makes it with all that it points to. An input's op has no kind. */
struct node {
    struct tenon_op op;
    struct tenon_value output;
    struct tenon_operand operands[MAX_INPUTS];
    const struct tenon_operand *inputs[MAX_INPUTS];
    uint32_t *cache_group; /* in the op's attributes, where it holds a kind until build_finish */
    struct node *previous;
};

struct program {
    struct tenon_program abi;
    struct binder binder; /* also holds the status */
    struct arena arena;

    const struct program_options *options; /* until build_finish */
    struct node *last;
    uint32_t layer;
    bool is_skipping;
    uint32_t last_site_id;
    struct adapter_site *sites;
    size_t n_sites;
    size_t sites_capacity;
    uint32_t inputs[MAX_ENDS];
    uint32_t *outputs; /* the logits, then the taps, then room for MAX_ENDS more */
    const struct tenon_tensor *head;

    const struct rope *ropes[MAX_ROPES];
    const float *frequencies[MAX_ROPES];

    struct tenon_cache_group caches[N_CACHE_KINDS]; /* by kind; one with no size is not needed */
    const struct tenon_cache_group *cache_groups[N_CACHE_KINDS];
};

/* What emit needs to know of an op. The output has the rows of the first input. */
struct emission {
    enum tenon_op_kind kind;
    uint32_t width;
    uint32_t n_inputs;
    struct value inputs[MAX_INPUTS];
    const void *attributes; /* a struct of the ABI, which opens with its size; or NULL */
    size_t attribute_bytes;
    size_t cache_group_offset; /* within them, or 0 */
};
#define ATTRIBUTES(variable) .attributes = &(variable), .attribute_bytes = sizeof(variable)
#define CACHED(type) .cache_group_offset = offsetof(type, cache_group)

/* Passes on what was allocated, and records a failure. */
static void *checked(struct program *program, void *allocated)
{
    if (!allocated)
        binder_fail(&program->binder, TENON_ENOMEM, "out of memory");
    return allocated;
}

static void keep_attributes(struct program *program, struct node *node,
                            const struct emission *emission)
{
    char *copy = checked(
        program, arena_copy(&program->arena, emission->attributes, emission->attribute_bytes));

    node->op.attributes = copy;
    if (!copy || emission->cache_group_offset == 0)
        return;

    node->cache_group = (uint32_t *)(copy + emission->cache_group_offset);

    struct tenon_cache_group *cache = &program->caches[*node->cache_group];
    cache->size = TENON_CACHE_GROUP_SIZE;
    cache->kind = *node->cache_group;
    if (cache->kind == TENON_CACHE_WINDOWED)
        cache->window = MAX(cache->window, ((const struct tenon_attend *)copy)->window);
}

static struct value emit(struct program *program, struct emission emission)
{
    struct value out = {program->abi.n_values, emission.width, .rows = emission.inputs[0].rows};

    if (emission.kind == TENON_OP_PICK)
        out.rows = TENON_ROWS_WANTED;
    if (program->binder.status != TENON_OK || program->is_skipping)
        return out;

    struct node *node = checked(program, arena_alloc(&program->arena, 1, sizeof *node));
    if (!node)
        return out;

    node->output = (struct tenon_value){TENON_VALUE_SIZE, out.width, out.rows};
    node->op = (struct tenon_op){
        .size = TENON_OP_SIZE,
        .kind = emission.kind,
        .layer = program->layer,
        .output = out.id,
        .n_inputs = emission.n_inputs,
        .inputs = node->inputs,
    };
    if (emission.attributes)
        keep_attributes(program, node, &emission);

    for (uint32_t i = 0; i < emission.n_inputs; i++) {
        struct value input = emission.inputs[i];

        node->operands[i] =
            (struct tenon_operand){TENON_OPERAND_SIZE, input.id, input.first_column, input.width};
        node->inputs[i] = &node->operands[i];
    }

    node->previous = program->last;
    program->last = node;
    program->abi.n_values++;
    program->abi.n_ops += emission.kind != 0;
    return out;
}

struct program *build_start(const struct checkpoint *checkpoint,
                            const struct program_options *options, struct tenon_error *err)
{
    struct program *program = calloc(1, sizeof *program);

    if (!program)
        return NULL;

    binder_init(&program->binder, checkpoint, options, err);
    program->options = options;
    program->caches[TENON_CACHE_FULL].size = TENON_CACHE_GROUP_SIZE;
    program->abi.n_outputs = 1 + (uint32_t)options->taps.count;
    program->outputs =
        arena_alloc(&program->arena, program->abi.n_outputs + MAX_ENDS, sizeof(uint32_t));
    if (program->outputs)
        return program;

    program_free(program);
    return NULL;
}

/* Lists the groups that are needed, and gives each op the number of its own. */
static void number_cache_groups(struct program *program)
{
    uint32_t numbers[N_CACHE_KINDS];

    for (uint32_t kind = 0; kind < N_CACHE_KINDS; kind++) {
        numbers[kind] = program->abi.n_cache_groups;
        if (program->caches[kind].size > 0)
            program->cache_groups[program->abi.n_cache_groups++] = &program->caches[kind];
    }

    for (struct node *node = program->last; node; node = node->previous) {
        if (node->cache_group)
            *node->cache_group = numbers[*node->cache_group];
    }
}

int build_finish(struct program *program, struct value logits)
{
    struct tenon_program *abi = &program->abi;
    uint32_t n_ops = abi->n_ops;
    const struct tenon_op **ops =
        checked(program, arena_alloc(&program->arena, n_ops, sizeof *ops));
    const struct tenon_value **values =
        checked(program, arena_alloc(&program->arena, abi->n_values, sizeof *values));

    binder_refuse_rest(&program->binder);
    if (!ops || !values || program->binder.status != TENON_OK)
        return program->binder.status;

    for (const struct node *node = program->last; node; node = node->previous) {
        values[node->op.output] = &node->output;
        if (node->op.kind != 0)
            ops[--n_ops] = &node->op;
    }
    number_cache_groups(program);

    ASSERT(logits.rows == TENON_ROWS_WANTED);
    program->outputs[0] = logits.id;
    abi->size = TENON_PROGRAM_SIZE;
    abi->values = values;
    abi->ops = ops;
    abi->cache_groups = program->cache_groups;
    abi->inputs = program->inputs;
    abi->outputs = program->outputs;
    return TENON_OK;
}

struct value build_input(struct program *program, uint32_t width)
{
    struct value input = emit(program, (struct emission){.width = width});

    ASSERT(program->abi.n_inputs < MAX_ENDS);
    program->inputs[program->abi.n_inputs++] = input.id;
    return input;
}

void build_output(struct program *program, struct value x)
{
    ASSERT(program->abi.n_outputs <= program->options->taps.count + MAX_ENDS);
    program->outputs[program->abi.n_outputs++] = x.id;
}

void build_set_layer(struct program *program, uint32_t layer)
{
    program->layer = layer;
}

struct value build_columns(struct value x, uint32_t first_column, uint32_t width)
{
    return (struct value){x.id, width, x.rows, x.first_column + first_column};
}

void program_free(struct program *program)
{
    if (!program)
        return;

    binder_free(&program->binder);
    arena_free(&program->arena);
    free(program->sites);
    free(program);
}

const struct tenon_program *program_abi(const struct program *program)
{
    return &program->abi;
}

const struct tenon_tensor *program_token_table(const struct program *program)
{
    return program->binder.token_table;
}

const struct tenon_tensor *program_head(const struct program *program)
{
    return program->head;
}

static bool lists(struct layer_list list, uint32_t layer)
{
    for (size_t i = 0; i < list.count; i++) {
        if (list.layers[i] == layer)
            return true;
    }
    return false;
}

/* Whether a later layer or a tap reads every row of this layer's output. */
static bool is_read_whole(const struct program_options *options, uint32_t layer, uint32_t n_layers)
{
    for (; layer < n_layers; layer++) {
        if (lists(options->taps, layer) ||
            (layer + 1 < n_layers && !lists(options->skipped, layer + 1)))
            return true;
    }
    return false;
}

struct value build_layers(struct program *program, const struct hparams *hparams, struct value x,
                          uint32_t n_layers, layer_builder *build_layer)
{
    const struct program_options *options = program->options;
    struct weight_progress *progress = &program->binder.progress;

    for (uint32_t layer = 0; layer < n_layers; layer++) {
        uint64_t bytes_before = progress->total_bytes;

        /* A skipped layer is still bound, so its tensors are checked and its sites counted. */
        program->layer = layer;
        program->is_skipping = lists(options->skipped, layer);
        struct value out =
            build_layer(program, hparams, x, layer, !is_read_whole(options, layer, n_layers));

        if (program->is_skipping)
            progress->total_bytes = bytes_before;
        else
            x = out;

        for (size_t i = 0; i < options->taps.count; i++) {
            if (options->taps.layers[i] == layer)
                program->outputs[1 + i] = x.id;
        }
    }

    program->is_skipping = false;
    return x.rows == TENON_ROWS_ALL ? build_pick(program, x) : x;
}

static struct value emit_embed(struct program *program, enum tenon_embed_index index,
                               const struct tenon_tensor *table, float scale)
{
    struct tenon_embed embed = {TENON_EMBED_SIZE, index, table, scale};
    uint32_t width = table ? (uint32_t)table->n_columns : 0;

    return emit(program, (struct emission){TENON_OP_EMBED, width, ATTRIBUTES(embed)});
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

const struct adapter_site *program_adapter_sites(const struct program *program, size_t *count)
{
    *count = program->n_sites;
    return program->sites;
}

static uint32_t add_site(struct program *program, struct module module, uint32_t input_width)
{
    uint32_t id = ++program->last_site_id;

    if (program->is_skipping)
        return id;

    if (array_reserve(program->sites, program->sites_capacity, program->n_sites + 1))
        program->sites[program->n_sites++] = (struct adapter_site){id, module, input_width};
    else
        checked(program, NULL);
    return id;
}

static struct value emit_linear(struct program *program, struct value x, struct module module,
                                const struct tenon_tensor *weight, const struct tenon_tensor *bias)
{
    struct tenon_linear linear = {TENON_LINEAR_SIZE, add_site(program, module, x.width), weight,
                                  bias};
    uint32_t width = weight ? (uint32_t)weight->n_rows : 0;

    return emit(program, (struct emission){TENON_OP_LINEAR, width, 1, {x}, ATTRIBUTES(linear)});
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
    return emit(program, (struct emission){TENON_OP_NORM, x.width, 1, {x}, ATTRIBUTES(op)});
}

/* GGUF stores the llama3 scaling as a tensor of divisors. */
static const float *make_frequencies(struct program *program, const struct rope *rope)
{
    uint32_t n_pairs = rope->width / 2;
    float divisors[ROPE_MAX_WIDTH / 2];
    float *frequencies =
        checked(program, arena_copy(&program->arena, rope->frequencies, n_pairs * sizeof(float)));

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
    return emit(program, (struct emission){TENON_OP_ROPE, x.width, 1, {x}, ATTRIBUTES(op)});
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

    return emit(
        program,
        (struct emission){
            TENON_OP_ATTEND, width, 3, {q, k, v}, ATTRIBUTES(op), CACHED(struct tenon_attend)});
}

struct value build_act(struct program *program, enum tenon_activation activation, struct value x)
{
    struct tenon_act op = {TENON_ACT_SIZE, activation};

    return emit(program, (struct emission){TENON_OP_ACT, x.width, 1, {x}, ATTRIBUTES(op)});
}

struct value build_gate(struct program *program, enum tenon_activation activation,
                        struct value gate, struct value x)
{
    struct tenon_act op = {TENON_ACT_SIZE, activation};

    return emit(program, (struct emission){TENON_OP_ACT, gate.width, 2, {gate, x}, ATTRIBUTES(op)});
}

struct value build_add(struct program *program, struct value a, struct value b)
{
    struct tenon_add op = {TENON_ADD_SIZE, .scale = 1};

    return emit(program, (struct emission){TENON_OP_ADD, a.width, 2, {a, b}, ATTRIBUTES(op)});
}

struct value build_pick(struct program *program, struct value x)
{
    return emit(program, (struct emission){TENON_OP_PICK, x.width, 1, {x}, .attributes = NULL});
}

struct value build_concat(struct program *program, struct value a, struct value b)
{
    return emit(program, (struct emission){
                             TENON_OP_CONCAT, a.width + b.width, 2, {a, b}, .attributes = NULL});
}

struct value build_experts(struct program *program, struct value x, struct experts experts,
                           enum tenon_activation activation)
{
    static const char fused[] = "ffn_gate_up_exps";
    struct binder *binder = &program->binder;
    struct value scores = build_scores(program, x, "ffn_gate_inp", experts.n_experts);
    struct tenon_route top = {TENON_ROUTE_SIZE, experts.n_chosen, experts.over_chosen};
    struct value route =
        emit(program,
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
    return emit(program,
                (struct emission){TENON_OP_EXPERTS, x.width, 2, {x, route}, ATTRIBUTES(op)});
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
    return emit(program,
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
    return emit(program, emission);
}

int program_read_weights(const struct program *program, struct tenon_error *err)
{
    int status = TENON_OK;

    for (size_t i = 0; status == TENON_OK && i < program->binder.n_weights; i++)
        status = weight_read_through(program->binder.weights[i], err);
    return status;
}

struct digest program_weights_digest(const struct program *program)
{
    const struct weight_progress *progress = &program->binder.progress;

    return (struct digest){progress->digest_sums[0], progress->digest_sums[1]};
}
