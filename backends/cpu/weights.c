#include "weights.h"

#include <stdatomic.h>
#include <stdlib.h>

#define READ_BYTES ((size_t)256 << 10)
#define MAX_WEIGHT_BYTES ((size_t)1 << 60)

int weights_init(struct weights *weights, size_t capacity, struct tenon_error *err)
{
    weights->index_size = 2 * capacity + 1;
    weights->index = calloc(weights->index_size, sizeof(*weights->index));
    weights->list = calloc(capacity + 1, sizeof(*weights->list));

    return weights->index && weights->list ? TENON_OK : fail_memory(err);
}

void weights_destroy(struct weights *weights)
{
    region_unmap(&weights->region);
    free(weights->index);
    free(weights->list);
}

static const struct weight *intern(struct weights *weights, const struct tenon_tensor *tensor,
                                   bool is_matrix)
{
    size_t slot = ((uintptr_t)tensor * 0x9e3779b97f4a7c15U >> 32) % weights->index_size;

    for (; weights->index[slot]; slot = (slot + 1) % weights->index_size) {
        if (weights->index[slot]->source == tensor && weights->index[slot]->is_matrix == is_matrix)
            return weights->index[slot];
    }

    const struct weight_type *type = type_find(tensor->type);
    struct weight *weight = &weights->list[weights->count++];

    *weight = (struct weight){
        .source = tensor,
        .is_matrix = is_matrix,
        .type = type,
        .n_rows = tensor->n_rows,
        .n_columns = tensor->n_columns,
        .panel_bytes = type_panel_bytes(type, tensor->n_columns),
        .offset = weights->n_bytes,
    };
    weights->index[slot] = weight;

    size_t n_bytes = is_matrix ? divide_up(weight->n_rows, PANEL_CHANNELS) * weight->panel_bytes
                               : tensor->row_bytes;

    weights->n_bytes =
        smaller(weights->n_bytes + round_up(n_bytes, CACHE_LINE_BYTES), MAX_WEIGHT_BYTES);
    return weight;
}

const struct weight *weights_matrix(struct weights *weights, const struct tenon_tensor *tensor)
{
    return intern(weights, tensor, true);
}

const struct weight *weights_vector(struct weights *weights, const struct tenon_tensor *tensor)
{
    return tensor ? intern(weights, tensor, false) : NULL;
}

/* A task is one read. */
struct loading {
    const struct weights *weights;
    size_t *first_tasks; /* [count + 1] */
    uint8_t *buffers;    /* one for each thread */
    size_t buffer_bytes;
    atomic_bool failed;
    struct tenon_error *err; /* written by the first thread to fail */
};

static size_t rows_per_read(const struct weight *weight)
{
    return larger(1, READ_BYTES / PANEL_CHANNELS / weight->source->row_bytes) * PANEL_CHANNELS;
}

static size_t weight_of_task(const struct loading *loading, size_t task)
{
    size_t low = 0;
    size_t high = loading->weights->count;

    while (high - low > 1) {
        size_t middle = (low + high) / 2;

        if (loading->first_tasks[middle] <= task)
            low = middle;
        else
            high = middle;
    }
    return low;
}

static void load_rows(void *context, size_t task, uint32_t thread)
{
    struct loading *loading = context;
    size_t index = weight_of_task(loading, task);
    const struct weight *weight = &loading->weights->list[index];
    const struct tenon_tensor *source = weight->source;
    size_t first_row = (task - loading->first_tasks[index]) * rows_per_read(weight);
    size_t n_rows = smaller(rows_per_read(weight), weight->n_rows - first_row);
    uint8_t *buffer = loading->buffers + thread * loading->buffer_bytes;
    struct tenon_error err = {.size = TENON_ERROR_SIZE};

    if (atomic_load(&loading->failed))
        return;

    int status =
        source->read(source, first_row, n_rows, weight->is_matrix ? buffer : weight->data, &err);
    if (status != TENON_OK) {
        if (!atomic_exchange(&loading->failed, true))
            error_set(loading->err, status, "%s", err.message);
        return;
    }

    for (size_t row = 0; weight->is_matrix && row < n_rows; row += PANEL_CHANNELS) {
        uint8_t *panel = weight->data + (first_row + row) / PANEL_CHANNELS * weight->panel_bytes;

        type_pack_panel(weight->type, panel, buffer + row * source->row_bytes,
                        smaller(PANEL_CHANNELS, n_rows - row), weight->n_columns);
    }
}

int weights_load(struct weights *weights, struct pool *pool, struct tenon_error *err)
{
    struct loading loading = {.weights = weights, .buffer_bytes = READ_BYTES, .err = err};
    int status = region_map(&weights->region, weights->n_bytes, "the weights", err);

    if (status != TENON_OK)
        return status;

    loading.first_tasks = calloc(weights->count + 1, sizeof(size_t));
    if (!loading.first_tasks)
        return fail_memory(err);

    for (size_t i = 0; i < weights->count; i++) {
        struct weight *weight = &weights->list[i];
        size_t n_rows = rows_per_read(weight);
        size_t read_bytes = round_up(n_rows * weight->source->row_bytes, CACHE_LINE_BYTES);

        weight->data = weights->region.data + weight->offset;
        loading.first_tasks[i + 1] = loading.first_tasks[i] + divide_up(weight->n_rows, n_rows);
        if (weight->is_matrix)
            loading.buffer_bytes = larger(loading.buffer_bytes, read_bytes);
    }

    loading.buffers = malloc(pool_threads(pool) * loading.buffer_bytes);
    if (loading.buffers) {
        pool_run(pool, loading.first_tasks[weights->count], load_rows, &loading);
        status = atomic_load(&loading.failed) ? err->status : TENON_OK;
    } else {
        status = fail_memory(err);
    }

    free(loading.buffers);
    free(loading.first_tasks);
    return status;
}
