/* batch.c: nothing in a batch is used as an index until it has been checked here. */
#include "check.h"
#include "instance.h"

#include <string.h>

/* Only the pages that some op reads or writes: those behind every window may be gone. */
static int check_pages(const struct tenon_instance *instance, const struct tenon_sequence *sequence,
                       size_t group, struct tenon_error *err)
{
    size_t reach = instance->plan.groups[group].reach;
    size_t end = (size_t)sequence->position + sequence->n_rows;

    if (reach == 0)
        return TENON_OK;
    if (!sequence->pages || !sequence->pages[group])
        return fail(err, TENON_EINVAL, "it has no page table for cache group %zu", group);

    size_t first = sequence->position - smaller(sequence->position, reach - 1);

    for (size_t i = first / PAGE_TOKENS; i < divide_up(end, PAGE_TOKENS); i++) {
        if (sequence->pages[group][i] >= instance->pages[group].count)
            return fail(err, TENON_EINVAL, "cache group %zu has no page %u", group,
                        sequence->pages[group][i]);
    }
    return TENON_OK;
}

static int check_sequence(const struct tenon_instance *instance,
                          const struct tenon_sequence *sequence, struct tenon_error *err)
{
    int status = check_struct(sequence, TENON_SEQUENCE_SIZE, "tenon_sequence", err);

    if (status != TENON_OK)
        return status;
    if (sequence->adapter_slot > instance->n_adapter_slots)
        return fail(err, TENON_EINVAL, "there is no adapter slot %u", sequence->adapter_slot - 1);
    if (sequence->adapter_slot != 0 && !instance->adapters[sequence->adapter_slot - 1])
        return fail(err, TENON_EINVAL, "adapter slot %u is empty", sequence->adapter_slot - 1);
    if (sequence->n_rows == 0 || sequence->n_wanted > sequence->n_rows)
        return fail(err, TENON_EINVAL, "it wants %u of %u rows", sequence->n_wanted,
                    sequence->n_rows);
    if (sequence->n_rows > instance->batch->n_rows - instance->n_rows[TENON_ROWS_ALL])
        return fail(err, TENON_EINVAL, "its rows go past the batch's %u", instance->batch->n_rows);

    bool has_slots = sequence->read_slot != 0;
    for (uint32_t i = 0; sequence->write_slots && i < sequence->n_rows; i++)
        has_slots |= sequence->write_slots[i] != 0;
    if (has_slots)
        return fail(err, TENON_EUNSUPPORTED, "the cpu backend has no recurrent state slots");

    size_t end = (size_t)sequence->position + sequence->n_rows;
    size_t max = smaller(instance->max_context, instance->plan.n_indexes[TENON_EMBED_BY_POSITION]);
    if (end > max)
        return fail(err, TENON_ELIMIT, "it has %zu positions, but the context is %zu", end, max);

    for (size_t group = 0; status == TENON_OK && group < instance->plan.n_groups; group++)
        status = check_pages(instance, sequence, group, err);
    return status;
}

static int list_rows(struct tenon_instance *instance, struct tenon_error *err)
{
    const struct tenon_batch *batch = instance->batch;
    size_t *n_rows = &instance->n_rows[TENON_ROWS_ALL];
    size_t *n_wanted = &instance->n_rows[TENON_ROWS_WANTED];

    *n_rows = 0;
    *n_wanted = 0;

    for (uint32_t i = 0; i < batch->n_sequences; i++) {
        const struct tenon_sequence *sequence = batch->sequences[i];
        int status = check_sequence(instance, sequence, err);

        if (status != TENON_OK) {
            cpu_error_wrap(err, "sequence %u", i);
            return status;
        }

        for (uint32_t row = 0; row < sequence->n_rows; row++) {
            if (row >= sequence->n_rows - sequence->n_wanted)
                instance->wanted[(*n_wanted)++] = *n_rows;
            instance->rows[(*n_rows)++] = (struct row){sequence, sequence->position + row};
        }
    }

    if (*n_rows != batch->n_rows)
        return fail(err, TENON_EINVAL, "the batch has %u rows, but its sequences have %zu",
                    batch->n_rows, *n_rows);
    if (*n_wanted > instance->max_rows[TENON_ROWS_WANTED])
        return fail(err, TENON_ELIMIT, "the batch wants %zu rows, but max_wanted_rows is %zu",
                    *n_wanted, instance->max_rows[TENON_ROWS_WANTED]);
    return TENON_OK;
}

static int check_tokens(const struct tenon_instance *instance, struct tenon_error *err)
{
    const struct tenon_batch *batch = instance->batch;
    size_t n_tokens = instance->plan.n_indexes[TENON_EMBED_BY_TOKEN];

    if (n_tokens == SIZE_MAX)
        return TENON_OK;
    if (!batch->tokens)
        return fail(err, TENON_EINVAL, "the batch has no tokens");

    for (uint32_t i = 0; i < batch->n_rows; i++) {
        if (batch->tokens[i] >= n_tokens)
            return fail(err, TENON_EINVAL, "token %u is past the vocabulary of %zu",
                        batch->tokens[i], n_tokens);
    }
    return TENON_OK;
}

static int copy_inputs(const struct tenon_instance *instance, struct tenon_error *err)
{
    const float *const *inputs = instance->batch->inputs;

    for (size_t i = 0; i < instance->plan.n_inputs; i++) {
        const struct buffer *buffer = instance->plan.inputs[i];
        size_t n_bytes = instance->n_rows[buffer->rows] * buffer->row_bytes;

        if (n_bytes == 0)
            continue;
        if (!inputs || !inputs[i])
            return fail(err, TENON_EINVAL, "the batch lacks input %zu", i);
        memmove(buffer->data, inputs[i], n_bytes);
    }
    return TENON_OK;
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
    int status = check_struct(batch, TENON_BATCH_SIZE, "tenon_batch", err);

    if (status != TENON_OK)
        return status;
    if (batch->reserved != 0)
        return fail(err, TENON_EUNSUPPORTED, "tenon_batch sets its reserved field");
    if (batch->picks)
        return fail(err, TENON_EUNSUPPORTED, "the cpu backend does not pick tokens");
    if (batch->n_sequences == 0 || !batch->sequences)
        return fail(err, TENON_EINVAL, "the batch has no sequences");
    if (batch->n_rows > instance->max_rows[TENON_ROWS_ALL])
        return fail(err, TENON_ELIMIT, "the batch has %u rows, but max_rows is %zu", batch->n_rows,
                    instance->max_rows[TENON_ROWS_ALL]);
    if (batch->n_sequences > instance->max_sequences)
        return fail(err, TENON_ELIMIT, "the batch has %u sequences, but max_sequences is %zu",
                    batch->n_sequences, instance->max_sequences);

    instance->batch = batch;
    if ((status = list_rows(instance, err)) != TENON_OK ||
        (status = check_tokens(instance, err)) != TENON_OK)
        return status;

    note_adapters(instance);
    return copy_inputs(instance, err);
}
