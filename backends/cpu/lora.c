/* lora.c: adapter slots, and the two thin products that an adapter adds to a LINEAR.
 *
 * Both are the ordinary float product, whose sums have one order. The first is done for all rows
 * before the step. The second is added to each patch, while that is still in the cache.
 */
#include "instance.h"

#define TASK_ROWS (2 * PRODUCT_ROW_MULTIPLE)

/* Neighbouring rows with one adapter, or with none. */
struct run {
    size_t first_row;
    size_t n_rows;
    const struct delta *deltas; /* of one site */
    size_t n_deltas;
};

struct lowering {
    const struct tenon_instance *instance;
    const struct step *step;
};

int32_t instance_load_adapter(struct tenon_instance *instance, uint32_t slot,
                              const struct tenon_adapter *source, struct tenon_error *err)
{
    struct adapter *adapter = NULL;
    int status = bounds_check_adapter(&instance->bounds, slot, source, err);

    if (status != TENON_OK)
        return status;
    if (instance->is_submitted)
        return fail(err, TENON_EBUSY, "the last batch has not been waited for");
    if ((status = adapter_new(&instance->plan, source, &adapter, err)) != TENON_OK)
        return status;

    if (adapter->low_width > instance->low_width) {
        size_t n_bytes =
            instance->bounds.max_rows[TENON_ROWS_ALL] * adapter->low_width * sizeof(float);
        struct region lows = {0};

        if ((status = region_map(&lows, n_bytes, "an adapter's values", err)) != TENON_OK) {
            adapter_free(adapter);
            return status;
        }
        region_unmap(&instance->lows);
        instance->lows = lows;
        instance->low_width = adapter->low_width;
    }

    adapter_free(instance->adapters[slot]);
    instance->adapters[slot] = adapter;
    instance->bounds.is_slot_filled[slot] = true;
    return TENON_OK;
}

static uint32_t slot_of(const struct tenon_instance *instance, enum tenon_rows rows, size_t row)
{
    return instance->rows[batch_row(instance, rows, row)].sequence->adapter_slot;
}

static struct run run_at(const struct tenon_instance *instance, const struct step *step,
                         const struct site *site, size_t row, size_t end_row)
{
    uint32_t slot = slot_of(instance, step->rows, row);
    struct run run = {.first_row = row, .n_rows = 1};

    while (row + run.n_rows < end_row && slot_of(instance, step->rows, row + run.n_rows) == slot)
        run.n_rows++;

    if (slot != 0) {
        const struct adapter *adapter = instance->adapters[slot - 1];
        const size_t *first = &adapter->first_deltas[site->index];

        run.deltas = &adapter->deltas[first[0]];
        run.n_deltas = first[1] - first[0];
    }
    return run;
}

static float *low_row(const struct tenon_instance *instance, const struct delta *delta, size_t row)
{
    return (float *)instance->lows.data + row * instance->low_width + delta->low_column;
}

/* The product comes with its rows, its output and its number of panels. */
static void multiply(const struct kernels *kernels, const struct factor *factor, size_t first_panel,
                     struct product *product)
{
    product->type = factor->type;
    product->panels = factor->panels + first_panel * factor->panel_bytes;
    product->panel_bytes = factor->panel_bytes;
    product->n_columns = factor->n_columns;
    kernels->multiply[factor->type - weight_types](product);
}

static void lower_rows(void *context, size_t task, uint32_t thread)
{
    const struct lowering *job = context;
    const struct tenon_instance *instance = job->instance;
    const struct linear_step *linear = &job->step->linear;
    const struct site *site = linear->sites[task % linear->n_sites];
    size_t row = task / linear->n_sites * TASK_ROWS;
    size_t end_row = smaller(row + TASK_ROWS, instance->n_rows[job->step->rows]);

    (void)thread;
    while (row < end_row) {
        struct run run = run_at(instance, job->step, site, row, end_row);

        for (size_t i = 0; i < run.n_deltas; i++) {
            struct product product = {
                .n_panels = divide_up(run.deltas[i].rank, PANEL_CHANNELS),
                .rows = (const uint8_t *)view_row(&linear->floats, row),
                .row_bytes = linear->floats.buffer->row_bytes,
                .n_rows = run.n_rows,
                .out = low_row(instance, &run.deltas[i], row),
                .out_stride = instance->low_width,
            };

            multiply(instance->kernels, &run.deltas[i].down, 0, &product);
        }
        row += run.n_rows;
    }
}

void lora_lower(const struct tenon_instance *instance, const struct step *step)
{
    struct lowering job = {instance, step};
    size_t n_bands = divide_up(instance->n_rows[step->rows], TASK_ROWS);

    pool_run(instance->pool, n_bands * step->linear.n_sites, lower_rows, &job);
}

/* y is the patch's row for the run's first. */
static void raise_delta(const struct tenon_instance *instance, const struct delta *delta,
                        const struct run *run, const struct patch *patch, float *y, float *scratch)
{
    size_t first = larger(delta->first_column, patch->first_channel);
    size_t end = smaller(delta->end_column, patch->first_channel + patch->n_channels);
    size_t stride = patch_stride(patch);

    if (first >= end)
        return;

    struct product product = {
        .n_panels = divide_up(end, PANEL_CHANNELS) - first / PANEL_CHANNELS,
        .rows = (const uint8_t *)low_row(instance, delta, run->first_row),
        .row_bytes = instance->low_width * sizeof(float),
        .n_rows = run->n_rows,
        .out = scratch,
        .out_stride = stride,
    };
    multiply(instance->kernels, &delta->up,
             first / PANEL_CHANNELS - delta->first_column / PANEL_CHANNELS, &product);

    for (size_t row = 0; row < run->n_rows; row++) {
        float *out = y + row * stride + (first - patch->first_channel);

        instance->kernels->add(out, out, delta->scale,
                               scratch + row * stride + first % PANEL_CHANNELS, end - first);
    }
}

void lora_raise(const struct tenon_instance *instance, const struct step *step,
                const struct site *site, const struct patch *patch, float *y, float *scratch)
{
    size_t end_row = patch->first_row + patch->n_rows;

    for (size_t row = patch->first_row; row < end_row;) {
        struct run run = run_at(instance, step, site, row, end_row);

        for (size_t i = 0; i < run.n_deltas; i++)
            raise_delta(instance, &run.deltas[i], &run, patch, y, scratch);
        y += run.n_rows * patch_stride(patch);
        row += run.n_rows;
    }
}
