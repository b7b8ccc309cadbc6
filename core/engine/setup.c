#include "engine/setup.h"

#include "engine/adapters.h"
#include "engine/models/models.h"
#include "engine/pools.h"
#include "loader/lexicon.h"
#include "loader/resolve.h"

#include <stdio.h>
#include <string.h>
#include <sys/param.h>

enum { DEFAULT_STEP_TOKENS = 512 };

static int choose_backend(struct setup *setup, const struct engine_settings *settings,
                          const struct notice_sink *sink, struct tenon_error *err)
{
    struct backend_query query = {
        .name = settings->backend,
        .plugin_path = settings->plugin_path,
        .left_out = settings->left_out,
        .settings = setup->backend_settings,
    };
    struct setting *next = setup->backend_settings;

    snprintf(setup->threads, sizeof setup->threads, "%u", settings->threads);
    if (settings->threads > 0)
        *next++ = (struct setting){"threads", setup->threads};
    if (settings->device)
        *next = (struct setting){"device", settings->device};

    int status = resolve_backend(&query, sink, &setup->backend, err);
    if (status != TENON_OK)
        return status;

    struct notice notice = {
        .kind = EVENT_RUNTIME_RESOLUTION_COMPLETED,
        .library = setup->backend.library->path,
    };
    sink->emit(sink->context, &notice);

    notice.kind = EVENT_BACKEND_DEVICE_SELECTED;
    notice.device = setup->backend.info->description;
    sink->emit(sink->context, &notice);
    return TENON_OK;
}

void setup_choose_limits(struct setup *setup, const struct engine_settings *settings)
{
    uint32_t best_rows = setup->backend.info->best_rows;
    uint32_t rows = settings->step_tokens;

    if (rows == 0)
        rows = MAX(best_rows > 0 ? best_rows : DEFAULT_STEP_TOKENS, 2 * settings->max_running);

    /* No more run than a step has rows for. Streams would take them all, and a request that had a
     * slot would neither advance nor preempt. */
    setup->limits = (struct tenon_limits){
        .size = TENON_LIMITS_SIZE,
        .max_rows = rows,
        .max_wanted_rows = MIN(rows, MAX(settings->max_running, settings->logit_rows)),
        .max_sequences = MIN(rows, settings->max_running),
        .max_context = settings->context,
        .kv_type = settings->kv_type == KV_TYPE_Q8_0 ? TENON_KV_Q8_0 : TENON_KV_F16,
        .n_pages = setup->n_pages,
        .n_adapter_slots = adapters_are_taken_by(&setup->backend) ? settings->adapter_slots : 0,
    };
}

bool setup_has_slots(const struct setup *setup, uint32_t group)
{
    return setup->groups.is_recurrent && group + 1 == groups_count(setup->groups);
}

uint32_t setup_run_len(const struct setup *setup, uint32_t group, uint32_t page_tokens)
{
    return setup_has_slots(setup, group) ? 1
                                         : howmany(page_tokens, setup->backend.info->page_tokens);
}

uint32_t setup_first_page(const struct setup *setup, uint32_t group, uint32_t position,
                          uint32_t page_tokens)
{
    uint32_t window = setup->groups.window;

    return group > 0 && position >= window ? (position + 1 - window) / page_tokens : 0;
}

uint64_t setup_pool_bytes(const struct setup *setup, uint32_t first_group)
{
    uint64_t n_bytes = 0;

    for (uint32_t group = first_group; group < MAX_CACHE_GROUPS; group++)
        n_bytes += setup->n_pages[group] * setup->page_bytes[group];
    return n_bytes;
}

static int open_plugins(struct setup *setup, const struct engine_settings *settings,
                        const struct vocabulary *vocabulary, const struct notice_sink *sink,
                        struct tenon_error *err)
{
    struct plugins *plugins = &setup->plugins;
    struct tenon_vocabulary *lexicon = &plugins->strategies.lexicon;
    struct models_target target = {&setup->backend, setup->model,   settings->path,
                                   lexicon,         &setup->limits, settings->quantize};
    int status;

    if ((status = lexicon_init(lexicon, vocabulary, model_info(setup->model)->n_vocab, err)) !=
            TENON_OK ||
        (status = models_new(&target, &setup->models, err)) != TENON_OK ||
        (status = plugins_open(plugins, settings, sink, err)) != TENON_OK)
        return status;

    if (plugins->missing.len > 0)
        sink->emit(sink->context, &(struct notice){.kind = EVENT_MODEL_DEGRADED,
                                                   .reason = "missing_plugin",
                                                   .message = buf_text(&plugins->missing)});
    return TENON_OK;
}

static int choose_layers(struct setup *setup, struct layer_range layers, struct tenon_error *err)
{
    uint32_t n_layers = model_info(setup->model)->n_layers;

    setup->computed = layers.end > 0 ? &setup->slice.abi : program_abi(setup->program);
    if (layers.end == 0)
        return TENON_OK;

    if (layers.end > n_layers || layers.end - layers.first == n_layers)
        return fail(err, ERROR_BAD_SETTING,
                    "layers is %u-%u, but must be a part of the model's 0-%u", layers.first,
                    layers.end - 1, n_layers - 1);
    if (setup->plugins.n_taps > 0)
        return fail(err, ERROR_BAD_SETTING,
                    "a drafter that reads hidden states needs the whole model");
    return slice_init(&setup->slice, program_abi(setup->program), layers.first, layers.end, err);
}

static int measure_program(struct setup *setup, const struct engine_settings *settings,
                           const struct program_options *options, struct tenon_error *err)
{
    int status;

    if ((status = model_program(setup->model, options, &setup->program, err)) != TENON_OK ||
        (status = choose_layers(setup, settings->layers, err)) != TENON_OK)
        return status;

    const struct tenon_program *program = setup->computed;

    setup->groups = groups_of(program);
    ASSERT(program->n_cache_groups == groups_count(setup->groups));

    memset(setup->page_bytes, 0, sizeof setup->page_bytes);
    setup->memory =
        (struct tenon_memory){.size = TENON_MEMORY_SIZE, .page_bytes = setup->page_bytes};
    if (backend_measure(&setup->backend, program, &setup->limits, &setup->memory, err) != TENON_OK)
        return error_wrap(err, "the %s backend cannot run %s", setup->backend.library->name,
                          settings->path);
    return TENON_OK;
}

/* Windowed layers can also keep all of their pages, in the full group. That suits a backend that
 * has no windowed group. And a window that no context outgrows would free nothing, but make cache
 * hits depend on snapshots. Stages must all have the same groups. */
static bool prefers_full_pages(const struct setup *setup, const struct engine_settings *settings,
                               int measured)
{
    if (setup->groups.window == 0 || settings->layers.end > 0)
        return false;
    return measured == TENON_OK ? setup->groups.window >= settings->context
                                : measured == TENON_EUNSUPPORTED;
}

int setup_init(struct setup *setup, const struct engine_settings *settings,
               const struct vocabulary *vocabulary, const struct program_options *options,
               const struct notice_sink *sink, struct tenon_error *err)
{
    struct program_options chosen = *options;
    int status;

    if ((status = choose_backend(setup, settings, sink, err)) != TENON_OK ||
        (status = model_open(settings->path, &setup->model, err)) != TENON_OK)
        return status;

    setup_choose_limits(setup, settings);
    if ((status = open_plugins(setup, settings, vocabulary, sink, err)) != TENON_OK)
        return status;

    chosen.taps = (struct layer_list){setup->plugins.taps, setup->plugins.n_taps};
    chosen.digest_weights = engine_has_disk_tier(settings) || settings->cluster_secret;
    chosen.quantize_to = setup->quantize_to =
        models_choose_type(&setup->backend, model_info(setup->model)->is_gguf, settings->quantize);

    chosen.frees_behind_windows = true;
    status = measure_program(setup, settings, &chosen, err);
    if (prefers_full_pages(setup, settings, status)) {
        program_free(setup->program);
        setup->program = NULL;
        chosen.frees_behind_windows = false;
        status = measure_program(setup, settings, &chosen, err);
    }
    return status == TENON_OK ? pools_plan(setup, settings, sink, err) : status;
}

void setup_clear(struct setup *setup)
{
    plugins_clear(&setup->plugins);
    models_free(setup->models);
    slice_clear(&setup->slice);
    program_free(setup->program);
    model_free(setup->model);
    backend_clear(&setup->backend);
}
