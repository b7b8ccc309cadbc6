/* placement.c: buffers take turns in a few slots of the scratch region. */
#include "plan.h"

#include <stdlib.h>

struct slot {
    size_t n_bytes;
    size_t last_step;
    size_t offset;
};

/* Floats that nothing reads are never written, if their step can write other codings instead. */
static void drop_unread_floats(struct plan *plan)
{
    for (size_t i = 0; i < plan->n_codings; i++) {
        struct buffer **buffers = plan->codings[i].buffers;
        bool is_encoded = false;

        for (size_t coding = CODING_FLOAT + 1; coding < N_CODINGS; coding++)
            is_encoded |= buffers[coding] != NULL;

        /* An ENCODE step reads the floats, so these come from a NORM, an ACT or a LINEAR. */
        if (is_encoded && buffers[CODING_FLOAT] && !buffers[CODING_FLOAT]->is_read) {
            if (buffers[CODING_FLOAT]->is_read_by_adapters)
                plan->codings[i].adapter_floats = buffers[CODING_FLOAT];
            else
                buffers[CODING_FLOAT]->is_used = false;
            buffers[CODING_FLOAT] = NULL;
        }
    }
}

void plan_set_adapted(struct plan *plan, bool is_adapted)
{
    for (size_t i = 0; i < plan->n_codings; i++) {
        struct codings *codings = &plan->codings[i];

        if (codings->adapter_floats)
            codings->buffers[CODING_FLOAT] = is_adapted ? codings->adapter_floats : NULL;
    }
}

static int by_first_step(const void *left, const void *right)
{
    const struct buffer *a = *(struct buffer *const *)left;
    const struct buffer *b = *(struct buffer *const *)right;

    if (a->first_step != b->first_step)
        return a->first_step < b->first_step ? -1 : 1;
    return (a > b) - (a < b);
}

static size_t distance(size_t a, size_t b)
{
    return larger(a, b) - smaller(a, b);
}

/* The free slot that is nearest in size, or n_slots if none is free. */
static size_t find_slot(const struct slot *slots, size_t n_slots, size_t step, size_t n_bytes)
{
    size_t best = n_slots;

    for (size_t i = 0; i < n_slots; i++) {
        if (slots[i].last_step >= step)
            continue;
        if (best == n_slots ||
            distance(slots[i].n_bytes, n_bytes) < distance(slots[best].n_bytes, n_bytes))
            best = i;
    }
    return best;
}

static size_t place(struct buffer **order, size_t n_buffers, struct slot *slots,
                    const size_t max_rows[2])
{
    size_t n_slots = 0;
    size_t total_bytes = 0;

    /* Until the slots' sizes are known, a buffer's offset holds the number of its slot. */
    for (size_t i = 0; i < n_buffers; i++) {
        struct buffer *buffer = order[i];
        size_t n_bytes = round_up(max_rows[buffer->rows] * buffer->row_bytes, CACHE_LINE_BYTES);
        size_t slot = find_slot(slots, n_slots, buffer->first_step, n_bytes);

        n_slots = larger(n_slots, slot + 1);
        slots[slot].n_bytes = larger(slots[slot].n_bytes, n_bytes);
        slots[slot].last_step = buffer->last_step;
        buffer->offset = slot;
    }

    for (size_t i = 0; i < n_slots; i++) {
        slots[i].offset = total_bytes;
        total_bytes += slots[i].n_bytes;
    }

    for (size_t i = 0; i < n_buffers; i++)
        order[i]->offset = slots[order[i]->offset].offset;
    return total_bytes;
}

int plan_place_buffers(struct plan *plan, const size_t max_rows[2], size_t *n_bytes,
                       struct tenon_error *err)
{
    struct buffer **order = calloc(plan->n_buffers + 1, sizeof(*order));
    struct slot *slots = calloc(plan->n_buffers + 1, sizeof(*slots));
    size_t n_used = 0;
    int status = order && slots ? TENON_OK : fail_memory(err);

    if (status == TENON_OK) {
        drop_unread_floats(plan);
        for (size_t i = 0; i < plan->n_buffers; i++) {
            if (plan->buffers[i].is_used)
                order[n_used++] = &plan->buffers[i];
        }

        qsort(order, n_used, sizeof(*order), by_first_step);
        *n_bytes = place(order, n_used, slots, max_rows);
    }

    free(order);
    free(slots);
    return status;
}
