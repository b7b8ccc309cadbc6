#include "model/binder.h"

#include "base/array.h"
#include "model/convert.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { NAME_BYTES = 128, SHAPE_TEXT_BYTES = 24 * STORED_MAX_DIMS, COMPARE_BYTES = 1 << 20 };

bool checkpoint_is_weight(const struct checkpoint *checkpoint, const struct stored_tensor *tensor)
{
    size_t len = strlen(tensor->name);

    for (const char *const *ending = checkpoint->naming->buffers; *ending; ending++) {
        if (len >= strlen(*ending) && strcmp(tensor->name + len - strlen(*ending), *ending) == 0)
            return false;
    }
    return true;
}

void binder_init(struct binder *binder, const struct checkpoint *checkpoint,
                 const struct program_options *options, struct tenon_error *err)
{
    *binder = (struct binder){
        .checkpoint = checkpoint,
        .quantize_to = options->quantize_to,
        .err = err,
        .used = calloc(checkpoint->tensors.count + 1, sizeof(bool)),
        .progress = {.report = options->on_progress,
                     .context = options->context,
                     .digests = options->digest_weights},
    };

    if (!binder->used)
        binder->status = fail_memory(err);
}

void binder_free(struct binder *binder)
{
    for (size_t i = 0; i < binder->n_weights; i++)
        weight_free(binder->weights[i]);
    free(binder->weights);
    free(binder->used);
}

static struct module whole_module(const char *name, uint32_t n_rows)
{
    return (struct module){.name = name, .n_parts = 1, .n_rows = n_rows};
}

size_t naming_module(const struct naming *naming, bool is_gguf, struct module module,
                     char name[MODULE_NAME_BYTES])
{
    const struct module_name *entry = naming->modules;

    while (entry->gguf && strcmp(entry->gguf, module.name) != 0)
        entry++;
    ASSERT(entry->gguf != NULL);

    const char *trunk = is_gguf || entry->place == MODULE_AT_TOP ? "" : naming->trunk;
    const char *own_name = is_gguf ? entry->gguf : entry->safetensors;

    if (entry->place == MODULE_IN_LAYER)
        snprintf(name, MODULE_NAME_BYTES, "%s%s%u.%s", trunk, is_gguf ? "blk." : naming->layers,
                 module.layer, own_name);
    else
        snprintf(name, MODULE_NAME_BYTES, "%s%s", trunk, own_name);
    return strlen(trunk);
}

/* Leaves the tensor's usual name in `name`, also when there is no such tensor. */
static const struct stored_tensor *find(const struct binder *binder, struct module module,
                                        const char *kind, char name[NAME_BYTES])
{
    const struct checkpoint *checkpoint = binder->checkpoint;
    char module_name[MODULE_NAME_BYTES];
    size_t trunk_len = naming_module(checkpoint->naming, checkpoint->is_gguf, module, module_name);

    snprintf(name, NAME_BYTES, "%s.%s", module_name, kind);

    const struct stored_tensor *tensor = stored_find(&checkpoint->tensors, name);
    return tensor ? tensor : stored_find(&checkpoint->tensors, name + trunk_len);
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

/* Finds a tensor that must be there with this shape, and marks it as used. */
static const struct stored_tensor *claim(struct binder *binder, struct module module,
                                         const char *kind, const uint64_t *shape, uint32_t n_dims)
{
    char name[NAME_BYTES];
    const struct stored_tensor *tensor = find(binder, module, kind, name);

    if (!tensor)
        binder_fail(binder, TENON_EINVAL, "tensor %s is missing: the model is incomplete", name);
    if (!tensor || binder->status != TENON_OK)
        return NULL;

    if (tensor->n_dims != n_dims || memcmp(tensor->shape, shape, n_dims * sizeof *shape) != 0) {
        char found[SHAPE_TEXT_BYTES];
        char expected[SHAPE_TEXT_BYTES];

        format_shape(tensor->shape, tensor->n_dims, found);
        format_shape(shape, n_dims, expected);
        binder_fail(binder, TENON_EINVAL,
                    "tensor %s has shape [%s], but the model's settings call for [%s]",
                    tensor->name, found, expected);
        return NULL;
    }

    if (n_dims == 1 && tensor->type->block_width != 1) {
        binder_fail(binder, TENON_EUNSUPPORTED,
                    "tensor %s has type %s, but a vector must be F32, F16 or BF16", tensor->name,
                    tensor->type->name);
        return NULL;
    }

    binder->used[tensor - binder->checkpoint->tensors.tensors] = true;
    return tensor;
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

const struct tenon_tensor *binder_vector(struct binder *binder, struct module module,
                                         const char *kind)
{
    uint64_t length = (uint64_t)module.n_parts * module.n_rows;

    /* Seen as n_parts rows, of which this is one. */
    struct weight_view view = {
        .stored = claim(binder, module, kind, &length, 1),
        .first_row = module.part,
        .n_rows = 1,
        .n_columns = module.n_rows,
        .type = TENON_TYPE_F32,
    };
    return view.stored ? add_weight(binder, &view) : NULL;
}

static const struct tenon_tensor *bind_matrix(struct binder *binder, struct module module,
                                              uint32_t n_columns, bool transposed,
                                              enum tenon_type quantize_to)
{
    uint64_t n_rows = (uint64_t)module.n_parts * module.n_rows;
    uint64_t shape[2] = {transposed ? n_columns : n_rows, transposed ? n_rows : n_columns};
    const struct stored_tensor *stored = claim(binder, module, "weight", shape, 2);

    if (!stored)
        return NULL;

    bool quantize = quantize_to != TENON_TYPE_F32 && stored->type->block_width == 1 &&
                    n_columns % CONVERT_BLOCK == 0;
    struct weight_view view = {
        .stored = stored,
        .transposed = transposed,
        .first_row = (uint64_t)module.part * module.n_rows,
        .n_rows = module.n_rows,
        .n_columns = n_columns,
        .type = quantize ? quantize_to : (enum tenon_type)stored->type->id,
    };
    return add_weight(binder, &view);
}

const struct tenon_tensor *binder_matrix(struct binder *binder, struct module module,
                                         uint32_t n_columns)
{
    const struct checkpoint *checkpoint = binder->checkpoint;
    bool transposed = !checkpoint->is_gguf && checkpoint->naming->transposed_layers;

    return bind_matrix(binder, module, n_columns, transposed, binder->quantize_to);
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
        const struct stored_tensor *copy = claim(binder, head, "weight", stored_table->shape, 2);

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
        .stored = claim(binder, module, "weight", &length, 1),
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

    for (size_t i = 0; i < table->count && binder->status == TENON_OK; i++) {
        if (!binder->used[i] && checkpoint_is_weight(binder->checkpoint, &table->tensors[i]))
            binder_fail(binder, TENON_EUNSUPPORTED,
                        "tensor %.200s has no place in the model that the settings describe, and "
                        "leaving it out may change the result",
                        table->tensors[i].name);
    }
}
