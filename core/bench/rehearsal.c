#include "bench/rehearsal.h"

#include <stdlib.h>
#include <sys/param.h>

enum { TOKEN_STRIDE = 7919 };

static bool allocate(struct rehearsal *rehearsal)
{
    const struct setup *setup = &rehearsal->setup;
    const struct tenon_limits *limits = &setup->limits;
    size_t table_len = howmany(limits->max_context, setup->backend.info->page_tokens);
    struct arena *arena = &rehearsal->arena;

    rehearsal->tokens = arena_alloc(arena, limits->max_rows, sizeof(uint32_t));
    rehearsal->write_slots = arena_alloc(arena, limits->max_rows, sizeof(uint32_t));
    rehearsal->sequences = arena_alloc(arena, limits->max_sequences, sizeof *rehearsal->sequences);
    rehearsal->list = arena_alloc(arena, limits->max_sequences, sizeof *rehearsal->list);
    rehearsal->tables = arena_alloc(arena, limits->max_sequences, sizeof *rehearsal->tables);
    rehearsal->pages =
        arena_alloc(arena, limits->max_sequences, MAX_CACHE_GROUPS * table_len * sizeof(uint32_t));

    rehearsal->batch = (struct tenon_batch){
        .size = TENON_BATCH_SIZE,
        .tokens = rehearsal->tokens,
        .sequences = rehearsal->list,
    };
    return rehearsal->tokens && rehearsal->write_slots && rehearsal->sequences && rehearsal->list &&
           rehearsal->tables && rehearsal->pages;
}

int rehearsal_init(struct rehearsal *rehearsal, struct engine_settings *settings,
                   const struct vocabulary *vocabulary, struct tenon_error *err)
{
    static const struct notice_sink sink = {events_ignore, NULL};
    struct setup *setup = &rehearsal->setup;

    settings->drafters = settings->processors = (struct strategy_list){0};
    settings->state_dir = settings->cluster_secret = NULL;
    settings->layers = (struct layer_range){0};

    int status = setup_init(setup, settings, vocabulary, &(struct program_options){0}, &sink, err);
    if (status != TENON_OK)
        return status;

    if (!allocate(rehearsal))
        return fail_memory(err);
    return backend_load(&setup->backend, setup->computed, &setup->limits, &rehearsal->instance,
                        err);
}

void rehearsal_clear(struct rehearsal *rehearsal)
{
    backend_unload(&rehearsal->setup.backend, rehearsal->instance);
    setup_clear(&rehearsal->setup);
    arena_free(&rehearsal->arena);
}

/* How many pages or slots of a group each sequence takes. As when drafts are verified, each wanted
 * row keeps its state. */
static uint32_t count_pages(const struct setup *setup, uint32_t group, struct rehearsal_shape shape)
{
    uint32_t page_tokens = setup->backend.info->page_tokens;

    if (setup_has_slots(setup, group))
        return MAX(shape.n_wanted, 1);
    return howmany(shape.position + shape.n_rows, page_tokens) -
           setup_first_page(setup, group, shape.position, page_tokens);
}

static bool fits(const struct setup *setup, struct rehearsal_shape shape)
{
    for (uint32_t group = 0; group < groups_count(setup->groups); group++) {
        if ((uint64_t)count_pages(setup, group, shape) * shape.n_sequences > setup->n_pages[group])
            return false;
    }
    return shape.n_sequences <= setup->limits.max_sequences;
}

/* Its last row writes the slot that it reads. */
static void give_slots(struct tenon_sequence *sequence, uint32_t *slots, uint32_t first,
                       uint32_t n_slots)
{
    for (uint32_t row = 0; row < sequence->n_rows; row++) {
        uint32_t n_after = sequence->n_rows - 1 - row;

        slots[row] = n_after < n_slots ? first + n_after + 1 : 0;
    }
    sequence->write_slots = slots;
    sequence->read_slot = sequence->position > 0 ? first + 1 : 0;
}

static void place_sequence(struct rehearsal *rehearsal, uint32_t index,
                           struct rehearsal_shape shape)
{
    const struct setup *setup = &rehearsal->setup;
    size_t table_len = howmany(shape.position + shape.n_rows, setup->backend.info->page_tokens);
    struct tenon_sequence *sequence = &rehearsal->sequences[index];

    rehearsal->list[index] = sequence;
    *sequence = (struct tenon_sequence){
        .size = TENON_SEQUENCE_SIZE,
        .n_rows = shape.n_rows,
        .n_wanted = shape.n_wanted,
        .position = shape.position,
        .pages = rehearsal->tables[index],
    };

    for (uint32_t group = 0; group < groups_count(setup->groups); group++) {
        uint32_t *table = rehearsal->pages + (index * MAX_CACHE_GROUPS + group) * table_len;
        uint32_t n_pages = count_pages(setup, group, shape);

        if (setup_has_slots(setup, group)) {
            give_slots(sequence, rehearsal->write_slots + (size_t)index * shape.n_rows,
                       index * n_pages, n_pages);
            continue;
        }

        for (uint32_t i = 0; i < table_len; i++)
            table[i] = index * n_pages + i % n_pages;
        rehearsal->tables[index][group] = table;
    }
}

int rehearsal_run(struct rehearsal *rehearsal, struct rehearsal_shape shape,
                  struct tenon_error *err)
{
    const struct setup *setup = &rehearsal->setup;
    struct tenon_batch *batch = &rehearsal->batch;
    const struct tenon_result *result;

    if (!fits(setup, shape))
        return fail(err, TENON_ENOMEM,
                    "free memory has no room for the KV cache of %u times %u tokens",
                    shape.n_sequences, shape.position + shape.n_rows);

    batch->n_sequences = shape.n_sequences;
    batch->n_rows = shape.n_sequences * shape.n_rows;
    for (uint32_t i = 0; i < shape.n_sequences; i++)
        place_sequence(rehearsal, i, shape);

    /* Unlike each other and the last batch's, or the same experts would be read again and again,
     * and from the processor's cache. */
    for (uint32_t i = 0; i < batch->n_rows; i++)
        rehearsal->tokens[i] =
            ++rehearsal->n_tokens_used * TOKEN_STRIDE % model_info(setup->model)->n_vocab;

    int status = backend_submit(&setup->backend, rehearsal->instance, batch, err);
    return status == TENON_OK ? backend_wait(&setup->backend, rehearsal->instance, &result, err)
                              : status;
}

static int copy_first_page(const struct rehearsal *rehearsal, uint32_t group, uint64_t n_pages,
                           struct tenon_error *err)
{
    const struct setup *setup = &rehearsal->setup;
    void *bytes = malloc(setup->page_bytes[group] + 1);
    int status =
        bytes ? backend_export_page(&setup->backend, rehearsal->instance, group, 0, bytes, err)
              : fail_memory(err);

    for (uint32_t page = 1; status == TENON_OK && page < n_pages; page++)
        status = backend_import_page(&setup->backend, rehearsal->instance, group, page, bytes, err);

    free(bytes);
    return status;
}

/* Copying the first page is much quicker than computing them all. */
int rehearsal_fill(struct rehearsal *rehearsal, uint32_t n_sequences, uint32_t n_tokens,
                   struct tenon_error *err)
{
    const struct setup *setup = &rehearsal->setup;
    uint32_t page_tokens = setup->backend.info->page_tokens;
    uint32_t n_full_pages = howmany(n_tokens, page_tokens);
    uint32_t n_first = MIN(page_tokens, setup->limits.max_context);
    struct rehearsal_shape shape = {.n_sequences = 1, .n_wanted = 1};
    int status = TENON_OK;

    for (; status == TENON_OK && shape.position < n_first; shape.position += shape.n_rows) {
        shape.n_rows = MIN(n_first - shape.position, setup->limits.max_rows);
        status = rehearsal_run(rehearsal, shape, err);
    }

    for (uint32_t group = 0; status == TENON_OK && group < groups_count(setup->groups); group++) {
        uint64_t n_pages = setup_has_slots(setup, group) ? n_sequences : n_full_pages;

        status = copy_first_page(rehearsal, group, MIN(n_pages, setup->n_pages[group]), err);
    }
    return status;
}

static int compare_times(const void *a, const void *b)
{
    uint64_t first = *(const uint64_t *)a;
    uint64_t second = *(const uint64_t *)b;

    return (first > second) - (first < second);
}

uint64_t rehearsal_median_ns(uint64_t *times_ns, size_t n_times)
{
    qsort(times_ns, n_times, sizeof *times_ns, compare_times);
    return times_ns[(n_times - 1) / 2];
}
