#include "model/binder.h"

#include "base/array.h"
#include "model/convert.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum {
    NAME_BYTES = MODULE_NAME_BYTES + 16,
    SHAPE_TEXT_BYTES = 24 * STORED_MAX_DIMS,
    COMPARE_BYTES = 1 << 20,
};

/* Projections of one input, which llama.cpp's converter may store one under another. */
static const struct {
    const char *module;
    const char *merged;
} MERGES[] = {
    {"attn_q", "attn_qkv"},          {"attn_k", "attn_qkv"},         {"attn_v", "attn_qkv"},
    {"attn_qkv", "attn_qkv_gate"},   {"attn_gate", "attn_qkv_gate"}, {"ssm_beta", "ssm_beta_alpha"},
    {"ssm_alpha", "ssm_beta_alpha"},
};

bool checkpoint_is_weight(const struct checkpoint *checkpoint, const struct stored_tensor *tensor)
{
    static const char layers[] = "blk.";

    if (checkpoint->is_gguf && strncmp(tensor->name, layers, strlen(layers)) == 0) {
        unsigned long layer = strtoul(tensor->name + strlen(layers), NULL, 10);

        if (layer >= checkpoint->first_draft_layer &&
            layer - checkpoint->first_draft_layer < checkpoint->n_draft_layers)
            return false;
    }
    return !naming_passes_over(checkpoint->naming, tensor->name);
}

void binder_init(struct binder *binder, const struct checkpoint *checkpoint,
                 const struct program_options *options, struct tenon_error *err)
{
    *binder = (struct binder){
        .checkpoint = checkpoint,
        .quantize_to = options->quantize_to,
        .err = err,
        .uses = calloc(checkpoint->tensors.count + 1, sizeof *binder->uses),
        .progress = {.report = options->on_progress,
                     .context = options->context,
                     .digests = options->digest_weights},
    };

    if (!binder->uses)
        binder->status = fail_memory(err);
}

void binder_free(struct binder *binder)
{
    for (size_t i = 0; i < binder->n_weights; i++)
        weight_free(binder->weights[i]);
    free(binder->weights);
    free(binder->uses);
}

static struct module whole_module(const char *name, uint32_t n_rows)
{
    return (struct module){.name = name, .n_parts = 1, .n_rows = n_rows};
}

/* Leaves the tensor's usual name in `name`, also when there is no such tensor. */
static const struct stored_tensor *find(const struct binder *binder, struct module module,
                                        const char *kind, char name[NAME_BYTES])
{
    const struct checkpoint *checkpoint = binder->checkpoint;
    const struct stored_tensor *tensor = NULL;
    char module_name[MODULE_NAME_BYTES];
    char other[NAME_BYTES];

    for (size_t i = 0;
         !tensor && naming_module(checkpoint->naming, checkpoint->is_gguf, module, i, module_name);
         i++) {
        char *tried = i == 0 ? name : other;

        snprintf(tried, NAME_BYTES, "%s%s%s", module_name, kind ? "." : "", kind ? kind : "");
        tensor = stored_find(&checkpoint->tensors, tried);
    }
    return tensor;
}

bool binder_has(const struct binder *binder, struct module module, const char *kind)
{
    char name[NAME_BYTES];

    return find(binder, module, kind, name) != NULL;
}

static void format_shape(const uint64_t *shape, uint32_t n_dims, char text[SHAPE_TEXT_BYTES])
{
    size_t len = 0;

    text[0] = '\0';
    for (uint32_t i = 0; i < n_dims; i++)
        len += (size_t)snprintf(text + len, SHAPE_TEXT_BYTES - len, "%s%" PRIu64, i ? ", " : "",
                                shape[i]);
}

static bool check_shape(struct binder *binder, const struct stored_tensor *tensor,
                        const uint64_t *shape, uint32_t n_dims)
{
    char found[SHAPE_TEXT_BYTES];
    char expected[SHAPE_TEXT_BYTES];

    /* GGUF may hold a matrix of one row as a vector. */
    uint32_t n_dropped =
        binder->checkpoint->is_gguf && n_dims == 2 && shape[0] == 1 && tensor->n_dims == 1;

    if (tensor->n_dims == n_dims - n_dropped &&
        memcmp(tensor->shape, shape + n_dropped, tensor->n_dims * sizeof *shape) == 0)
        return true;

    format_shape(tensor->shape, tensor->n_dims, found);
    format_shape(shape, n_dims, expected);
    binder_fail(binder, TENON_EINVAL,
                "tensor %s has shape [%s], but the model's settings call for [%s]", tensor->name,
                found, expected);
    return false;
}

/* model_open() has checked the types of the model's own tensors, but not those of a draft head that
 * lies among them. */
static bool check_tensor(struct binder *binder, const struct stored_tensor *tensor,
                         const uint64_t *shape, uint32_t n_dims)
{
    if (binder->status == TENON_OK && !tensor->type->supported)
        binder->status = stored_refuse_type(tensor->name, tensor->type->name, binder->err);

    return binder->status == TENON_OK && check_shape(binder, tensor, shape, n_dims);
}

static struct tensor_use *use_of(struct binder *binder, const struct stored_tensor *tensor)
{
    return &binder->uses[tensor - binder->checkpoint->tensors.tensors];
}

/* Finds a tensor that must be there with this shape, and marks it as used. */
static const struct stored_tensor *claim(struct binder *binder, struct module module,
                                         const char *kind, const uint64_t *shape, uint32_t n_dims)
{
    char name[NAME_BYTES];
    const struct stored_tensor *tensor = find(binder, module, kind, name);

    if (!tensor)
        binder_fail(binder, TENON_EINVAL, "tensor %s is missing: the model is incomplete", name);
    if (!tensor || !check_tensor(binder, tensor, shape, n_dims))
        return NULL;

    use_of(binder, tensor)->is_bound = true;
    return tensor;
}

static const struct stored_tensor *claim_floats(struct binder *binder, struct module module,
                                                const char *kind, const uint64_t *shape,
                                                uint32_t n_dims)
{
    const struct stored_tensor *tensor = claim(binder, module, kind, shape, n_dims);

    if (!tensor || tensor->type->block_width == 1)
        return tensor;

    binder_fail(binder, TENON_EUNSUPPORTED,
                "tensor %s has type %s, but a %s must be F32, F16 or BF16", tensor->name,
                tensor->type->name, n_dims == 1 ? "vector" : "convolution");
    return NULL;
}

/* The matrix that a module was merged into, if it has none of its own. */
static const struct stored_tensor *find_merged(const struct binder *binder, struct module module)
{
    char name[NAME_BYTES];

    if (!binder->checkpoint->is_gguf || binder_has(binder, module, "weight"))
        return NULL;

    for (size_t i = 0; i < COUNT(MERGES); i++) {
        if (strcmp(MERGES[i].module, module.name) == 0) {
            snprintf(name, sizeof name, "blk.%u.%s.weight", module.layer, MERGES[i].merged);
            return stored_find(&binder->checkpoint->tensors, name);
        }
    }
    return NULL;
}

/* Takes its next rows. It counts as used once all of them are taken. */
static struct weight_run claim_merged(struct binder *binder, const struct stored_tensor *merged,
                                      struct module module, uint32_t n_columns)
{
    struct tensor_use *use = use_of(binder, merged);
    struct weight_run run = {merged, use->n_rows_taken};
    uint64_t end = run.first_row + (uint64_t)module.n_parts * module.n_rows;
    uint64_t shape[2] = {MAX(end, merged->shape[0]), n_columns};

    if (!check_tensor(binder, merged, shape, 2))
        return (struct weight_run){0};

    if (module.part + 1 == module.n_parts)
        *use = (struct tensor_use){.is_bound = end == shape[0], .n_rows_taken = end};
    return run;
}

static const struct tenon_tensor *add_weight(struct binder *binder, const struct weight_view *view)
{
    struct tenon_tensor *weight = NULL;

    if (array_reserve(binder->weights, binder->capacity, binder->n_weights + 1))
        weight = weight_new(view, &binder->progress);

    if (weight)
        binder->weights[binder->n_weights++] = weight;
    else
        binder->status = fail_memory(binder->err);
    return weight;
}

const struct tenon_tensor *binder_mapped_vector(struct binder *binder, struct module module,
                                                const char *kind, float (*map)(float))
{
    uint64_t length = (uint64_t)module.n_parts * module.n_rows;

    /* Seen as n_parts rows, of which this is one. */
    struct weight_view view = {
        .stored = claim_floats(binder, module, kind, &length, 1),
        .first_row = module.part,
        .n_rows = 1,
        .n_columns = module.n_rows,
        .type = TENON_TYPE_F32,
        .map = map,
    };
    return view.stored ? add_weight(binder, &view) : NULL;
}

const struct tenon_tensor *binder_vector(struct binder *binder, struct module module,
                                         const char *kind)
{
    return binder_mapped_vector(binder, module, kind, NULL);
}

const struct tenon_tensor *binder_taps(struct binder *binder, struct module module, uint32_t n_taps)
{
    /* PyTorch has a dimension for the input channels of each output, of which there is one. */
    bool is_gguf = binder->checkpoint->is_gguf;
    uint64_t shape[3] = {module.n_rows, is_gguf ? n_taps : 1, n_taps};
    struct weight_view view = {
        .stored = claim_floats(binder, module, "weight", shape, is_gguf ? 2 : 3),
        .n_rows = module.n_rows,
        .n_columns = n_taps,
        .type = TENON_TYPE_F32,
    };
    return view.stored ? add_weight(binder, &view) : NULL;
}

static struct weight_run *new_runs(struct binder *binder, size_t count)
{
    struct weight_run *runs = binder->status == TENON_OK ? calloc(count, sizeof *runs) : NULL;

    if (!runs)
        binder_fail(binder, TENON_ENOMEM, "out of memory");
    return runs;
}

/* Takes the view's runs. */
static const struct tenon_tensor *add_runs(struct binder *binder, struct weight_view view,
                                           enum tenon_type quantize_to)
{
    const struct tenon_tensor *weight = NULL;

    if (binder->status == TENON_OK) {
        view.type = weight_pick_type(&view, quantize_to);
        weight = add_weight(binder, &view);
    }
    free((void *)view.runs);
    return weight;
}

static const struct tenon_tensor *bind_matrix(struct binder *binder, struct module module,
                                              uint32_t n_columns, bool transposed,
                                              enum tenon_type quantize_to)
{
    uint64_t n_rows = (uint64_t)module.n_parts * module.n_rows;
    uint64_t shape[2] = {transposed ? n_columns : n_rows, transposed ? n_rows : n_columns};
    uint32_t n_runs = MAX(module.n_groups, 1);

    if (binder->status != TENON_OK)
        return NULL;

    const struct stored_tensor *merged = find_merged(binder, module);
    struct weight_run whole = {0};
    if (merged)
        whole = claim_merged(binder, merged, module, n_columns);
    else
        whole.stored = claim(binder, module, "weight", shape, 2);

    struct weight_run *runs = new_runs(binder, n_runs);
    for (uint64_t i = 0; runs && i < n_runs; i++) {
        runs[i] = whole;
        runs[i].first_row += naming_stored_row(module, i * (module.n_rows / n_runs));
    }

    struct weight_view view = {
        .transposed = transposed,
        .runs = runs,
        .n_runs = n_runs,
        .n_rows = module.n_rows,
        .n_columns = n_columns,
    };
    return add_runs(binder, view, quantize_to);
}

const struct tenon_tensor *binder_matrix(struct binder *binder, struct module module,
                                         uint32_t n_columns, bool may_quantize)
{
    const struct checkpoint *checkpoint = binder->checkpoint;
    bool transposed = !checkpoint->is_gguf && checkpoint->naming->transposed_layers;

    return bind_matrix(binder, module, n_columns, transposed,
                       may_quantize ? binder->quantize_to : TENON_TYPE_F32);
}

/* Stacked experts are a bare parameter to transformers, and a weight to other programs. */
static const char *stack_kind(const struct binder *binder, struct module module)
{
    return binder_has(binder, module, NULL) ? NULL : "weight";
}

const struct tenon_tensor *binder_experts(struct binder *binder, struct module module,
                                          const char *fused, uint32_t n_experts, uint32_t n_columns)
{
    struct weight_run *runs = new_runs(binder, n_experts);
    struct module stack = module;

    stack.name = fused;
    if (!fused || !binder_has(binder, stack, stack_kind(binder, stack)))
        stack = (struct module){module.name, module.layer, .n_parts = 1, .n_rows = module.n_rows};

    const char *kind = stack_kind(binder, stack);
    uint64_t shape[3] = {n_experts, (uint64_t)stack.n_parts * stack.n_rows, n_columns};
    bool is_stacked = binder->checkpoint->is_gguf || binder_has(binder, stack, kind);
    const struct stored_tensor *all = is_stacked ? claim(binder, stack, kind, shape, 3) : NULL;

    for (uint32_t i = 0; runs && i < n_experts && binder->status == TENON_OK; i++) {
        stack.expert = i + 1;
        if (is_stacked)
            runs[i] = (struct weight_run){all, i * shape[1] + naming_stored_row(stack, 0)};
        else
            runs[i].stored = claim(binder, stack, kind, shape + 1, 2);
    }

    struct weight_view view = {
        .runs = runs,
        .n_runs = n_experts,
        .n_rows = (uint64_t)n_experts * module.n_rows,
        .n_columns = n_columns,
    };
    return add_runs(binder, view, binder->quantize_to);
}

const struct tenon_tensor *binder_position_table(struct binder *binder, uint32_t n_positions,
                                                 uint32_t width)
{
    return bind_matrix(binder, whole_module("position_embd", n_positions), width, false,
                       TENON_TYPE_F32);
}

/* The token table and the head lose the most from four bits, so they keep eight. */
static const struct tenon_tensor *bind_vocabulary(struct binder *binder, struct module module,
                                                  uint32_t width)
{
    bool quantize = binder->quantize_to != TENON_TYPE_F32;

    return bind_matrix(binder, module, width, false, quantize ? TENON_TYPE_Q8_0 : TENON_TYPE_F32);
}

const struct tenon_tensor *binder_token_table(struct binder *binder, uint32_t n_tokens,
                                              uint32_t width, bool tied)
{
    struct module table = whole_module("token_embd", n_tokens);
    struct module head = whole_module("output", n_tokens);
    char name[NAME_BYTES];

    /* Of two names for one tensor, the safetensors library saves either. */
    if (tied && !binder_has(binder, table, "weight") && binder_has(binder, head, "weight"))
        table = head;

    binder->stored_token_table = find(binder, table, "weight", name);
    binder->token_table = bind_vocabulary(binder, table, width);
    return binder->token_table;
}

static bool same_bytes(struct binder *binder, const struct stored_tensor *a,
                       const struct stored_tensor *b)
{
    if (a == b || a->type != b->type)
        return a == b;

    char *left = malloc(2 * (size_t)COMPARE_BYTES);
    if (!left) {
        binder->status = fail_memory(binder->err);
        return false;
    }

    char *right = left + COMPARE_BYTES;
    bool same = true;
    for (uint64_t at = 0; same && at < a->n_bytes; at += COMPARE_BYTES) {
        size_t len = a->n_bytes - at < COMPARE_BYTES ? a->n_bytes - at : COMPARE_BYTES;

        binder->status = source_read(a->source, a->offset + at, left, len, binder->err);
        if (binder->status == TENON_OK)
            binder->status = source_read(b->source, b->offset + at, right, len, binder->err);
        same = binder->status == TENON_OK && memcmp(left, right, len) == 0;
    }

    free(left);
    return same;
}

const struct tenon_tensor *binder_head(struct binder *binder, bool tied)
{
    const struct tenon_tensor *table = binder->token_table;

    if (binder->status != TENON_OK)
        return NULL;

    struct module head = whole_module("output", (uint32_t)table->n_rows);
    if (tied && !binder_has(binder, head, "weight"))
        return table;

    /* A tied head may be stored all the same. As in transformers, it counts if it differs. */
    if (tied) {
        const struct stored_tensor *stored_table = binder->stored_token_table;
        uint64_t shape[2] = {table->n_rows, table->n_columns};
        const struct stored_tensor *copy = claim(binder, head, "weight", shape, 2);

        if (copy && same_bytes(binder, copy, stored_table))
            return table;
    }
    return bind_vocabulary(binder, head, (uint32_t)table->n_columns);
}

bool binder_read_constants(struct binder *binder, const char *name, uint32_t count, float *out)
{
    struct module module = whole_module(name, count);
    struct weight_progress uncounted = {0};
    uint64_t length = count;

    if (!binder->checkpoint->is_gguf || !binder_has(binder, module, "weight"))
        return false;

    struct weight_view view = {
        .stored = claim_floats(binder, module, "weight", &length, 1),
        .n_rows = 1,
        .n_columns = count,
        .type = TENON_TYPE_F32,
    };
    if (!view.stored)
        return false;

    struct tenon_tensor *vector = weight_new(&view, &uncounted);
    binder->status =
        vector ? vector->read(vector, 0, 1, out, binder->err) : fail_memory(binder->err);
    weight_free(vector);
    return binder->status == TENON_OK;
}

void binder_refuse_rest(struct binder *binder)
{
    const struct stored_table *table = &binder->checkpoint->tensors;

    if (binder->checkpoint->is_shared)
        return;

    for (size_t i = 0; i < table->count && binder->status == TENON_OK; i++) {
        if (!binder->uses[i].is_bound &&
            checkpoint_is_weight(binder->checkpoint, &table->tensors[i]))
            binder_fail(binder, TENON_EUNSUPPORTED,
                        "tensor %.200s has no place in the model that the settings describe, and "
                        "leaving it out may change the result",
                        table->tensors[i].name);
    }
}
