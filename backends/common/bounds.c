#include "bounds.h"

#include "check.h"

#include <tenon/picks.h>

#include <math.h>
#include <stdlib.h>

static void note_op(struct bounds *bounds, const struct tenon_op *op)
{
    if (op->kind == TENON_OP_EMBED) {
        const struct tenon_embed *embed = op->attributes;
        size_t *n = embed->index == TENON_EMBED_BY_TOKEN ? &bounds->n_tokens : &bounds->max_context;

        *n = smaller(*n, embed->table->n_rows);
    } else if (op->kind == TENON_OP_ATTEND) {
        const struct tenon_attend *attend = op->attributes;
        size_t *reach = &bounds->groups[attend->cache_group].reach;

        *reach = larger(*reach, attend->window ? attend->window : SIZE_MAX);
    } else if (op->kind == TENON_OP_LINEAR) {
        const struct tenon_linear *linear = op->attributes;

        if (linear->adapter_site != 0)
            bounds->sites[bounds->n_sites++] = (struct site_bounds){
                linear->adapter_site, linear->weight->n_columns, linear->weight->n_rows};
    }
}

int bounds_init(struct bounds *bounds, const struct tenon_program *program,
                const struct tenon_limits *limits, size_t page_tokens, struct tenon_error *err)
{
    *bounds = (struct bounds){
        .page_tokens = page_tokens,
        .max_rows = {limits->max_rows, smaller(limits->max_wanted_rows, limits->max_rows)},
        .max_sequences = smaller(limits->max_sequences, limits->max_rows),
        .max_context = limits->max_context,
        .n_tokens = SIZE_MAX,
        .n_groups = program->n_cache_groups,
        .groups = calloc(program->n_cache_groups + 1, sizeof(*bounds->groups)),
        .n_inputs = program->n_inputs,
        .input_rows = calloc(program->n_inputs + 1, sizeof(*bounds->input_rows)),
        .sites = calloc(program->n_ops + 1, sizeof(*bounds->sites)),
        .n_slots = limits->n_adapter_slots,
        .is_slot_filled = calloc(limits->n_adapter_slots + 1, sizeof(*bounds->is_slot_filled)),
    };
    if (!bounds->groups || !bounds->input_rows || !bounds->sites || !bounds->is_slot_filled)
        return fail_memory(err);

    for (size_t i = 0; i < program->n_cache_groups; i++)
        bounds->groups[i].is_recurrent = program->cache_groups[i]->kind == TENON_CACHE_RECURRENT;
    for (size_t i = 0; i < program->n_inputs; i++)
        bounds->input_rows[i] = program->values[program->inputs[i]]->rows;
    for (size_t i = 0; i < program->n_ops; i++)
        note_op(bounds, program->ops[i]);
    return TENON_OK;
}

void bounds_destroy(struct bounds *bounds)
{
    free(bounds->groups);
    free(bounds->writers);
    free(bounds->input_rows);
    free(bounds->sites);
    free(bounds->is_slot_filled);
}

int bounds_set_pages(struct bounds *bounds, const uint32_t *n_pages, struct tenon_error *err)
{
    if (bounds->n_groups > 0 && !n_pages)
        return fail(err, TENON_EINVAL, "n_pages is missing");

    size_t n_states = SIZE_MAX;

    for (size_t i = 0; i < bounds->n_groups; i++) {
        bounds->groups[i].n_pages = n_pages[i];
        if (bounds->groups[i].is_recurrent)
            n_states = smaller(n_states, n_pages[i]);
    }

    bounds->n_states = n_states == SIZE_MAX ? 0 : n_states;
    bounds->writers = calloc(bounds->n_states + 1, sizeof(*bounds->writers));
    return bounds->writers ? TENON_OK : fail_memory(err);
}

int bounds_check_page(const struct bounds *bounds, uint32_t group, uint32_t page,
                      struct tenon_error *err)
{
    if (group >= bounds->n_groups)
        return fail(err, TENON_EINVAL, "there is no cache group %u", group);
    if (page >= bounds->groups[group].n_pages)
        return fail(err, TENON_EINVAL, "cache group %u has no page %u", group, page);
    return TENON_OK;
}

/* Only the pages that some op reads or writes: those behind every window may be gone. */
static int check_table(const struct bounds *bounds, const struct tenon_sequence *sequence,
                       size_t group, struct tenon_error *err)
{
    size_t reach = bounds->groups[group].reach;
    size_t end = divide_up((size_t)sequence->position + sequence->n_rows, bounds->page_tokens);

    if (reach == 0)
        return TENON_OK;
    if (!sequence->pages || !sequence->pages[group])
        return fail(err, TENON_EINVAL, "it has no page table for cache group %zu", group);

    size_t first = sequence->position - smaller(sequence->position, reach - 1);

    for (size_t i = first / bounds->page_tokens; i < end; i++) {
        if (bounds_check_page(bounds, group, sequence->pages[group][i], err) != TENON_OK)
            return TENON_EINVAL;
    }
    return TENON_OK;
}

static int check_slots(const struct bounds *bounds, const struct tenon_sequence *sequence,
                       struct tenon_error *err)
{
    uint32_t adapter = sequence->adapter_slot;
    size_t last_state = sequence->read_slot;

    for (uint32_t i = 0; sequence->write_slots && i < sequence->n_rows; i++)
        last_state = larger(last_state, sequence->write_slots[i]);
    if (last_state > bounds->n_states)
        return fail(err, TENON_EINVAL, "there is no recurrent state slot %zu", last_state - 1);

    if (adapter > bounds->n_slots)
        return fail(err, TENON_EINVAL, "there is no adapter slot %u", adapter - 1);
    if (adapter > 0 && !bounds->is_slot_filled[adapter - 1])
        return fail(err, TENON_EINVAL, "adapter slot %u is empty", adapter - 1);
    return TENON_OK;
}

static int check_sequence(const struct bounds *bounds, const struct tenon_batch *batch,
                          const struct tenon_sequence *sequence, size_t n_rows_before,
                          struct tenon_error *err)
{
    int status = CHECK_STRUCT(sequence, tenon_sequence, adapter_slot, err);

    if (status != TENON_OK)
        return status;
    if (sequence->n_rows == 0 || sequence->n_wanted > sequence->n_rows)
        return fail(err, TENON_EINVAL, "it wants %u of %u rows", sequence->n_wanted,
                    sequence->n_rows);
    if (sequence->n_rows > batch->n_rows - n_rows_before)
        return fail(err, TENON_EINVAL, "its rows go past the batch's %u", batch->n_rows);

    size_t end = (size_t)sequence->position + sequence->n_rows;
    if (end > bounds->max_context)
        return fail(err, TENON_ELIMIT, "it has %zu positions, but the context is %zu", end,
                    bounds->max_context);

    status = check_slots(bounds, sequence, err);
    for (size_t group = 0; status == TENON_OK && group < bounds->n_groups; group++)
        status = check_table(bounds, sequence, group, err);
    return status;
}

static int count_rows(const struct bounds *bounds, const struct tenon_batch *batch,
                      size_t n_rows[2], struct tenon_error *err)
{
    n_rows[TENON_ROWS_ALL] = 0;
    n_rows[TENON_ROWS_WANTED] = 0;

    for (uint32_t i = 0; i < batch->n_sequences; i++) {
        const struct tenon_sequence *sequence = batch->sequences[i];
        int status = check_sequence(bounds, batch, sequence, n_rows[TENON_ROWS_ALL], err);

        if (status != TENON_OK) {
            error_wrap(err, "sequence %u", i);
            return status;
        }
        n_rows[TENON_ROWS_ALL] += sequence->n_rows;
        n_rows[TENON_ROWS_WANTED] += sequence->n_wanted;
    }

    if (n_rows[TENON_ROWS_ALL] != batch->n_rows)
        return fail(err, TENON_EINVAL, "the batch has %u rows, but its sequences have %zu",
                    batch->n_rows, n_rows[TENON_ROWS_ALL]);
    if (n_rows[TENON_ROWS_WANTED] > bounds->max_rows[TENON_ROWS_WANTED])
        return fail(err, TENON_ELIMIT, "the batch wants %zu rows, but max_wanted_rows is %zu",
                    n_rows[TENON_ROWS_WANTED], bounds->max_rows[TENON_ROWS_WANTED]);
    return TENON_OK;
}

/* Notes `mark` as the writer of the sequence's slots. Returns one that had a writer already, or 0.
 */
static uint32_t mark_writes(uint32_t *writers, const struct tenon_sequence *sequence, uint32_t mark)
{
    uint32_t taken = 0;

    for (uint32_t row = 0; sequence->write_slots && row < sequence->n_rows; row++) {
        uint32_t slot = sequence->write_slots[row];

        if (slot == 0)
            continue;
        if (writers[slot] != 0)
            taken = slot;
        writers[slot] = mark;
    }
    return taken;
}

/* A clash would make results depend on the order in which threads reach the sequences. */
static int check_state_sharing(const struct bounds *bounds, const struct tenon_batch *batch,
                               struct tenon_error *err)
{
    int status = TENON_OK;

    for (uint32_t i = 0; i < batch->n_sequences; i++) {
        uint32_t slot = mark_writes(bounds->writers, batch->sequences[i], i + 1);

        if (slot != 0)
            status = fail(err, TENON_EINVAL, "two rows write state slot %u", slot - 1);
    }

    for (uint32_t i = 0; status == TENON_OK && i < batch->n_sequences; i++) {
        uint32_t slot = batch->sequences[i]->read_slot;
        uint32_t writer = bounds->writers[slot];

        if (writer != 0 && writer != i + 1)
            status =
                fail(err, TENON_EINVAL, "sequence %u reads state slot %u, which sequence %u writes",
                     i, slot - 1, writer - 1);
    }

    for (uint32_t i = 0; i < batch->n_sequences; i++)
        mark_writes(bounds->writers, batch->sequences[i], 0);
    return status;
}

static int check_tokens(const struct bounds *bounds, const struct tenon_batch *batch,
                        struct tenon_error *err)
{
    if (bounds->n_tokens == SIZE_MAX)
        return TENON_OK;
    if (!batch->tokens)
        return fail(err, TENON_EINVAL, "the batch has no tokens");

    for (uint32_t i = 0; i < batch->n_rows; i++) {
        uint32_t token = batch->tokens[i];

        if (token >= TENON_PICKED_TOKEN && token - TENON_PICKED_TOKEN < bounds->n_picked)
            continue;
        if (token >= bounds->n_tokens)
            return fail(err, TENON_EINVAL, "token %u is past the vocabulary of %zu", token,
                        bounds->n_tokens);
    }
    return TENON_OK;
}

int bounds_check_batch(const struct bounds *bounds, const struct tenon_batch *batch,
                       size_t n_rows[2], struct tenon_error *err)
{
    int status = CHECK_STRUCT(batch, tenon_batch, picks, err);

    if (status != TENON_OK)
        return status;
    if (batch->reserved != 0)
        return fail(err, TENON_EUNSUPPORTED, "tenon_batch sets its reserved field");
    if (batch->n_sequences == 0 || !batch->sequences)
        return fail(err, TENON_EINVAL, "the batch has no sequences");
    if (batch->n_rows > bounds->max_rows[TENON_ROWS_ALL])
        return fail(err, TENON_ELIMIT, "the batch has %u rows, but max_rows is %zu", batch->n_rows,
                    bounds->max_rows[TENON_ROWS_ALL]);
    if (batch->n_sequences > bounds->max_sequences)
        return fail(err, TENON_ELIMIT, "the batch has %u sequences, but max_sequences is %zu",
                    batch->n_sequences, bounds->max_sequences);
    if ((status = count_rows(bounds, batch, n_rows, err)) != TENON_OK ||
        (bounds->n_states > 0 && (status = check_state_sharing(bounds, batch, err)) != TENON_OK))
        return status;

    for (size_t i = 0; i < bounds->n_inputs; i++) {
        if (n_rows[bounds->input_rows[i]] > 0 && (!batch->inputs || !batch->inputs[i]))
            return fail(err, TENON_EINVAL, "the batch lacks input %zu", i);
    }
    return check_tokens(bounds, batch, err);
}

static int check_delta(const struct bounds *bounds, const struct tenon_delta *delta,
                       struct tenon_error *err)
{
    int status = CHECK_STRUCT(delta, tenon_delta, scale, err);
    const struct site_bounds *found = NULL;

    if (status != TENON_OK)
        return status;
    if (delta->rank > TENON_MAX_RANK)
        return fail(err, TENON_ELIMIT, "rank is %u, past the limit of %d", delta->rank,
                    TENON_MAX_RANK);
    if (delta->rank == 0 || delta->width == 0 || !delta->down || !delta->up)
        return fail(err, TENON_EINVAL, "it lacks a rank, a width or a matrix");
    if (!isfinite(delta->scale))
        return fail(err, TENON_EINVAL, "scale is not finite");

    for (const struct site_bounds *at = bounds->sites; at < bounds->sites + bounds->n_sites; at++) {
        if (at->site != delta->site)
            continue;
        if ((size_t)delta->first_column + delta->width > at->n_channels)
            return fail(err, TENON_EINVAL, "site %u has width %u, and no %u columns from %u on",
                        at->site, at->n_channels, delta->width, delta->first_column);
        if (found && found->n_columns != at->n_columns)
            return fail(err, TENON_EINVAL, "site %u has inputs of two widths", at->site);
        found = at;
    }
    if (!found)
        return fail(err, TENON_EINVAL, "the program has no adapter site %u", delta->site);
    return TENON_OK;
}

static bool overlap(const struct tenon_delta *a, const struct tenon_delta *b)
{
    return a->site == b->site && a->first_column < b->first_column + b->width &&
           b->first_column < a->first_column + a->width;
}

int bounds_check_adapter(const struct bounds *bounds, uint32_t slot,
                         const struct tenon_adapter *adapter, struct tenon_error *err)
{
    int status = CHECK_STRUCT(adapter, tenon_adapter, deltas, err);

    if (status != TENON_OK)
        return status;
    if (slot >= bounds->n_slots)
        return fail(err, TENON_EINVAL, "there is no adapter slot %u", slot);
    if (adapter->n_deltas > 0 && !adapter->deltas)
        return fail(err, TENON_EINVAL, "n_deltas is %u, but the list is missing",
                    adapter->n_deltas);
    if (adapter->n_deltas > MAX_LIST_LENGTH)
        return fail(err, TENON_ELIMIT, "n_deltas is %u, but the limit is %u", adapter->n_deltas,
                    MAX_LIST_LENGTH);

    for (uint32_t i = 0; i < adapter->n_deltas; i++) {
        if ((status = check_delta(bounds, adapter->deltas[i], err)) != TENON_OK) {
            error_wrap(err, "delta %u", i);
            return status;
        }
        for (uint32_t j = 0; j < i; j++) {
            if (overlap(adapter->deltas[i], adapter->deltas[j]))
                return fail(err, TENON_EINVAL, "two deltas of site %u overlap",
                            adapter->deltas[i]->site);
        }
    }
    return TENON_OK;
}
