#include "engine/setup.h"

#include "loader/resolve.h"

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
        .settings = setup->backend_settings,
    };

    snprintf(setup->threads, sizeof setup->threads, "%u", settings->threads);
    if (settings->threads > 0)
        setup->backend_settings[0] = (struct setting){"threads", setup->threads};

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

/* On a CPU, Q8_0 runs several times as fast as 16-bit weights, at a loss that is hard to measure. A
 * GGUF file's types were chosen by someone, and stay. */
static enum tenon_type choose_type(const struct setup *setup, enum quantize quantize)
{
    bool on_cpu = setup->backend.table->device_kind == TENON_DEVICE_CPU;

    if (quantize == QUANTIZE_AUTO && on_cpu && !model_info(setup->model)->is_gguf)
        quantize = QUANTIZE_Q8_0;

    if (quantize == QUANTIZE_Q8_0)
        return TENON_TYPE_Q8_0;
    return quantize == QUANTIZE_Q4_0 ? TENON_TYPE_Q4_0 : TENON_TYPE_F32;
}

static void choose_limits(struct setup *setup, const struct engine_settings *settings)
{
    uint32_t best_rows = setup->backend.info->best_rows;
    uint32_t rows = settings->step_tokens;

    if (rows == 0)
        rows = MAX(best_rows > 0 ? best_rows : DEFAULT_STEP_TOKENS, 2 * settings->max_running);

    setup->limits = (struct tenon_limits){
        .size = TENON_LIMITS_SIZE,
        .max_rows = rows,
        .max_wanted_rows = MIN(rows, MAX(settings->max_running, settings->logit_rows)),
        .max_sequences = settings->max_running,
        .max_context = settings->context,
        .n_pages = &setup->n_pages,
    };
}

static int size_pool(struct setup *setup, const struct engine_settings *settings,
                     const struct notice_sink *sink, struct tenon_error *err)
{
    const struct tenon_device_info *device = setup->backend.info;
    uint64_t fixed_bytes = setup->memory.weight_bytes + setup->memory.scratch_bytes;
    uint64_t spare_bytes = device->free_bytes - MIN(device->free_bytes, fixed_bytes);
    uint64_t wanted = howmany((uint64_t)settings->kv_tokens, device->page_tokens);

    if (settings->kv_tokens == 0) {
        bool on_gpu = setup->backend.table->device_kind == TENON_DEVICE_GPU;

        wanted = howmany((uint64_t)settings->context, device->page_tokens) * settings->max_running;
        spare_bytes = spare_bytes / 100 * (on_gpu ? GPU_POOL_PERCENT : CPU_POOL_PERCENT);
        spare_bytes /= settings->n_models;
    }

    uint64_t fitting = MIN(spare_bytes / MAX(setup->page_bytes, 1), MAX_PAGES);
    if (fitting == 0)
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

static void report_memory(const struct setup *setup, const struct notice_sink *sink)
{
    const char *quantized = setup->quantize_to == TENON_TYPE_Q8_0   ? " (quantize: q8_0)"
                            : setup->quantize_to == TENON_TYPE_Q4_0 ? " (quantize: q4_0)"
                                                                    : "";
    char message[256];

    snprintf(
        message, sizeof message,
        "weights %.0f MiB%s, scratch %.0f MiB, KV cache up to %.0f MiB for %ju tokens, context %u",
        (double)setup->memory.weight_bytes / MIB, quantized,
        (double)setup->memory.scratch_bytes / MIB,
        (double)(setup->n_pages * setup->page_bytes) / MIB,
        (uintmax_t)setup->n_pages * setup->backend.info->page_tokens, setup->limits.max_context);
    sink->emit(sink->context,
               &(struct notice){.kind = EVENT_MODEL_MEMORY_ALLOCATION_SUMMARY, .message = message});
}

int setup_init(struct setup *setup, const struct engine_settings *settings,
               const struct program_options *options, const struct notice_sink *sink,
               struct tenon_error *err)
{
    struct program_options chosen = *options;
    int status;

    if ((status = choose_backend(setup, settings, sink, err)) != TENON_OK ||
        (status = model_open(settings->path, &setup->model, err)) != TENON_OK)
        return status;

    chosen.digest_weights = engine_has_disk_tier(settings);
    chosen.quantize_to = setup->quantize_to = choose_type(setup, settings->quantize);
    if ((status = model_program(setup->model, &chosen, &setup->program, err)) != TENON_OK)
        return status;

    const struct tenon_program *program = program_abi(setup->program);
    ASSERT(program->n_cache_groups == 1);
    choose_limits(setup, settings);

    setup->memory =
        (struct tenon_memory){.size = TENON_MEMORY_SIZE, .page_bytes = &setup->page_bytes};
    if (backend_measure(&setup->backend, program, &setup->limits, &setup->memory, err) != TENON_OK)
        return error_wrap(err, "the %s backend cannot run %s", setup->backend.library->name,
                          settings->path);

    if ((status = size_pool(setup, settings, sink, err)) == TENON_OK)
        report_memory(setup, sink);
    return status;
}

void setup_clear(struct setup *setup)
{
    program_free(setup->program);
    model_free(setup->model);
    backend_clear(&setup->backend);
}
