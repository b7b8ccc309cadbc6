#include "model/stored.h"

#include "base/array.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { NOT_IN_GGUF = INT32_MAX };

static const struct stored_type TYPES[] = {
    {"F32", TENON_TYPE_F32, 1, 4, true},
    {"F16", TENON_TYPE_F16, 1, 2, true},
    {"BF16", TENON_TYPE_BF16, 1, 2, true},
    {"Q8_0", TENON_TYPE_Q8_0, 32, 34, true},
    {"Q4_0", TENON_TYPE_Q4_0, 32, 18, true},
    {"Q4_1", TENON_TYPE_Q4_1, 32, 20, true},
    {"Q5_0", TENON_TYPE_Q5_0, 32, 22, true},
    {"Q5_1", TENON_TYPE_Q5_1, 32, 24, true},
    {"Q2_K", TENON_TYPE_Q2_K, 256, 84, true},
    {"Q3_K", TENON_TYPE_Q3_K, 256, 110, true},
    {"Q4_K", TENON_TYPE_Q4_K, 256, 144, true},
    {"Q5_K", TENON_TYPE_Q5_K, 256, 176, true},
    {"Q6_K", TENON_TYPE_Q6_K, 256, 210, true},
    {"IQ4_NL", TENON_TYPE_IQ4_NL, 32, 18, true},
    {"IQ4_XS", TENON_TYPE_IQ4_XS, 256, 136, true},
    {"MXFP4", TENON_TYPE_MXFP4, 32, 17, true},

    {"Q8_1", 9, 32, 36, false},
    {"Q8_K", 15, 256, 292, false},
    {"IQ2_XXS", 16, 256, 66, false},
    {"IQ2_XS", 17, 256, 74, false},
    {"IQ3_XXS", 18, 256, 98, false},
    {"IQ1_S", 19, 256, 50, false},
    {"IQ3_S", 21, 256, 110, false},
    {"IQ2_S", 22, 256, 82, false},
    {"I8", 24, 1, 1, false},
    {"I16", 25, 1, 2, false},
    {"I32", 26, 1, 4, false},
    {"I64", 27, 1, 8, false},
    {"F64", 28, 1, 8, false},
    {"IQ1_M", 29, 256, 56, false},
    {"TQ1_0", 34, 256, 54, false},
    {"TQ2_0", 35, 256, 66, false},
    {"NVFP4", 40, 64, 36, false},
    {"Q1_0", 41, 128, 18, false},
    {"Q2_0", 42, 64, 18, false},
    {"F8_E4M3", 43, 1, 1, false},
    {"F8_E5M2", NOT_IN_GGUF, 1, 1, false},

    /* Old checkpoints keep their attention masks in these. */
    {"BOOL", NOT_IN_GGUF, 1, 1, false},
    {"U8", NOT_IN_GGUF, 1, 1, false},

    /* Retired from GGUF. */
    {.name = "Q4_2", .id = 4},
    {.name = "Q4_3", .id = 5},
    {.name = "Q4_0_4_4", .id = 31},
    {.name = "Q4_0_4_8", .id = 32},
    {.name = "Q4_0_8_8", .id = 33},
    {.name = "IQ4_NL_4_4", .id = 36},
    {.name = "IQ4_NL_4_8", .id = 37},
    {.name = "IQ4_NL_8_8", .id = 38},
};

const struct stored_type *stored_type_by_id(uint32_t id)
{
    for (size_t i = 0; i < COUNT(TYPES) && id != NOT_IN_GGUF; i++) {
        if (TYPES[i].id == id)
            return &TYPES[i];
    }
    return NULL;
}

const struct stored_type *stored_type_by_name(const char *name)
{
    for (size_t i = 0; i < COUNT(TYPES); i++) {
        if (TYPES[i].block_width == 1 && strcmp(TYPES[i].name, name) == 0)
            return &TYPES[i];
    }
    return NULL;
}

int stored_refuse_type(const char *tensor_name, const char *type_name, struct tenon_error *err)
{
    return fail(err, TENON_EUNSUPPORTED,
                "tensor %s has type %s, which is not supported: use a file that holds only F32, "
                "F16, BF16, Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q2_K to Q6_K, IQ4_NL, IQ4_XS and MXFP4, "
                "or safetensors in FP8 or NVFP4",
                tensor_name, type_name);
}

int stored_measure(struct stored_tensor *tensor, struct tenon_error *err)
{
    const struct stored_type *type = tensor->type;
    uint64_t width = tensor->n_dims > 0 ? tensor->shape[tensor->n_dims - 1] : 1;
    bool overflows = false;

    if (type->block_width == 0) {
        return fail(err, TENON_EUNSUPPORTED,
                    "tensor %s has the retired type %s: get a newer file, or quantize it again",
                    tensor->name, type->name);
    }

    tensor->n_elements = 1;
    for (uint32_t i = 0; i < tensor->n_dims; i++) {
        if (tensor->shape[i] == 0)
            return fail(err, TENON_EINVAL, "tensor %s has a zero dimension", tensor->name);
        overflows |=
            __builtin_mul_overflow(tensor->n_elements, tensor->shape[i], &tensor->n_elements);
    }

    if (overflows || __builtin_mul_overflow(tensor->n_elements / type->block_width,
                                            type->block_bytes, &tensor->n_bytes))
        return fail(err, TENON_EINVAL, "the size of tensor %s overflows", tensor->name);

    if (width % type->block_width != 0) {
        return fail(err, TENON_EINVAL,
                    "tensor %s has rows of %" PRIu64 ", but %s needs a multiple of %u",
                    tensor->name, width, type->name, type->block_width);
    }
    return TENON_OK;
}

int stored_add(struct stored_table *table, const struct stored_tensor *tensor,
               struct tenon_error *err)
{
    uint64_t size = source_size(tensor->source);

    if (tensor->offset > size || tensor->n_bytes > size - tensor->offset) {
        return fail(err, TENON_EINVAL,
                    "the file is cut short: it has %" PRIu64 " bytes, and tensor %s needs %" PRIu64
                    " from offset %" PRIu64 "; download it again",
                    size, tensor->name, tensor->n_bytes, tensor->offset);
    }
    if (table->count == STORED_MAX_TENSORS)
        return fail(err, TENON_ELIMIT, "there are more than %d tensors", STORED_MAX_TENSORS);
    if (!array_reserve(table->tensors, table->capacity, table->count + 1))
        return fail_memory(err);

    table->tensors[table->count++] = *tensor;
    return TENON_OK;
}

static int compare_places(const void *left, const void *right)
{
    const struct stored_tensor *a = left;
    const struct stored_tensor *b = right;

    if (a->source != b->source)
        return (uintptr_t)a->source < (uintptr_t)b->source ? -1 : 1;
    return (a->offset > b->offset) - (a->offset < b->offset);
}

static int compare_names(const void *left, const void *right)
{
    const struct stored_tensor *a = left;
    const struct stored_tensor *b = right;

    return strcmp(a->name, b->name);
}

int stored_finish(struct stored_table *table, struct tenon_error *err)
{
    struct stored_tensor *tensors = table->tensors;

    if (table->count == 0)
        return TENON_OK;

    /* Overlaps would let a small file ask for any amount of memory. */
    qsort(tensors, table->count, sizeof *tensors, compare_places);
    for (size_t i = 1; i < table->count; i++) {
        const struct stored_tensor *before = &tensors[i - 1];

        if (before->source == tensors[i].source &&
            before->offset + before->n_bytes > tensors[i].offset)
            return fail(err, TENON_EINVAL, "tensors %s and %s overlap", before->name,
                        tensors[i].name);
    }

    qsort(tensors, table->count, sizeof *tensors, compare_names);
    for (size_t i = 1; i < table->count; i++) {
        const struct stored_tensor *before = &tensors[i - 1];

        if (compare_names(before, &tensors[i]) != 0)
            continue;
        if (before->source == tensors[i].source)
            return fail(err, TENON_EINVAL, "tensor %s is there twice", before->name);
        return fail(err, TENON_EINVAL, "tensor %s is there twice, in %s and in %s", before->name,
                    source_path(before->source), source_path(tensors[i].source));
    }
    return TENON_OK;
}

const struct stored_tensor *stored_find(const struct stored_table *table, const char *name)
{
    struct stored_tensor key = {.name = name};

    if (table->count == 0)
        return NULL;
    return bsearch(&key, table->tensors, table->count, sizeof key, compare_names);
}

void stored_free(struct stored_table *table)
{
    free(table->tensors);
    *table = (struct stored_table){0};
}
