#include "engine/setup.h"

#include "engine/adapters.h"
#include "engine/models/models.h"
#include "loader/lexicon.h"
#include "loader/resolve.h"

#include <tenon/timing.h>

#include <stdio.h>
#include <sys/param.h>

#define MIB (1024.0 * 1024.0)

enum {
    DEFAULT_STEP_TOKENS = 512,
    MAX_PAGES = 1 << 26,

    /* Of the memory that the weights leave, what a pool takes unless kv_tokens is set. A CPU's is
     * shared with the rest of the machine. */
    CPU_POOL_PERCENT = 50,
    GPU_POOL_PERCENT = 90,
};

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
        .n_pages = &setup->n_pages,
        .n_adapter_slots = adapters_are_taken_by(&setup->backend) ? settings->adapter_slots : 0,
    };
}

static int size_pool(struct setup *setup, const struct engine_settings *settings,
                     struct models_plan others, const struct notice_sink *sink,
                     struct tenon_error *err)
{
    const struct tenon_device_info *device = setup->backend.info;
    uint64_t fixed_bytes =
        setup->memory.weight_bytes + setup->memory.scratch_bytes + others.fixed_bytes;
    uint64_t spare_bytes = device->free_bytes - MIN(device->free_bytes, fixed_bytes);
    uint64_t wanted = howmany((uint64_t)settings->kv_tokens, device->page_tokens);

    if (settings->kv_tokens == 0) {
        bool on_gpu = setup->backend.table->device_kind == TENON_DEVICE_GPU ||
                      backend_feature(&setup->backend, TENON_TIMING_ID);

        wanted = howmany((uint64_t)settings->context, device->page_tokens) * settings->max_running;
        spare_bytes = spare_bytes / 100 * (on_gpu ? GPU_POOL_PERCENT : CPU_POOL_PERCENT);
        spare_bytes /= settings->n_models;
    }

    uint64_t fitting = MIN(spare_bytes / MAX(setup->page_bytes + others.page_bytes, 1), MAX_PAGES);
    uint64_t least = settings->needs_whole_context
                         ? MIN(wanted, howmany((uint64_t)settings->context, device->page_tokens))
                         : 1;
    if (fitting < least)
        return fail(err, TENON_ENOMEM,
                    "the model needs %.0f MiB and room for its KV cache, but %s has %.0f MiB free: "
                    "use a smaller or more quantized model",
                    (double)fixed_bytes / MIB, device->description,
                    (double)device->free_bytes / MIB);

    setup->n_pages = (uint32_t)MIN(wanted, fitting);
    uint64_t pool_tokens = (uint64_t)setup->n_pages * device->page_tokens;
    setup->limits.max_context = (uint32_t)MIN(settings->context, pool_tokens);

    if (pool_tokens < MAX(settings->context, settings->kv_tokens)) {
        char message[160];

        snprintf(message, sizeof message,
                 "%s %ju KV tokens, and the context is %u of the %u wanted",
                 fitting < wanted ? "free memory has room for only" : "kv_tokens gives",
                 (uintmax_t)pool_tokens, setup->limits.max_context, settings->context);
        sink->emit(sink->context,
                   &(struct notice){.kind = EVENT_MODEL_MEMORY_PRESSURE, .message = message});
    }
    return TENON_OK;
}

static void report_memory(const struct setup *setup, struct models_plan others,
                          const struct notice_sink *sink)
{
    const char *quantized = setup->quantize_to == TENON_TYPE_Q8_0   ? " (quantize: q8_0)"
                            : setup->quantize_to == TENON_TYPE_Q4_0 ? " (quantize: q4_0)"
                                                                    : "";
    uint64_t others_bytes = others.fixed_bytes + others.page_bytes * setup->n_pages;
    char drafters[64] = "";
    char message[320];

    if (others_bytes > 0)
        snprintf(drafters, sizeof drafters, ", drafters' models up to %.0f MiB",
                 (double)others_bytes / MIB);

    snprintf(message, sizeof message,
             "weights %.0f MiB%s, scratch %.0f MiB, KV cache up to %.0f MiB for %ju tokens, "
             "context %u%s",
             (double)setup->memory.weight_bytes / MIB, quantized,
             (double)setup->memory.scratch_bytes / MIB,
             (double)(setup->n_pages * setup->page_bytes) / MIB,
             (uintmax_t)setup->n_pages * setup->backend.info->page_tokens,
             setup->limits.max_context, drafters);
    sink->emit(sink->context,
               &(struct notice){.kind = EVENT_MODEL_MEMORY_ALLOCATION_SUMMARY, .message = message});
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
    if ((status = model_program(setup->model, &chosen, &setup->program, err)) != TENON_OK ||
        (status = choose_layers(setup, settings->layers, err)) != TENON_OK)
        return status;

    const struct tenon_program *program = setup->computed;
    ASSERT(program->n_cache_groups == 1);

    setup->memory =
        (struct tenon_memory){.size = TENON_MEMORY_SIZE, .page_bytes = &setup->page_bytes};
    if (backend_measure(&setup->backend, program, &setup->limits, &setup->memory, err) != TENON_OK)
        return error_wrap(err, "the %s backend cannot run %s", setup->backend.library->name,
                          settings->path);

    struct models_plan others = models_plan(setup->models);
    if ((status = size_pool(setup, settings, others, sink, err)) == TENON_OK)
        report_memory(setup, others, sink);
    return status;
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
