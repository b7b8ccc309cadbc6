/* placement.c: where each buffer of a plan lies. */
#include "plan.h"

#include <stdlib.h>
#include <string.h>

#define MAX_REGION_BYTES ((size_t)1 << 60)

struct buffer *plan_buffer(struct plan *plan, enum region region, size_t n_bytes)
{
    struct buffer *buffer = &plan->buffers[plan->n_buffers++];

    *buffer = (struct buffer){.region = region, .n_bytes = round_up(n_bytes, BUFFER_ALIGNMENT)};
    return buffer;
}

void plan_refer(struct plan *plan, size_t step, void *field, struct buffer *buffer, size_t offset)
{
    buffer->first_step = buffer->is_used ? smaller(buffer->first_step, step) : step;
    buffer->last_step = larger(buffer->last_step, step);
    buffer->is_used = true;
    plan->references[plan->n_references++] = (struct reference){field, buffer, offset};
}

/* A new one has no buffers yet. */
static struct weight *intern(struct plan *plan, struct weight wanted)
{
    for (struct weight *at = plan->weights; at < plan->weights + plan->n_weights; at++) {
        if (at->tensor == wanted.tensor && at->floats == wanted.floats &&
            at->is_matrix == wanted.is_matrix && at->n_bytes == wanted.n_bytes &&
            at->n_channels == wanted.n_channels)
            return at;
    }

    plan->weights[plan->n_weights] = wanted;
    return &plan->weights[plan->n_weights++];
}

size_t weight_row_offset(const struct weight *weight, size_t row)
{
    const struct tenon_tensor *tensor = weight->tensor;
    size_t n_tiles = row / weight->n_channels * divide_up(weight->n_channels, TILE_CHANNELS) +
                     row % weight->n_channels / TILE_CHANNELS;

    return n_tiles *
           format_tile_bytes(format_of(tensor->type), count_of(tensor->n_columns, SPAN_COLUMNS));
}

/* Types whose range is wider than an F16's. */
static bool needs_scales(uint32_t type)
{
    return type == TENON_TYPE_F32 || type == TENON_TYPE_BF16 || type == TENON_TYPE_MXFP4;
}

void plan_refer_matrix(struct plan *plan, struct matrix *matrix, const struct tenon_tensor *tensor,
                       size_t n_stacked)
{
    size_t n_channels = tensor->n_rows / n_stacked;

    /* A stack of whole tiles lies just as one matrix does, and is loaded in longer runs so. */
    struct weight wanted = {
        .tensor = tensor,
        .is_matrix = true,
        .n_channels = n_channels % TILE_CHANNELS == 0 ? tensor->n_rows : n_channels,
    };
    struct weight *weight = intern(plan, wanted);

    if (!weight->data) {
        weight->data = plan_buffer(plan, REGION_WEIGHTS, weight_row_offset(weight, tensor->n_rows));
        if (needs_scales(tensor->type))
            weight->scales = plan_buffer(plan, REGION_WEIGHTS, tensor->n_rows * sizeof(float));
    }

    *matrix = (struct matrix){NULL, NULL, tensor->type, n_channels, tensor->n_columns};
    plan_refer(plan, 0, &matrix->tiles, weight->data, 0);
    if (weight->scales)
        plan_refer(plan, 0, &matrix->scales, weight->scales, 0);
}

static void refer_plain(struct plan *plan, const float **field, struct weight wanted)
{
    struct weight *weight = intern(plan, wanted);

    if (!weight->data)
        weight->data = plan_buffer(plan, REGION_WEIGHTS, weight->n_bytes);
    plan_refer(plan, 0, field, weight->data, 0);
}

void plan_refer_vector(struct plan *plan, const float **field, const struct tenon_tensor *tensor)
{
    if (tensor)
        refer_plain(
            plan, field,
            (struct weight){.tensor = tensor, .n_bytes = tensor->n_rows * tensor->row_bytes});
}

void plan_refer_floats(struct plan *plan, const float **field, const float *floats, size_t n)
{
    refer_plain(plan, field, (struct weight){.floats = floats, .n_bytes = n * sizeof(float)});
}

static int by_first_step(const void *left, const void *right)
{
    const struct buffer *a = *(struct buffer *const *)left;
    const struct buffer *b = *(struct buffer *const *)right;

    if (a->first_step != b->first_step)
        return a->first_step < b->first_step ? -1 : 1;
    return (a > b) - (a < b);
}

/* Puts it in the first gap among the live buffers, which are kept in order of offset. */
static void fit(struct buffer *buffer, struct buffer **live, size_t *n_live)
{
    size_t n = 0;
    size_t at = 0;

    for (size_t i = 0; i < *n_live; i++) {
        if (live[i]->last_step >= buffer->first_step)
            live[n++] = live[i];
    }
    for (; at < n && live[at]->offset < buffer->offset + buffer->n_bytes; at++)
        buffer->offset = smaller(live[at]->offset + live[at]->n_bytes, MAX_REGION_BYTES);

    memmove(live + at + 1, live + at, (n - at) * sizeof(*live));
    live[at] = buffer;
    *n_live = n + 1;
}

int plan_place(struct plan *plan, struct tenon_error *err)
{
    struct buffer **order = calloc(2 * plan->n_buffers + 1, sizeof(*order));
    size_t n_live = 0;

    if (!order)
        return fail_memory(err);

    for (size_t i = 0; i < plan->n_buffers; i++)
        order[i] = &plan->buffers[i];
    qsort(order, plan->n_buffers, sizeof(*order), by_first_step);

    for (size_t i = 0; i < plan->n_buffers; i++) {
        struct buffer *buffer = order[i];
        size_t *total = &plan->region_bytes[buffer->region];

        if (!buffer->is_used || buffer->n_bytes == 0)
            continue;

        if (buffer->region == REGION_SCRATCH)
            fit(buffer, order + plan->n_buffers, &n_live);
        else
            buffer->offset = *total;
        *total = smaller(larger(*total, buffer->offset + buffer->n_bytes), MAX_REGION_BYTES);
    }

    free(order);
    return TENON_OK;
}

void plan_resolve(const struct plan *plan, uint8_t *const regions[N_REGIONS])
{
    for (size_t i = 0; i < plan->n_references; i++) {
        const struct reference *reference = &plan->references[i];
        const struct buffer *buffer = reference->buffer;
        uint8_t *pointer = regions[buffer->region] + buffer->offset;

        if (buffer->n_bytes > 0)
            pointer += reference->offset;
        memcpy(reference->field, &pointer, sizeof(pointer));
    }
}
