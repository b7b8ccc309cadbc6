/* linear.c: matrix products, and what is fused onto them.
 *
 * Work is split by output: into bands of rows, and slices of the parts' channels laid end to end.
 * No sum is ever split, so neither cut can change a bit.
 */
#include "instance.h"

#include <string.h>

/* A band's activations should stay in a core's second cache while the panels go by. */
#define BAND_BYTES ((size_t)192 << 10)
#define MIN_BAND_ROWS (2 * PRODUCT_ROW_MULTIPLE)
#define MAX_BAND_ROWS (16 * PRODUCT_ROW_MULTIPLE)

/* A task reads about this much of the weights, or less in proportion as it has more tiles of rows:
 * some tens of microseconds, so that threads finish close together. */
#define TASK_BYTES ((size_t)2 << 20)
#define ROWS_PER_PASS 4

/* Channels that stay together: a unit of an encoded output, and the two panels of a wide tile. */
#define GRAIN UNIT_COLUMNS

/* Products land in a thread's scratch, this many at a time, and are finished from there. */
#define STAGE_FLOATS 8192

struct linear {
    const struct tenon_instance *instance;
    const struct step *step;
    size_t n_rows;
    size_t band_rows;
    size_t n_slices;
    size_t n_grains; /* in all parts */
};

/* A thread's scratch. */
struct stages {
    float main[STAGE_FLOATS];
    float multiplier[STAGE_FLOATS];
    float delta[STAGE_FLOATS];
};

size_t linear_thread_bytes(void)
{
    return sizeof(struct stages);
}

static void project(const struct linear *job, const struct projection *projection,
                    const struct patch *patch, float *stage, float *scratch)
{
    const struct kernels *kernels = job->instance->kernels;
    const struct weight *matrix = projection->matrix;
    const struct buffer *x = job->step->linear.x->buffers[kernels_coding(kernels, matrix->type)];
    size_t skipped = matrix->type->coding == CODING_FLOAT ? job->step->linear.first_column : 0;

    struct product product = {
        .type = matrix->type,
        .panels = matrix->data + patch->first_channel / PANEL_CHANNELS * matrix->panel_bytes,
        .panel_bytes = matrix->panel_bytes,
        .n_panels = divide_up(patch->n_channels, PANEL_CHANNELS),
        .n_columns = matrix->n_columns,
        .rows = buffer_row(x, patch->first_row) + skipped * sizeof(float),
        .row_bytes = x->row_bytes,
        .n_rows = patch->n_rows,
        .out = stage,
        .out_stride = patch_stride(patch),
    };

    kernels->multiply[matrix->type - weight_types](&product);

    for (size_t row = 0; projection->bias && row < patch->n_rows; row++) {
        float *y = stage + row * product.out_stride;

        kernels->add(y, y, 1, weight_floats(projection->bias) + patch->first_channel,
                     patch->n_channels);
    }

    if (job->instance->is_adapted && projection->site)
        lora_raise(job->instance, job->step, projection->site, patch, stage, scratch);
}

static void run_patch(const struct linear *job, const struct linear_part *part,
                      const struct patch *patch, struct stages *stages)
{
    const struct kernels *kernels = job->instance->kernels;
    bool multiplies = part->multiplier.matrix != NULL;
    size_t n = patch->n_channels;

    project(job, &part->main, patch, stages->main, stages->delta);
    if (multiplies)
        project(job, &part->multiplier, patch, stages->multiplier, stages->delta);

    for (size_t i = 0; i < patch->n_rows; i++) {
        size_t row = patch->first_row + i;
        float *y = stages->main + i * patch_stride(patch);
        const float *m = multiplies ? stages->multiplier + i * patch_stride(patch) : NULL;

        if (multiplies || part->activation != TENON_ACT_IDENTITY)
            kernels->activate(y, y, m, n, part->activation);
        if (part->residual.buffer)
            kernels->add(y, view_row(&part->residual, row) + patch->first_channel,
                         part->residual_scale, y, n);

        rowwise_write(kernels, part->out, row, patch->first_channel, y, n);
    }
}

static void run_task(void *context, size_t task, uint32_t thread)
{
    const struct linear *job = context;
    size_t slice = task % job->n_slices;
    size_t first = job->n_grains * slice / job->n_slices * GRAIN;
    size_t end = job->n_grains * (slice + 1) / job->n_slices * GRAIN;
    struct patch patch = {.first_row = task / job->n_slices * job->band_rows};

    patch.n_rows = smaller(job->band_rows, job->n_rows - patch.first_row);
    size_t max_channels = STAGE_FLOATS / patch.n_rows / UNIT_COLUMNS * UNIT_COLUMNS;

    for (size_t i = 0; i < job->step->linear.n_parts; i++) {
        const struct linear_part *part = &job->step->linear.parts[i];
        size_t width = part->main.matrix->n_rows;
        size_t stop = smaller(end, width);

        for (size_t channel = first; channel < stop; channel += max_channels) {
            patch.first_channel = channel;
            patch.n_channels = smaller(max_channels, stop - channel);
            run_patch(job, part, &patch, thread_scratch(job->instance, thread));
        }

        first -= smaller(first, round_up(width, GRAIN));
        end -= smaller(end, round_up(width, GRAIN));
    }
}

static size_t band_rows(const struct kernels *kernels, const struct weight *matrix, size_t n_rows)
{
    size_t fitting =
        BAND_BYTES / coding_bytes(kernels_coding(kernels, matrix->type), matrix->n_columns);
    size_t most = smaller(larger(fitting, MIN_BAND_ROWS), MAX_BAND_ROWS);
    size_t n_bands = divide_up(n_rows, most / PRODUCT_ROW_MULTIPLE * PRODUCT_ROW_MULTIPLE);

    return smaller(round_up(divide_up(n_rows, n_bands), PRODUCT_ROW_MULTIPLE), n_rows);
}

void linear_run(const struct tenon_instance *instance, const struct step *step)
{
    const struct linear_step *linear = &step->linear;
    struct linear job = {instance, step, instance->n_rows[step->rows], .n_grains = 0};
    size_t weight_bytes = 0;

    if (job.n_rows == 0)
        return;
    if (instance->is_adapted && linear->n_sites > 0)
        lora_lower(instance, step);

    for (size_t i = 0; i < linear->n_parts; i++) {
        const struct weight *main = linear->parts[i].main.matrix;
        const struct weight *multiplier = linear->parts[i].multiplier.matrix;

        job.n_grains += divide_up(main->n_rows, GRAIN);
        weight_bytes += divide_up(main->n_rows, PANEL_CHANNELS) *
                        (main->panel_bytes + (multiplier ? multiplier->panel_bytes : 0));
    }

    job.band_rows = band_rows(instance->kernels, linear->parts[0].main.matrix, job.n_rows);

    size_t n_shares = divide_up(weight_bytes * divide_up(job.band_rows, ROWS_PER_PASS), TASK_BYTES);
    job.n_slices = smaller(round_up(n_shares, pool_threads(instance->pool)), job.n_grains);

    pool_run(instance->pool, divide_up(job.n_rows, job.band_rows) * job.n_slices, run_task, &job);
}
