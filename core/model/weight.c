#include "model/weight.h"

#include "base/digest.h"
#include "model/convert.h"
#include "model/scaled.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* Small enough that rows are still in the cache when they are converted. */
enum { CHUNK_BYTES = 256 << 10 };

struct weight {
    struct tenon_tensor abi;
    struct weight_progress *progress;
    const struct stored_type *type;
    float (*map)(float);

    /* Each row of a transposed matrix is spread over all of it. So it is read whole for the first
     * row that is asked for, and dropped after the last. */
    bool transposed;
    pthread_mutex_t lock;
    uint8_t *whole;
    uint64_t n_rows_served;

    uint64_t run_rows;
    struct weight_run runs[];
};

static uint64_t row_bytes(const struct stored_type *type, uint64_t n_columns)
{
    return n_columns / type->block_width * type->block_bytes;
}

/* The type of what read_values gives. */
static const struct stored_type *read_type(const struct stored_tensor *stored)
{
    return stored->scaling ? stored_type_by_id(TENON_TYPE_F32) : stored->type;
}

static int read_values(const struct stored_tensor *stored, uint64_t first, uint64_t count,
                       void *out, struct tenon_error *err)
{
    if (stored->scaling)
        return scaled_read(stored, first, count, out, err);
    return source_read(stored->source, stored->offset + row_bytes(stored->type, first), out,
                       row_bytes(stored->type, count), err);
}

static void gather_columns(const struct weight *weight, uint64_t first, uint64_t count,
                           uint8_t *out)
{
    const struct stored_tensor *stored = weight->runs[0].stored;
    size_t item_bytes = read_type(stored)->block_bytes;
    size_t column_bytes = stored->shape[0] * item_bytes;

    for (uint64_t row = 0; row < stored->shape[0]; row++) {
        const uint8_t *from = weight->whole + (row * stored->shape[1] + first) * item_bytes;
        uint8_t *to = out + row * item_bytes;

        /* With a constant size, each copy is one move. */
        for (uint64_t i = 0; i < count; i++) {
            if (item_bytes == 4)
                memcpy(to + i * column_bytes, from + i * 4, 4);
            else
                memcpy(to + i * column_bytes, from + i * 2, 2);
        }
    }
}

static int fetch_transposed(struct weight *weight, uint64_t first_row, uint64_t n_rows,
                            uint8_t *out, struct tenon_error *err)
{
    const struct stored_tensor *stored = weight->runs[0].stored;
    int status = TENON_OK;

    pthread_mutex_lock(&weight->lock);
    if (!weight->whole) {
        weight->whole = malloc(row_bytes(read_type(stored), stored->n_elements));
        weight->n_rows_served = 0;
        status = weight->whole ? read_values(stored, 0, stored->n_elements, weight->whole, err)
                               : fail_memory(err);
    }

    if (status == TENON_OK) {
        gather_columns(weight, first_row, n_rows, out);
        weight->n_rows_served += n_rows;
    }

    if (status != TENON_OK || weight->n_rows_served >= weight->abi.n_rows) {
        free(weight->whole);
        weight->whole = NULL;
    }
    pthread_mutex_unlock(&weight->lock);
    return status;
}

/* Rows from the start of `from`, not yet converted. */
static int fetch(struct weight *weight, struct weight_run from, uint64_t n_rows, void *out,
                 struct tenon_error *err)
{
    uint64_t width = weight->abi.n_columns;

    if (weight->transposed)
        return fetch_transposed(weight, from.first_row, n_rows, out, err);
    return read_values(from.stored, from.first_row * width, n_rows * width, out, err);
}

static int fetch_converted(struct weight *weight, struct weight_run from, uint64_t n_rows,
                           uint8_t *out, struct tenon_error *err)
{
    const struct stored_tensor *stored = from.stored;
    uint64_t each = row_bytes(read_type(stored), weight->abi.n_columns);
    uint64_t chunk_rows = MIN(CHUNK_BYTES / each + 1, n_rows);
    int status = TENON_OK;

    void *chunk = malloc(chunk_rows * each);
    if (!chunk)
        return fail_memory(err);

    for (uint64_t done = 0; done < n_rows && status == TENON_OK; done += chunk_rows) {
        uint64_t n = MIN(chunk_rows, n_rows - done);

        status = fetch(weight, (struct weight_run){stored, from.first_row + done}, n, chunk, err);
        if (status == TENON_OK &&
            !convert(read_type(stored), chunk, weight->type, out + done * weight->abi.row_bytes,
                     n * weight->abi.n_columns))
            status = fail(err, TENON_EINVAL,
                          "%s: tensor %s holds NaN or values too large to quantize: it is damaged",
                          source_path(stored->source), stored->name);
    }

    free(chunk);
    return status;
}

static void map_values(float (*map)(float), uint8_t *values, uint64_t count)
{
    for (uint8_t *at = values; at < values + count * sizeof(float); at += sizeof(float)) {
        float value;

        memcpy(&value, at, sizeof value);
        value = map(value);
        memcpy(at, &value, sizeof value);
    }
}

static void add_progress(struct weight_progress *progress, uint64_t n_bytes)
{
    uint64_t total = progress->total_bytes;
    uint64_t sum = atomic_fetch_add(&progress->read_bytes, n_bytes) + n_bytes;

    /* A backend may read a tensor twice. */
    if (progress->report)
        progress->report(progress->context, sum < total ? sum : total, total);
}

/* A sum, so that neither the order of the reads nor their lengths matter. */
static void add_to_digest(struct weight *weight, struct weight_run from, uint64_t n_rows,
                          const uint8_t *rows)
{
    struct digest name = digest_chain_text((struct digest){0}, from.stored->name);
    struct digest sum = {0};

    for (uint64_t i = 0; i < n_rows; i++) {
        struct digest place = {name.low + from.first_row + i, name.high};
        struct digest row =
            digest_chain(place, rows + i * weight->abi.row_bytes, weight->abi.row_bytes);

        sum.low += row.low;
        sum.high += row.high;
    }

    weight->progress->digest_sums[0] += sum.low;
    weight->progress->digest_sums[1] += sum.high;
}

static int32_t read_rows(const struct tenon_tensor *tensor, uint64_t first_row, uint64_t n_rows,
                         void *out, struct tenon_error *err)
{
    struct weight *weight = (struct weight *)tensor;

    if (first_row > tensor->n_rows || n_rows > tensor->n_rows - first_row)
        return fail(err, TENON_EINVAL, "the backend read past the end of tensor %s", tensor->name);

    for (uint64_t done = 0; done < n_rows;) {
        struct weight_run from = weight->runs[(first_row + done) / weight->run_rows];
        uint64_t within = (first_row + done) % weight->run_rows;
        uint64_t n = MIN(weight->run_rows - within, n_rows - done);
        uint8_t *rows = (uint8_t *)out + done * tensor->row_bytes;

        from.first_row += within;

        int status = weight->type == read_type(from.stored)
                         ? fetch(weight, from, n, rows, err)
                         : fetch_converted(weight, from, n, rows, err);
        if (status != TENON_OK)
            return status;

        if (weight->map)
            map_values(weight->map, rows, n * tensor->n_columns);
        if (weight->progress->digests)
            add_to_digest(weight, from, n, rows);
        add_progress(weight->progress, n * tensor->row_bytes);
        done += n;
    }
    return TENON_OK;
}

static size_t count_runs(const struct weight_view *view)
{
    return view->runs ? view->n_runs : 1;
}

static struct weight_run run_at(const struct weight_view *view, size_t index)
{
    return view->runs ? view->runs[index] : (struct weight_run){view->stored, view->first_row};
}

enum tenon_type weight_pick_type(const struct weight_view *view, enum tenon_type quantize_to)
{
    const struct stored_type *type = read_type(run_at(view, 0).stored);

    for (size_t i = 0; i < count_runs(view); i++) {
        const struct stored_tensor *stored = run_at(view, i).stored;

        if (read_type(stored) != type)
            type = stored_type_by_id(TENON_TYPE_F32);

        /* Far finer than FP8 and FP4, so that it adds little to their error. */
        if (stored->scaling && quantize_to == TENON_TYPE_F32)
            quantize_to = TENON_TYPE_Q8_0;
    }

    if (quantize_to != TENON_TYPE_F32 && type->block_width == 1 &&
        view->n_columns % CONVERT_BLOCK == 0)
        return quantize_to;
    return (enum tenon_type)type->id;
}

struct tenon_tensor *weight_new(const struct weight_view *view, struct weight_progress *progress)
{
    const struct stored_type *type = stored_type_by_id(view->type);
    const struct stored_tensor *first = run_at(view, 0).stored;
    size_t n_runs = count_runs(view);
    struct weight *weight = malloc(sizeof *weight + n_runs * sizeof *weight->runs);

    if (!weight)
        return NULL;

    ASSERT(!view->transposed || (n_runs == 1 && read_type(first)->block_width == 1));
    ASSERT(view->n_rows % n_runs == 0);
    ASSERT(!view->map || view->type == TENON_TYPE_F32);
    *weight = (struct weight){
        .abi.size = TENON_TENSOR_SIZE,
        .abi.type = view->type,
        .abi.n_rows = view->n_rows,
        .abi.n_columns = view->n_columns,
        .abi.row_bytes = row_bytes(type, view->n_columns),
        .abi.name = first->name,
        .abi.read = read_rows,
        .progress = progress,
        .type = type,
        .map = view->map,
        .transposed = view->transposed,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .run_rows = view->n_rows / n_runs,
    };
    for (size_t i = 0; i < n_runs; i++)
        weight->runs[i] = run_at(view, i);

    progress->total_bytes += view->n_rows * weight->abi.row_bytes;
    return &weight->abi;
}

void weight_free(struct tenon_tensor *tensor)
{
    struct weight *weight = (struct weight *)tensor;

    if (!weight)
        return;

    pthread_mutex_destroy(&weight->lock);
    free(weight->whole);
    free(weight);
}

int weight_read_through(const struct tenon_tensor *tensor, struct tenon_error *err)
{
    uint64_t run_rows = (1 << 20) / tensor->row_bytes + 1;
    void *rows = calloc(run_rows, tensor->row_bytes);
    int status = rows ? TENON_OK : fail_memory(err);

    for (uint64_t row = 0; status == TENON_OK && row < tensor->n_rows; row += run_rows)
        status = tensor->read(tensor, row, MIN(run_rows, tensor->n_rows - row), rows, err);
    free(rows);
    return status;
}
