/* program.c: a program's list of ops, from build_start() through its layers to program_free(). */
#include "model/program_parts.h"

#include <stdlib.h>
#include <sys/param.h>

/* A value, and the op that makes it with all that it points to. An input's op has no kind. */
struct node {
    struct tenon_op op;
    struct tenon_value output;
    struct tenon_operand operands[MAX_INPUTS];
    const struct tenon_operand *inputs[MAX_INPUTS];
    uint32_t *cache_group; /* in the op's attributes, where it holds a kind until build_finish */
    struct node *previous;
};

void *program_checked(struct program *program, void *allocated)
{
    if (!allocated)
        binder_fail(&program->binder, TENON_ENOMEM, "out of memory");
    return allocated;
}

static void keep_attributes(struct program *program, struct node *node,
                            const struct emission *emission)
{
    char *copy = program_checked(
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

struct value program_emit(struct program *program, struct emission emission)
{
    struct value out = {program->abi.n_values, emission.width, .rows = emission.inputs[0].rows};

    if (emission.kind == TENON_OP_PICK)
        out.rows = TENON_ROWS_WANTED;
    if (program->binder.status != TENON_OK || program->is_skipping)
        return out;

    struct node *node = program_checked(program, arena_alloc(&program->arena, 1, sizeof *node));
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
        program_checked(program, arena_alloc(&program->arena, n_ops, sizeof *ops));
    const struct tenon_value **values =
        program_checked(program, arena_alloc(&program->arena, abi->n_values, sizeof *values));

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
    struct value input = program_emit(program, (struct emission){.width = width});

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

const struct adapter_site *program_adapter_sites(const struct program *program, size_t *count)
{
    *count = program->n_sites;
    return program->sites;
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
