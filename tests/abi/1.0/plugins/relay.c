/* A backend with every optional feature of the one that TENON_REAL_BACKEND names. It passes all
 * work on to that one, but takes and gives only what ABI 1.0 has.
 */
#include "aged.h"

#include <tenon/lora.h>
#include <tenon/peaks.h>
#include <tenon/picks.h>
#include <tenon/timing.h>

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

enum { BACKEND, LORA, PEAKS, PICKS, TIMING, N_FEATURES };

static const char *const ids[N_FEATURES] = {TENON_BACKEND_ID, TENON_LORA_ID, TENON_PEAKS_ID,
                                            TENON_PICKS_ID, TENON_TIMING_ID};

struct tenon_instance {
    struct tenon_instance *real;
    struct heap step; /* the batch in flight, and then its result */
    uint32_t n_wanted;
    bool has_picks;
};

static const struct tenon_backend *real;
static const void *real_tables[N_FEATURES];
static const void *tables[N_FEATURES];
static struct heap lasting; /* for the life of the library */

static int32_t check(const struct heap *heap, struct tenon_error *err)
{
    return heap->met_unknown ? refuse(err, TENON_EUNSUPPORTED, "that needs more than ABI 1.0")
                             : TENON_OK;
}

static const struct tenon_device_info *describe(struct tenon_device *device)
{
    struct tenon_device_info *info = aged(&lasting, real->describe(device), TENON_DEVICE_INFO_SIZE);

    info->max_in_flight = 1;
    return info;
}

static int32_t measure(struct tenon_device *device, const struct tenon_program *program,
                       const struct tenon_limits *limits, struct tenon_memory *memory,
                       struct tenon_error *err)
{
    struct heap heap = {0};
    struct tenon_memory *own = aged(&heap, memory, TENON_MEMORY_SIZE);

    heap.met_unknown = false; /* that one asks for nothing */
    program = aged_program(&heap, program);
    limits = aged(&heap, limits, TENON_LIMITS_SIZE);

    int32_t status = check(&heap, err);
    if (status == TENON_OK)
        status = real->measure(device, program, limits, own, err);

    memory->weight_bytes = own->weight_bytes;
    memory->scratch_bytes = own->scratch_bytes;
    heap_clear(&heap);
    return status;
}

static int32_t load(struct tenon_device *device, const struct tenon_program *program,
                    const struct tenon_limits *limits, struct tenon_instance **out,
                    struct tenon_error *err)
{
    struct tenon_instance *instance = calloc(1, sizeof *instance);
    struct heap heap = {0};

    if (!instance)
        return refuse(err, TENON_ENOMEM, "out of memory");

    program = aged_program(&heap, program);
    limits = aged(&heap, limits, TENON_LIMITS_SIZE);

    int32_t status = check(&heap, err);
    if (status == TENON_OK)
        status = real->load(device, program, limits, &instance->real, err);

    heap_clear(&heap);
    if (status == TENON_OK)
        *out = instance;
    else
        free(instance);
    return status;
}

static void unload(struct tenon_instance *instance)
{
    real->unload(instance->real);
    heap_clear(&instance->step);
    free(instance);
}

static int32_t submit(struct tenon_instance *instance, const struct tenon_batch *original,
                      struct tenon_error *err)
{
    struct heap *heap = &instance->step;

    heap_clear(heap);
    instance->n_wanted = 0;
    instance->has_picks = original->picks != NULL;

    struct tenon_batch *batch = aged(heap, original, TENON_BATCH_SIZE);
    const struct tenon_sequence **sequences = heap_list(heap, batch->n_sequences);

    for (uint32_t i = 0; i < batch->n_sequences; i++) {
        sequences[i] = aged(heap, original->sequences[i], TENON_SEQUENCE_SIZE);
        instance->n_wanted += sequences[i]->n_wanted;
    }
    batch->sequences = sequences;

    if (instance->has_picks) {
        const struct tenon_pick **picks = heap_list(heap, instance->n_wanted);

        for (uint32_t i = 0; i < instance->n_wanted; i++)
            picks[i] = aged(heap, original->picks[i], TENON_PICK_SIZE);
        batch->picks = picks;
    }

    int32_t status = check(heap, err);
    return status == TENON_OK ? real->submit(instance->real, batch, err) : status;
}

static int32_t wait_for(struct tenon_instance *instance, const struct tenon_result **out,
                        struct tenon_error *err)
{
    const struct tenon_result *original;
    int32_t status = real->wait(instance->real, &original, err);

    if (status != TENON_OK)
        return status;

    struct tenon_result *result = aged(&instance->step, original, TENON_RESULT_SIZE);

    if (instance->has_picks) {
        const struct tenon_picked **picked = heap_list(&instance->step, instance->n_wanted);

        for (uint32_t i = 0; i < instance->n_wanted; i++)
            picked[i] = aged(&instance->step, original->picked[i], TENON_PICKED_SIZE);
        result->picked = picked;
    }
    *out = result;
    return TENON_OK;
}

static int32_t copy_page(struct tenon_instance *instance, uint32_t group, uint32_t from,
                         uint32_t to, struct tenon_error *err)
{
    return real->copy_page(instance->real, group, from, to, err);
}

static int32_t export_page(struct tenon_instance *instance, uint32_t group, uint32_t page,
                           void *out, struct tenon_error *err)
{
    return real->export_page(instance->real, group, page, out, err);
}

static int32_t import_page(struct tenon_instance *instance, uint32_t group, uint32_t page,
                           const void *bytes, struct tenon_error *err)
{
    return real->import_page(instance->real, group, page, bytes, err);
}

static int32_t load_adapter(struct tenon_instance *instance, uint32_t slot,
                            const struct tenon_adapter *original, struct tenon_error *err)
{
    const struct tenon_lora *lora = real_tables[LORA];
    struct heap heap = {0};
    struct tenon_adapter *adapter = aged(&heap, original, TENON_ADAPTER_SIZE);
    const struct tenon_delta **deltas = heap_list(&heap, adapter->n_deltas);

    for (uint32_t i = 0; i < adapter->n_deltas; i++)
        deltas[i] = aged(&heap, original->deltas[i], TENON_DELTA_SIZE);
    adapter->deltas = deltas;

    int32_t status = check(&heap, err);
    if (status == TENON_OK)
        status = lora->load_adapter(instance->real, slot, adapter, err);

    heap_clear(&heap);
    return status;
}

/* Figures that a test can know again, in place of a second's measuring. */
static int32_t measure_peaks(struct tenon_device *device, struct tenon_rates *rates,
                             struct tenon_error *err)
{
    (void)device, (void)err;
    rates->read_bytes = UINT64_C(111000000000);
    rates->int8_operations = UINT64_C(222000000000);
    rates->float_operations = UINT64_C(333000000000);
    return TENON_OK;
}

static const struct tenon_simulated *describe_simulated(struct tenon_device *device)
{
    const struct tenon_timing *timing = real_tables[TIMING];

    return aged(&lasting, timing->describe(device), TENON_SIMULATED_SIZE);
}

static uint64_t step_ns(struct tenon_instance *instance)
{
    const struct tenon_timing *timing = real_tables[TIMING];

    return timing->step_ns(instance->real);
}

static void make_tables(void)
{
    const struct tenon_timing *real_timing = real_tables[TIMING];
    const struct tenon_backend backend = {
        .size = TENON_BACKEND_SIZE,
        .device_kind = real->device_kind,
        .open = real->open,
        .close = real->close,
        .describe = describe,
        .measure = measure,
        .load = load,
        .unload = unload,
        .submit = submit,
        .wait = wait_for,
        .copy_page = copy_page,
        .export_page = export_page,
        .import_page = import_page,
    };
    const struct tenon_lora lora = {.size = TENON_LORA_SIZE, .load_adapter = load_adapter};
    const struct tenon_peaks peaks = {.size = TENON_PEAKS_SIZE, .measure = measure_peaks};
    const struct tenon_picks picks = {.size = TENON_PICKS_SIZE};
    const struct tenon_timing timing = {
        .size = TENON_TIMING_SIZE,
        .describe = describe_simulated,
        .stop_sleeping = real_timing ? real_timing->stop_sleeping : NULL,
        .step_ns = step_ns,
    };
    const void *own[N_FEATURES] = {&backend, &lora, &peaks, &picks, &timing};

    for (size_t i = 0; i < N_FEATURES; i++)
        tables[i] = real_tables[i] ? aged(&lasting, own[i], *(const uint32_t *)own[i]) : NULL;
}

static const void *extension(const char *id)
{
    for (size_t i = 0; i < N_FEATURES; i++) {
        if (strcmp(id, ids[i]) == 0)
            return tables[i];
    }
    return NULL;
}

static const struct tenon_plugin *enter_real(const struct tenon_host *host, struct tenon_error *err)
{
    const struct tenon_plugin *(*entry)(const struct tenon_host *, struct tenon_error *);
    const char *path = getenv("TENON_REAL_BACKEND");
    void *library = path ? dlopen(path, RTLD_NOW | RTLD_LOCAL) : NULL;

    if (!library) {
        refuse(err, TENON_EUNAVAILABLE, "TENON_REAL_BACKEND names no library");
        return NULL;
    }

    *(void **)&entry = dlsym(library, "tenon_plugin_entry");
    return entry(host, err);
}

__attribute__((destructor)) static void unload_library(void)
{
    heap_clear(&lasting);
}

const struct tenon_plugin *tenon_plugin_entry(const struct tenon_host *host,
                                              struct tenon_error *err)
{
    static const char *features[N_FEATURES + 1];
    static const struct tenon_plugin plugin = {
        .size = TENON_PLUGIN_SIZE,
        .abi = TENON_ABI_MAJOR,
        .kind = TENON_KIND_BACKEND,
        .name = "relay",
        .version = "1.0",
        .features = features,
        .extension = extension,
    };
    const struct tenon_plugin *other = enter_real(host, err);
    size_t n_features = 0;

    if (!other)
        return NULL;

    for (size_t i = 0; i < N_FEATURES; i++) {
        if ((real_tables[i] = other->extension(ids[i])))
            features[n_features++] = ids[i];
    }

    real = real_tables[BACKEND];
    make_tables();
    return aged(&lasting, &plugin, plugin.size);
}
