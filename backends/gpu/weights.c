/* weights.c: reads weights into pinned memory, a run of rows at a time. The device repacks them. */
#include "instance.h"

#include <string.h>

#define RUN_BYTES ((size_t)32 << 20)
#define MAX_RUN_TILES 32768 /* a grid's height is limited */

struct upload {
    struct gpu_stream *stream;
    uint8_t *weights;
    uint8_t *pinned;
    uint8_t *stored; /* on the device */
};

static size_t rows_per_run(const struct tenon_tensor *tensor)
{
    size_t n_tiles = larger(1, RUN_BYTES / TILE_CHANNELS / tensor->row_bytes);

    return smaller(smaller(n_tiles, MAX_RUN_TILES) * TILE_CHANNELS, tensor->n_rows);
}

static int finish(const struct upload *upload, int status, struct tenon_error *err)
{
    if (status == 0)
        status = gpu_launch_status();
    if (status == 0)
        status = gpu_stream_wait(upload->stream);
    return device_status(status, "loading weights", err);
}

static int upload_run(const struct upload *upload, const struct weight *weight, size_t first_row,
                      size_t n_rows, struct tenon_error *err)
{
    const struct tenon_tensor *tensor = weight->tensor;
    struct repack_args args = {
        .stored = upload->stored,
        .row_bytes = tensor->row_bytes,
        .matrix = {upload->weights + weight->data->offset + weight_row_offset(weight, first_row),
                   NULL, tensor->type, n_rows, tensor->n_columns},
    };
    int status = tensor->read(tensor, first_row, n_rows, upload->pinned, err);

    if (status != TENON_OK)
        return status;
    if (weight->scales)
        args.matrix.scales = (float *)(upload->weights + weight->scales->offset) + first_row;

    status = gpu_copy(upload->stream, upload->stored, upload->pinned, n_rows * tensor->row_bytes);
    if (status == 0)
        launch_repack(upload->stream, &args);
    return finish(upload, status, err);
}

static int upload_weight(const struct upload *upload, const struct weight *weight,
                         struct tenon_error *err)
{
    const struct tenon_tensor *tensor = weight->tensor;
    int status = TENON_OK;

    if (weight->is_matrix) {
        for (size_t row = 0, n; status == TENON_OK && row < tensor->n_rows; row += n) {
            n = smaller(rows_per_run(tensor), weight->n_channels - row % weight->n_channels);
            status = upload_run(upload, weight, row, n, err);
        }
        return status;
    }

    if (!tensor)
        memcpy(upload->pinned, weight->floats, weight->n_bytes);
    else if ((status = tensor->read(tensor, 0, tensor->n_rows, upload->pinned, err)) != TENON_OK)
        return status;

    status = gpu_copy(upload->stream, upload->weights + weight->data->offset, upload->pinned,
                      weight->n_bytes);
    return finish(upload, status, err);
}

int weights_load(struct tenon_instance *instance, struct tenon_error *err)
{
    const struct plan *plan = &instance->plan;
    struct upload upload = {instance->stream, instance->regions[REGION_WEIGHTS], NULL, NULL};
    size_t n_bytes = 0;

    for (const struct weight *at = plan->weights; at < plan->weights + plan->n_weights; at++)
        n_bytes = larger(n_bytes, at->is_matrix ? rows_per_run(at->tensor) * at->tensor->row_bytes
                                                : at->n_bytes);

    int status = device_pinned_new(&upload.pinned, n_bytes, "loading weights", err);
    if (status == TENON_OK)
        status = device_memory_new(&upload.stored, n_bytes, "loading weights", err);

    for (size_t i = 0; status == TENON_OK && i < plan->n_weights; i++)
        status = upload_weight(&upload, &plan->weights[i], err);

    gpu_memory_free(upload.stored);
    gpu_pinned_free(upload.pinned);
    return status;
}
