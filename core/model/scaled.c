#include "model/scaled.h"

#include "base/array.h"
#include "base/name.h"
#include "model/convert.h"
#include "model/naming.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum { NAME_BYTES = 256 };

/* A small float: a sign, an exponent and a mantissa, from the top bit down. */
struct code {
    struct stored_type type; /* F32 to all but this file, though its blocks are the code's */
    int exponent_bits;
    int mantissa_bits;
    unsigned first_not_finite; /* among magnitudes */
};

static const struct code E4M3 = {{"F8_E4M3", TENON_TYPE_F32, 1, 1, true}, 4, 3, 0x7f};
static const struct code E5M2 = {{"F8_E5M2", TENON_TYPE_F32, 1, 1, true}, 5, 2, 0x7c};
static const struct code E2M1 = {{"NVFP4", TENON_TYPE_F32, 2, 1, true}, 2, 1, 8};

/* The tensor is one or more matrices, each with a grid of scales. */
struct scaling {
    const struct code *code;
    uint64_t n_rows; /* of a matrix */
    uint64_t n_columns;

    struct stored_tensor scales; /* with no type if there are none */
    uint64_t block_rows;
    uint64_t block_columns;
    uint64_t grid_rows;
    uint64_t grid_columns;

    struct stored_tensor global; /* one value for all the scales; likewise */
    bool global_divides;
};

static float decode(const struct code *code, unsigned bits)
{
    unsigned sign = 1u << (code->exponent_bits + code->mantissa_bits);
    unsigned one = 1u << code->mantissa_bits;
    unsigned magnitude = bits & (sign - 1);
    int exponent = (int)(magnitude / one);
    int bias = (1 << (code->exponent_bits - 1)) - 1;

    if (magnitude >= code->first_not_finite)
        return NAN;

    float value = ldexpf((float)(magnitude % one + (exponent > 0 ? one : 0)),
                         MAX(exponent, 1) - bias - code->mantissa_bits);
    return bits & sign ? -value : value;
}

/* Of a byte, or with four-bit codes of its low half. */
static void fill_values(const struct code *code, float values[256])
{
    for (unsigned bits = 0; bits < 256; bits++)
        values[bits] = decode(code, bits);
}

static bool is_e4m3(const struct stored_tensor *tensor)
{
    return strcmp(tensor->type->name, E4M3.type.name) == 0;
}

/* `out` holds ones if there is no tensor. */
static int read_scales(const struct stored_tensor *tensor, uint64_t first, uint64_t count,
                       float *out, struct tenon_error *err)
{
    if (!tensor->type) {
        for (uint64_t i = 0; i < count; i++)
            out[i] = 1;
        return TENON_OK;
    }

    size_t each = tensor->type->block_bytes;
    uint8_t *bytes = malloc(count * each);
    if (!bytes)
        return fail_memory(err);

    int status =
        source_read(tensor->source, tensor->offset + first * each, bytes, count * each, err);
    if (status == TENON_OK && is_e4m3(tensor)) {
        float values[256];

        fill_values(&E4M3, values);
        for (uint64_t i = 0; i < count; i++)
            out[i] = values[bytes[i]];
    } else if (status == TENON_OK) {
        convert(tensor->type, bytes, stored_type_by_id(TENON_TYPE_F32), out, count);
    }

    free(bytes);
    return status;
}

/* Where the scales start for the row that has this value. */
static uint64_t scales_of_row(const struct scaling *scaling, uint64_t at)
{
    uint64_t row = at / scaling->n_columns;
    uint64_t matrix = row / scaling->n_rows;

    return (matrix * scaling->grid_rows + row % scaling->n_rows / scaling->block_rows) *
           scaling->grid_columns;
}

/* `codes` starts at the byte that has the first value, and `scales` with those of its row. */
static void expand(const struct scaling *scaling, const uint8_t *codes, const float *scales,
                   float global, uint64_t first, uint64_t end, uint8_t *out)
{
    unsigned halves = scaling->code->type.block_width - 1; /* 1 if a byte has two codes */
    uint64_t first_scale = scales_of_row(scaling, first);
    float values[256];

    fill_values(scaling->code, values);
    for (uint64_t at = first; at < end;) {
        const float *next_scale = scales + (scales_of_row(scaling, at) - first_scale) +
                                  at % scaling->n_columns / scaling->block_columns;
        uint64_t row_start = at - at % scaling->n_columns;
        uint64_t row_end = MIN(end, row_start + scaling->n_columns);
        uint64_t block_end = at - (at - row_start) % scaling->block_columns;

        for (; at < row_end; next_scale++) {
            float scale = scaling->global_divides ? *next_scale / global : *next_scale * global;

            block_end = MIN(row_end, block_end + scaling->block_columns);
            for (; at < block_end; at++, out += sizeof(float)) {
                uint8_t byte = codes[(at >> halves) - (first >> halves)];
                float value = values[byte >> (at & halves) * 4] * scale;

                memcpy(out, &value, sizeof value);
            }
        }
    }
}

int scaled_read(const struct stored_tensor *tensor, uint64_t first, uint64_t count, void *out,
                struct tenon_error *err)
{
    const struct scaling *scaling = tensor->scaling;
    uint64_t last = first + count - 1;
    uint64_t first_byte = first / tensor->type->block_width;
    uint64_t n_bytes = last / tensor->type->block_width + 1 - first_byte;
    uint64_t first_scale = scales_of_row(scaling, first);
    uint64_t n_scales = scales_of_row(scaling, last) + scaling->grid_columns - first_scale;

    uint8_t *codes = malloc(n_bytes);
    float *scales = calloc(n_scales, sizeof *scales);
    float global = 1;
    int status = codes && scales ? TENON_OK : fail_memory(err);

    if (status == TENON_OK)
        status = source_read(tensor->source, tensor->offset + first_byte, codes, n_bytes, err);
    if (status == TENON_OK)
        status = read_scales(&scaling->scales, first_scale, n_scales, scales, err);
    if (status == TENON_OK)
        status = read_scales(&scaling->global, 0, 1, &global, err);
    if (status == TENON_OK)
        expand(scaling, codes, scales, global, first, first + count, out);

    free(codes);
    free(scales);
    return status;
}

/* The names of a weight's parts: what follows its own name, as a rule "MODULE.weight". */
static const struct layout {
    const char *stored_type;
    const struct code *code;
    const char *codes;
    const char *scales;
    const char *global; /* or NULL */
    bool global_divides;
} LAYOUTS[] = {
    {"F8_E4M3", &E4M3, "", "_scale_inv", NULL, false}, /* which multiplies, despite its name */
    {"F8_E5M2", &E5M2, "", "_scale_inv", NULL, false},
    {"F8_E4M3", &E4M3, "", "_scale", NULL, false},
    {"F8_E5M2", &E5M2, "", "_scale", NULL, false},
    {"U8", &E2M1, "", "_scale", "_scale_2", false},            /* ModelOpt */
    {"U8", &E2M1, "_packed", "_scale", "_global_scale", true}, /* compressed-tensors */

    /* Cast, and not scaled. */
    {"F8_E4M3", &E4M3, "", NULL, NULL, false},
    {"F8_E5M2", &E5M2, "", NULL, NULL, false},
};

/* The endings of scales for activations and caches, which backends quantize in their own ways. */
static const char *const PASSED_OVER[] = {
    "input_scale", "input_scale_ub", "input_global_scale", "activation_scale", "output_scale",
    ".q_scale",    ".k_scale",       ".v_scale",           ".kv_scale",        ".prob_scale",
};

struct joining {
    struct stored_table *table;
    const struct scheme *scheme;
    struct arena *arena;
    bool *is_scale; /* for each tensor */
};

static const struct stored_tensor *find_part(const struct joining *joining, const char *name,
                                             size_t name_len, const char *ending)
{
    char part[NAME_BYTES];

    if (!ending || name_len + strlen(ending) >= sizeof part)
        return NULL;

    snprintf(part, sizeof part, "%.*s%s", (int)name_len, name, ending);
    return stored_find(joining->table, part);
}

/* Sets the grid from the scales' shape, which is a grid for each matrix, with any ones between. */
static bool read_grid(struct scaling *scaling, const struct stored_tensor *tensor)
{
    const struct stored_tensor *scales = &scaling->scales;
    uint32_t n_outer = tensor->n_dims > 2 ? tensor->n_dims - 2 : 0;
    const uint64_t *grid = scales->shape + n_outer;

    if (scales->n_dims < n_outer ||
        memcmp(scales->shape, tensor->shape, n_outer * sizeof *grid) != 0)
        return false;

    uint64_t n_matrices = tensor->n_elements / scaling->n_rows / scaling->n_columns;
    scaling->grid_rows = scales->n_dims > n_outer ? grid[0] : 1;
    scaling->grid_columns = scales->n_elements / n_matrices / scaling->grid_rows;
    return true;
}

static bool fit_blocks(struct scaling *scaling, uint64_t block_rows, uint64_t block_columns)
{
    scaling->block_rows = MIN(block_rows, scaling->n_rows);
    scaling->block_columns = MIN(block_columns, scaling->n_columns);

    return block_rows > 0 && block_columns > 0 &&
           howmany(scaling->n_rows, scaling->block_rows) == scaling->grid_rows &&
           howmany(scaling->n_columns, scaling->block_columns) == scaling->grid_columns;
}

static bool fit_scales(struct scaling *scaling, const struct stored_tensor *tensor,
                       const struct scheme *scheme)
{
    scaling->n_columns = tensor->shape[tensor->n_dims - 1];
    scaling->n_rows = tensor->n_dims > 1 ? tensor->shape[tensor->n_dims - 2] : 1;

    if (scaling->code == &E2M1)
        return read_grid(scaling, tensor) && scaling->n_columns % NVFP4_GROUP == 0 &&
               fit_blocks(scaling, 1, NVFP4_GROUP);

    if (scaling->scales.n_elements <= 1) {
        scaling->n_rows = tensor->n_elements / scaling->n_columns;
        scaling->grid_rows = scaling->grid_columns = 1;
    } else if (!read_grid(scaling, tensor)) {
        return false;
    }

    if (fit_blocks(scaling, scheme->block_rows, scheme->block_columns))
        return true;
    return fit_blocks(scaling, scaling->n_rows / scaling->grid_rows,
                      scaling->n_columns / scaling->grid_columns);
}

/* Copies a scale tensor, if there is one, and marks it to leave the table. */
static int take_scales(struct joining *joining, const struct stored_tensor *scales,
                       struct stored_tensor *out, struct tenon_error *err)
{
    if (!scales)
        return TENON_OK;
    if (scales->scaling || (!scales->type->supported && !is_e4m3(scales)))
        return fail(err, TENON_EUNSUPPORTED,
                    "tensor %s has type %s, but scales must be F32, F16, BF16 or F8_E4M3",
                    scales->name, scales->type->name);

    *out = *scales;
    joining->is_scale[scales - joining->table->tensors] = true;
    return TENON_OK;
}

/* Gives the tensor its scaling, if it has all the parts of the layout. It is renamed later. */
static int try_layout(struct joining *joining, const struct layout *layout,
                      struct stored_tensor *tensor, struct tenon_error *err)
{
    if (strcmp(tensor->type->name, layout->stored_type) != 0 || tensor->n_dims == 0 ||
        !name_ends_with(tensor->name, layout->codes))
        return TENON_OK;

    size_t name_len = strlen(tensor->name) - strlen(layout->codes);
    const struct stored_tensor *scales = find_part(joining, tensor->name, name_len, layout->scales);
    const struct stored_tensor *global = find_part(joining, tensor->name, name_len, layout->global);

    if ((layout->scales && !scales) || (layout->global && !global))
        return TENON_OK;
    if (!scales && joining->scheme->is_stated && tensor->n_dims > 1)
        return fail(err, TENON_EINVAL, "tensor %s has no scales: the model is incomplete",
                    tensor->name);

    struct scaling *scaling = arena_alloc(joining->arena, 1, sizeof *scaling);
    if (!scaling)
        return fail_memory(err);

    *scaling = (struct scaling){.code = layout->code, .global_divides = layout->global_divides};
    if (take_scales(joining, scales, &scaling->scales, err) != TENON_OK ||
        take_scales(joining, global, &scaling->global, err) != TENON_OK)
        return err->status;

    tensor->type = &layout->code->type;
    tensor->shape[tensor->n_dims - 1] *= tensor->type->block_width;
    tensor->n_elements *= tensor->type->block_width;
    tensor->scaling = scaling;

    if (global && global->n_elements != 1)
        return fail(err, TENON_EUNSUPPORTED, "tensor %s must be one number", global->name);
    if (!fit_scales(scaling, tensor, joining->scheme))
        return fail(err, TENON_EINVAL,
                    "the %" PRIu64 " scales in tensor %s do not fit the shape of tensor %s",
                    scaling->scales.n_elements, scaling->scales.name, tensor->name);
    return TENON_OK;
}

static bool is_passed_over(const struct stored_tensor *tensor)
{
    for (size_t i = 0; i < COUNT(PASSED_OVER); i++) {
        if (name_ends_with(tensor->name, PASSED_OVER[i]))
            return true;
    }
    return false;
}

static int keep_weights(struct joining *joining, struct tenon_error *err)
{
    struct stored_table *table = joining->table;
    size_t n_kept = 0;

    for (size_t i = 0; i < table->count; i++) {
        struct stored_tensor tensor = table->tensors[i];

        if (joining->is_scale[i] || is_passed_over(&tensor))
            continue;
        if (tensor.scaling && tensor.scaling->global_divides)
            tensor.name =
                arena_copy(joining->arena, tensor.name, strlen(tensor.name) - strlen("_packed"));
        if (!tensor.name)
            return fail_memory(err);
        table->tensors[n_kept++] = tensor;
    }

    table->count = n_kept;
    return stored_finish(table, err);
}

int scaled_join(struct stored_table *table, const struct scheme *scheme, struct arena *arena,
                struct tenon_error *err)
{
    struct joining joining = {table, scheme, arena, calloc(table->count + 1, sizeof(bool))};
    int status = joining.is_scale ? TENON_OK : fail_memory(err);
    bool is_quantized = scheme->is_stated;

    /* The last layouts would take FP8 scales for weights, had the others not marked them. */
    for (const struct layout *layout = LAYOUTS; layout < LAYOUTS + COUNT(LAYOUTS); layout++) {
        for (size_t i = 0; i < table->count && status == TENON_OK; i++) {
            if (!table->tensors[i].scaling && !joining.is_scale[i])
                status = try_layout(&joining, layout, &table->tensors[i], err);
            is_quantized |= table->tensors[i].scaling != NULL;
        }
    }

    if (status == TENON_OK && is_quantized)
        status = keep_weights(&joining, err);
    free(joining.is_scale);
    return status;
}
