#include "engine/stages/stage.h"

#include "model/summary.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

static void beat(void *context, uint64_t read_bytes, uint64_t total_bytes)
{
    const struct stage_host *host = context;

    (void)read_bytes;
    (void)total_bytes;
    host->beat(host->sink.context);
}

static int digest_weights(const struct stage_host *host, struct digest *out,
                          struct tenon_error *err)
{
    struct stage_host copy = *host;
    struct program_options options = {
        .quantize_to = TENON_TYPE_F32,
        .digest_weights = true,
        .on_progress = beat,
        .context = &copy,
    };
    struct program *stored = NULL;
    int status = model_program(host->setup->model, &options, &stored, err);

    if (status == TENON_OK && (status = program_read_weights(stored, err)) == TENON_OK) {
        struct digest weights = program_weights_digest(stored);

        *out = digest_chain(summary_digest(program_abi(stored)), &weights, sizeof weights);
    }
    program_free(stored);
    return status;
}

int stage_init(struct stage *stage, const struct stage_host *host, struct tenon_error *err)
{
    const struct setup *setup = host->setup;
    const struct tenon_limits *limits = &setup->limits;
    uint32_t page_tokens = setup->backend.info->page_tokens;

    if (STAGE_PAGE_TOKENS % page_tokens != 0)
        return fail(err, TENON_EUNSUPPORTED,
                    "the %s backend's pages of %u tokens do not divide a stage's %d",
                    setup->backend.library->name, page_tokens, STAGE_PAGE_TOKENS);

    stage->host = *host;
    stage->n_snapshots = setup->n_snapshots;
    for (uint32_t group = 0; group < groups_count(setup->groups); group++) {
        uint32_t run_len = setup_run_len(setup, group, STAGE_PAGE_TOKENS);

        stage->n_pages[group] = setup->n_pages[group] / run_len;
        stage->page_bytes[group] = setup->page_bytes[group] * run_len;
    }

    stage->limits = *limits;
    stage->limits.n_pages = stage->n_pages;
    stage->limits.max_context = MIN(limits->max_context, stage->n_pages[0] * STAGE_PAGE_TOKENS);
    if (stage->n_pages[0] == 0)
        return fail(err, ERROR_BAD_SETTING, "a stage needs kv_tokens of %d or more",
                    STAGE_PAGE_TOKENS);

    stage->tables = calloc((size_t)limits->max_sequences * groups_count(setup->groups),
                           howmany(limits->max_context, page_tokens) * sizeof *stage->tables);
    if (!stage->tables || !parcel_init(&stage->native, setup, limits, page_tokens))
        return fail_memory(err);
    return digest_weights(host, &stage->weights, err);
}

void stage_clear(struct stage *stage)
{
    parcel_clear(&stage->native);
    free(stage->tables);
}

int stage_move_page(const struct stage *stage, uint32_t group, uint32_t page, const char *in,
                    char *out, struct tenon_error *err)
{
    const struct setup *setup = stage->host.setup;
    struct tenon_instance *instance = stage->host.instance;
    uint32_t run_len = setup_run_len(setup, group, STAGE_PAGE_TOKENS);
    int status = TENON_OK;

    for (uint32_t i = 0; status == TENON_OK && i < run_len; i++) {
        uint32_t own = page * run_len + i;
        size_t at = i * setup->page_bytes[group];

        status = in ? backend_import_page(&setup->backend, instance, group, own, in + at, err)
                    : backend_export_page(&setup->backend, instance, group, own, out + at, err);
    }
    return status;
}

size_t stage_output_bytes(const struct stage_host *host, struct layer_range layers,
                          const struct tenon_batch *batch)
{
    const struct model_info *info = model_info(host->setup->model);
    size_t n_wanted = 0;

    if (layers.end < info->n_layers)
        return (size_t)batch->n_rows * info->width * sizeof(float);

    for (uint32_t i = 0; i < batch->n_sequences; i++)
        n_wanted += batch->sequences[i]->n_wanted;
    return n_wanted * info->n_vocab * sizeof(float);
}

/* Returns the end of the table. Entries behind a window become 0. */
static uint32_t *to_own_table(const struct stage *stage, const struct tenon_sequence *sequence,
                              uint32_t group, uint32_t *table)
{
    const struct setup *setup = stage->host.setup;
    uint32_t page_tokens = stage->native.page_tokens;
    uint32_t run_len = STAGE_PAGE_TOKENS / page_tokens;
    uint32_t first = setup_first_page(setup, group, sequence->position, page_tokens);
    uint32_t len = howmany(sequence->position + sequence->n_rows, page_tokens);

    for (uint32_t k = 0; k < len; k++)
        table[k] = k < first ? 0 : sequence->pages[group][k / run_len] * run_len + k % run_len;
    return table + len;
}

static const struct tenon_batch *to_own_pages(struct stage *stage, const struct tenon_batch *batch)
{
    struct parcel *native = &stage->native;
    uint32_t *table = stage->tables;

    parcel_cut(native, batch, 0, batch->n_rows);
    native->batch.inputs = batch->inputs;

    for (uint32_t i = 0; i < batch->n_sequences; i++) {
        for (uint32_t group = 0; group < native->n_tables; group++) {
            native->tables[i][group] = table;
            table = to_own_table(stage, batch->sequences[i], group, table);
        }
        native->sequences[i].pages = native->tables[i];
    }
    return &native->batch;
}

bool stage_offer_is_sound(const struct stage_offer *offer, uint32_t first_layer)
{
    for (uint32_t group = 0; group < MAX_CACHE_GROUPS; group++) {
        if (offer->page_bytes[group] > UINT32_MAX ||
            (offer->page_bytes[group] > 0 && offer->n_pages[group] == 0))
            return false;
    }
    return offer->layers.first == first_layer && offer->layers.end > first_layer &&
           offer->max_rows > 0 && offer->max_wanted_rows > 0 && offer->max_sequences > 0 &&
           offer->max_context > 0 &&
           offer->max_context <= (uint64_t)offer->n_pages[0] * STAGE_PAGE_TOKENS;
}

bool stage_offer_has_seat(const struct stage_offer *offer, struct cache_groups groups)
{
    for (uint32_t group = 1; group < groups_count(groups); group++) {
        if (offer->n_pages[group] <=
            groups_span(groups, group, STAGE_PAGE_TOKENS, offer->max_context))
            return false;
    }
    return true;
}

int stage_compute(struct stage *stage, const struct tenon_batch *batch, const float **out,
                  struct tenon_error *err)
{
    const struct stage_host *host = &stage->host;
    const struct backend *backend = &host->setup->backend;
    const struct tenon_result *result;
    int status;

    if ((status = backend_submit(backend, host->instance, to_own_pages(stage, batch), err)) !=
            TENON_OK ||
        (status = backend_wait(backend, host->instance, &result, err)) != TENON_OK)
        return status;

    *out = result->outputs[0];
    if (!*out && stage_output_bytes(host, host->settings->layers, batch) > 0)
        return fail(err, TENON_EINTERNAL, "its result lacks output 0");
    return TENON_OK;
}

void stage_tell(const struct notice_sink *sink, enum event_kind kind, struct layer_range layers,
                const char *message)
{
    char name[24];

    snprintf(name, sizeof name, "%u-%u", layers.first, layers.end - 1);
    sink->emit(
        sink->context,
        &(struct notice){.kind = kind, .stage = layers.end > 0 ? name : NULL, .message = message});
}
