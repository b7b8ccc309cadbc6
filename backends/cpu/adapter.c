#include "adapter.h"

#include <stdlib.h>
#include <string.h>

static bool fits_bfloats(const float *values, size_t count)
{
    uint32_t low_bits = 0;

    for (size_t i = 0; i < count; i++) {
        uint32_t bits;

        memcpy(&bits, &values[i], sizeof(bits));
        low_bits |= bits & 0xffff;
    }
    return low_bits == 0;
}

/* The first row goes to that channel of the first panel. */
static bool pack(struct factor *factor, const float *values, size_t first_channel, size_t n_rows,
                 size_t n_columns)
{
    bool is_narrow = fits_bfloats(values, n_rows * n_columns);
    size_t n_panels = divide_up(first_channel + n_rows, PANEL_CHANNELS);

    factor->type = &weight_types[is_narrow ? TYPE_BF16 : TYPE_F32];
    factor->n_columns = n_columns;
    factor->panel_bytes = type_panel_bytes(factor->type, n_columns);

    size_t n_bytes = round_up(n_panels * factor->panel_bytes, CACHE_LINE_BYTES);
    if (!(factor->panels = aligned_alloc(CACHE_LINE_BYTES, n_bytes)))
        return false;
    memset(factor->panels, 0, n_bytes);

    for (size_t row = 0; row < n_rows; row++) {
        size_t channel = first_channel + row;
        uint8_t *panel = factor->panels + channel / PANEL_CHANNELS * factor->panel_bytes;

        for (size_t column = 0; column < n_columns; column++) {
            const uint8_t *value = (const uint8_t *)&values[row * n_columns + column];
            size_t index = column * PANEL_CHANNELS + channel % PANEL_CHANNELS;

            if (is_narrow)
                memcpy(panel + 2 * index, value + 2, 2);
            else
                memcpy(panel + 4 * index, value, 4);
        }
    }
    return true;
}

static int add_delta(struct adapter *adapter, const struct site *site,
                     const struct tenon_delta *source, struct tenon_error *err)
{
    struct delta *delta = &adapter->deltas[adapter->n_deltas++];
    *delta = (struct delta){
        .rank = source->rank,
        .first_column = source->first_column,
        .end_column = (size_t)source->first_column + source->width,
        .scale = source->scale,
    };

    if (!pack(&delta->down, source->down, 0, source->rank, site->input_width) ||
        !pack(&delta->up, source->up, source->first_column % PANEL_CHANNELS, source->width,
              source->rank))
        return fail_memory(err);
    return TENON_OK;
}

static int by_place(const void *left, const void *right)
{
    const struct tenon_delta *a = *(const struct tenon_delta *const *)left;
    const struct tenon_delta *b = *(const struct tenon_delta *const *)right;

    if (a->site != b->site)
        return a->site < b->site ? -1 : 1;
    return (a->first_column > b->first_column) - (a->first_column < b->first_column);
}

/* The deltas in order of site and column. */
struct sorted {
    const struct tenon_delta **deltas;
    size_t count;
};

static size_t first_of_site(struct sorted sorted, uint32_t site)
{
    size_t low = 0;
    size_t high = sorted.count;

    while (low < high) {
        size_t middle = (low + high) / 2;

        if (sorted.deltas[middle]->site < site)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Several ops may have one site, and then each gets its own copy. */
static size_t count_copies(const struct plan *plan, struct sorted sorted)
{
    size_t n_copies = 0;

    for (const struct site *site = plan->sites; site < plan->sites + plan->n_sites; site++) {
        for (size_t i = first_of_site(sorted, site->id);
             i < sorted.count && sorted.deltas[i]->site == site->id; i++)
            n_copies++;
    }
    return n_copies;
}

static int add_deltas(struct adapter *adapter, const struct plan *plan, struct sorted sorted,
                      struct tenon_error *err)
{
    int status;

    adapter->deltas = calloc(count_copies(plan, sorted) + 1, sizeof(*adapter->deltas));
    adapter->first_deltas = calloc(plan->n_sites + 1, sizeof(*adapter->first_deltas));
    if (!adapter->deltas || !adapter->first_deltas)
        return fail_memory(err);

    for (size_t s = 0; s < plan->n_sites; s++) {
        const struct site *site = &plan->sites[s];

        for (size_t i = first_of_site(sorted, site->id);
             i < sorted.count && sorted.deltas[i]->site == site->id; i++) {
            if ((status = add_delta(adapter, site, sorted.deltas[i], err)) != TENON_OK)
                return status;
        }
        adapter->first_deltas[s + 1] = adapter->n_deltas;
    }
    return TENON_OK;
}

static void place_lows(struct adapter *adapter, const struct linear_step *step)
{
    size_t width = 0;

    for (size_t i = 0; i < step->n_sites; i++) {
        const size_t *first = &adapter->first_deltas[step->sites[i]->index];

        for (size_t j = first[0]; j < first[1]; j++) {
            adapter->deltas[j].low_column = width;
            width += round_up(adapter->deltas[j].rank, PANEL_CHANNELS);
        }
    }
    adapter->low_width = larger(adapter->low_width, width);
}

int adapter_new(const struct plan *plan, const struct tenon_adapter *source, struct adapter **out,
                struct tenon_error *err)
{
    int status;
    struct adapter *adapter = calloc(1, sizeof(*adapter));
    struct sorted sorted = {calloc(source->n_deltas + 1, sizeof(*sorted.deltas)), source->n_deltas};

    if (adapter && sorted.deltas) {
        for (size_t i = 0; i < sorted.count; i++)
            sorted.deltas[i] = source->deltas[i];
        qsort(sorted.deltas, sorted.count, sizeof(*sorted.deltas), by_place);
        status = add_deltas(adapter, plan, sorted, err);
    } else {
        status = fail_memory(err);
    }

    free(sorted.deltas);
    if (status != TENON_OK) {
        adapter_free(adapter);
        return status;
    }

    for (size_t i = 0; i < plan->n_steps; i++) {
        if (plan->steps[i].kind == STEP_LINEAR)
            place_lows(adapter, &plan->steps[i].linear);
    }
    *out = adapter;
    return TENON_OK;
}

void adapter_free(struct adapter *adapter)
{
    if (!adapter)
        return;

    for (size_t i = 0; i < adapter->n_deltas; i++) {
        free(adapter->deltas[i].down.panels);
        free(adapter->deltas[i].up.panels);
    }
    free(adapter->deltas);
    free(adapter->first_deltas);
    free(adapter);
}
