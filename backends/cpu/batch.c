/* batch.c: makes a batch the current one. */
#include "instance.h"

#include <string.h>

static void list_rows(struct tenon_instance *instance)
{
    const struct tenon_batch *batch = instance->batch;
    size_t n_rows = 0;
    size_t n_wanted = 0;

    for (uint32_t i = 0; i < batch->n_sequences; i++) {
        const struct tenon_sequence *sequence = batch->sequences[i];

        instance->first_rows[i] = n_rows;
        for (uint32_t row = 0; row < sequence->n_rows; row++) {
            if (row >= sequence->n_rows - sequence->n_wanted)
                instance->wanted[n_wanted++] = n_rows;
            instance->rows[n_rows++] = (struct row){sequence, sequence->position + row};
        }
    }
}

static void copy_inputs(const struct tenon_instance *instance)
{
    for (size_t i = 0; i < instance->plan.n_inputs; i++) {
        const struct buffer *buffer = instance->plan.inputs[i];
        size_t n_bytes = instance->n_rows[buffer->rows] * buffer->row_bytes;

        if (n_bytes > 0)
            memmove(buffer->data, instance->batch->inputs[i], n_bytes);
    }
}

static void note_adapters(struct tenon_instance *instance)
{
    bool is_adapted = false;

    for (uint32_t i = 0; i < instance->batch->n_sequences; i++)
        is_adapted |= instance->batch->sequences[i]->adapter_slot != 0;

    if (is_adapted != instance->is_adapted)
        plan_set_adapted(&instance->plan, is_adapted);
    instance->is_adapted = is_adapted;
}

int batch_begin(struct tenon_instance *instance, const struct tenon_batch *batch,
                struct tenon_error *err)
{
    int status = bounds_check_batch(&instance->bounds, batch, instance->n_rows, err);

    if (status != TENON_OK)
        return status;
    if (batch->picks)
        return fail(err, TENON_EUNSUPPORTED, "the cpu backend does not pick tokens");

    instance->batch = batch;
    list_rows(instance);
    note_adapters(instance);
    copy_inputs(instance);
    return TENON_OK;
}
