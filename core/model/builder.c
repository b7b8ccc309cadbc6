#include "model/builder.h"

#include "base/arena.h"
#include "base/array.h"

#include <math.h>
#include <stdlib.h>

enum { MAX_INPUTS = 3 };

/* An op and all that it points to. Op i makes value i. */
struct node {
    struct tenon_op op;
    struct tenon_value output;
    struct tenon_operand operands[MAX_INPUTS];
    const struct tenon_operand *inputs[MAX_INPUTS];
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
    uint32_t *outputs; /* the logits, then the taps */
    const struct tenon_tensor *head;
    const float *frequencies;
};

/* What emit needs to know of an op. The output has the rows of the first input. */
struct emission {
    enum tenon_op_kind kind;
    uint32_t width;
    uint32_t n_inputs;
    struct value inputs[MAX_INPUTS];
    const void *attributes; /* a struct of the ABI, which opens with its size; or NULL */
    size_t attribute_bytes;
};
#define ATTRIBUTES(variable) .attributes = &(variable), .attribute_bytes = sizeof(variable)

static const struct tenon_cache_group FULL_CACHE = {
    .size = TENON_CACHE_GROUP_SIZE,
    .kind = TENON_CACHE_FULL,
};
static const struct tenon_cache_group *const CACHE_GROUPS[] = {&FULL_CACHE};

/* Passes on what was allocated, and records a failure. */
static void *checked(struct program *program, void *allocated)
{
    if (!allocated)
        binder_fail(&program->binder, TENON_ENOMEM, "out of memory");
    return allocated;
}

static struct value emit(struct program *program, struct emission emission)
{
    struct value out = {program->abi.n_ops, emission.width, emission.inputs[0].rows};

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
    if (emission.attributes) {
        node->op.attributes = checked(
            program, arena_copy(&program->arena, emission.attributes, emission.attribute_bytes));
    }

    for (uint32_t i = 0; i < emission.n_inputs; i++) {
        struct value input = emission.inputs[i];

        node->operands[i] = (struct tenon_operand){TENON_OPERAND_SIZE, input.id, 0, input.width};
        node->inputs[i] = &node->operands[i];
    }

    node->previous = program->last;
    program->last = node;
    program->abi.n_ops++;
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
    program->outputs = arena_alloc(&program->arena, 1 + options->taps.count, sizeof(uint32_t));
    if (program->outputs)
        return program;

    program_free(program);
    return NULL;
}

int build_finish(struct program *program, struct value logits)
{
    uint32_t n_ops = program->abi.n_ops;
    const struct tenon_op **ops =
        checked(program, arena_alloc(&program->arena, n_ops, sizeof *ops));
    const struct tenon_value **values =
        checked(program, arena_alloc(&program->arena, n_ops, sizeof *values));

    binder_refuse_rest(&program->binder);
    if (!ops || !values || program->binder.status != TENON_OK)
        return program->binder.status;

    for (const struct node *node = program->last; node; node = node->previous) {
        ops[node->op.output] = &node->op;
        values[node->op.output] = &node->output;
    }

    ASSERT(logits.rows == TENON_ROWS_WANTED);
    program->outputs[0] = logits.id;
    program->abi = (struct tenon_program){
        .size = TENON_PROGRAM_SIZE,
        .n_values = n_ops,
        .n_ops = n_ops,
        .n_cache_groups = COUNT(CACHE_GROUPS),
        .n_outputs = 1 + (uint32_t)program->options->taps.count,
        .values = values,
        .ops = ops,
        .cache_groups = CACHE_GROUPS,
        .outputs = program->outputs,
    };
    return TENON_OK;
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
                               const struct tenon_tensor *table, uint32_t width)
{
    struct tenon_embed embed = {TENON_EMBED_SIZE, index, table, .scale = 1};

    return emit(program, (struct emission){TENON_OP_EMBED, width, ATTRIBUTES(embed)});
}

struct value build_embed_tokens(struct program *program, uint32_t n_tokens, uint32_t width,
                                bool tied)
{
    return emit_embed(program, TENON_EMBED_BY_TOKEN,
                      binder_token_table(&program->binder, n_tokens, width, tied), width);
}

struct value build_embed_positions(struct program *program, uint32_t n_positions, uint32_t width)
{
    return emit_embed(program, TENON_EMBED_BY_POSITION,
                      binder_position_table(&program->binder, n_positions, width), width);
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

struct value build_head(struct program *program, struct value x, bool tied)
{
    program->head = binder_head(&program->binder, tied);

    uint32_t n_vocab = program->head ? (uint32_t)program->head->n_rows : 0;
    struct module where = {"output", .n_parts = 1, .n_rows = n_vocab};

    return emit_linear(program, x, where, program->head, NULL);
}

struct value build_linear_part(struct program *program, struct value x, const char *module,
                               uint32_t part, uint32_t n_parts, uint32_t width, bool has_bias)
{
    struct binder *binder = &program->binder;
    struct module where = {module, program->layer, part, n_parts, width};
    const struct tenon_tensor *weight = binder_matrix(binder, where, x.width);

    has_bias |= binder->checkpoint->is_gguf && binder_has(binder, where, "bias");
    return emit_linear(program, x, where, weight,
                       has_bias ? binder_vector(binder, where, "bias") : NULL);
}

struct value build_linear(struct program *program, struct value x, const char *module,
                          uint32_t width, bool has_bias)
{
    return build_linear_part(program, x, module, 0, 1, width, has_bias);
}

struct value build_norm(struct program *program, struct value x, const char *module,
                        struct norm norm, uint32_t group_width)
{
    struct module where = {module, program->layer, .n_parts = 1, .n_rows = group_width};
    struct tenon_norm op = {
        .size = TENON_NORM_SIZE,
        .kind = norm.kind,
        .weight = binder_vector(&program->binder, where, "weight"),
        .group_width = group_width,
        .epsilon = norm.epsilon,
    };

    if (norm.kind == TENON_NORM_LAYER)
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
    if (!program->frequencies)
        program->frequencies = make_frequencies(program, rope);

    struct tenon_rope op = {
        .size = TENON_ROPE_SIZE,
        .pairing = rope->pairing,
        .frequencies = program->frequencies,
        .head_width = rope->width,
        .rotated_width = rope->width,
        .scale = rope->scale,
    };
    return emit(program, (struct emission){TENON_OP_ROPE, x.width, 1, {x}, ATTRIBUTES(op)});
}

struct value build_attend(struct program *program, struct value q, struct value k, struct value v,
                          struct attention attention)
{
    struct tenon_attend op = {
        .size = TENON_ATTEND_SIZE,
        .n_heads = attention.n_heads,
        .n_kv_heads = attention.n_kv_heads,
        .key_width = k.width / attention.n_kv_heads,
        .value_width = v.width / attention.n_kv_heads,
        .scale = attention.scale,
        .window = attention.window,
    };
    uint32_t width = op.n_heads * op.value_width;

    return emit(program, (struct emission){TENON_OP_ATTEND, width, 3, {q, k, v}, ATTRIBUTES(op)});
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

    return emit(program, (struct emission){TENON_OP_ACT, x.width, 2, {gate, x}, ATTRIBUTES(op)});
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
