/* plugin.c: the entry point, the settings, and the choice of kernels. */
#include "instance.h"
#include "machine.h"
#include "sets.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_THREADS 1024
#define BEST_ROWS 256

/* The same for every set of kernels. Raise it with any change that could alter a result's bits or
 * a page's layout. */
#define NUMERICS_ID "tenon-cpu/2"

static int choose_kernels(const struct kernel_set **out, struct tenon_error *err)
{
    const char *forced = getenv("TENON_CPU_KERNELS");

    for (const struct kernel_set *set = kernel_sets; set->name; set++) {
        if ((forced && *forced && strcmp(forced, set->name) != 0) || !set->can_run())
            continue;

        *out = set;
        return TENON_OK;
    }
    return fail(err, TENON_EINVAL,
                "TENON_CPU_KERNELS is \"%s\", but this CPU has no such kernels; try \"portable\"",
                forced);
}

static int choose_threads(const struct tenon_host *host, uint32_t *n_threads,
                          struct tenon_error *err)
{
    const struct tenon_settings *settings = host->extension(host, TENON_SETTINGS_ID);
    const char *text = settings ? settings->get(host, "threads") : NULL;
    char *end;

    if (!text) {
        *n_threads = smaller(machine_cores(), MAX_THREADS);
        return TENON_OK;
    }

    long number = strtol(text, &end, 10);
    if (*end != '\0' || number < 1 || number > MAX_THREADS)
        return fail(err, TENON_EINVAL, "threads is \"%s\", but must be a number from 1 to %d", text,
                    MAX_THREADS);

    *n_threads = number;
    return TENON_OK;
}

static int32_t device_open(const struct tenon_host *host, struct tenon_device **out,
                           struct tenon_error *err)
{
    const struct kernel_set *set;
    uint32_t n_threads;
    int status;

    if ((status = choose_kernels(&set, err)) != TENON_OK ||
        (status = choose_threads(host, &n_threads, err)) != TENON_OK)
        return status;

    struct tenon_device *device = calloc(1, sizeof(*device));
    if (!device)
        return fail_memory(err);

    if ((status = pool_new(n_threads, &device->pool, err)) != TENON_OK) {
        free(device);
        return status;
    }

    snprintf(device->description, sizeof(device->description), "CPU, %s kernels, %u thread%s",
             set->name, n_threads, n_threads == 1 ? "" : "s");
    device->kernels = set->kernels;
    device->info = (struct tenon_device_info){
        .size = TENON_DEVICE_INFO_SIZE,
        .page_tokens = PAGE_TOKENS,
        .description = device->description,
        .numerics_id = NUMERICS_ID,
        .free_bytes = machine_free_bytes(),
        .best_rows = BEST_ROWS,
        .max_in_flight = 1,
    };

    *out = device;
    return TENON_OK;
}

static void device_close(struct tenon_device *device)
{
    if (device)
        pool_free(device->pool);
    free(device);
}

static const struct tenon_device_info *device_describe(struct tenon_device *device)
{
    return &device->info;
}

static const struct tenon_backend backend = {
    .size = TENON_BACKEND_SIZE,
    .device_kind = TENON_DEVICE_CPU,
    .open = device_open,
    .close = device_close,
    .describe = device_describe,
    .measure = instance_measure,
    .load = instance_load,
    .unload = instance_unload,
    .submit = instance_submit,
    .wait = instance_wait,
    .copy_page = instance_copy_page,
    .export_page = instance_export_page,
    .import_page = instance_import_page,
};

static const struct tenon_lora lora = {
    .size = TENON_LORA_SIZE,
    .load_adapter = instance_load_adapter,
};

static const struct tenon_peaks peaks = {
    .size = TENON_PEAKS_SIZE,
    .measure = peaks_measure,
};

static const void *extension(const char *id)
{
    if (strcmp(id, TENON_PEAKS_ID) == 0)
        return &peaks;
    if (strcmp(id, TENON_LORA_ID) == 0)
        return &lora;
    return strcmp(id, TENON_BACKEND_ID) == 0 ? &backend : NULL;
}

const struct tenon_plugin *tenon_plugin_entry(const struct tenon_host *host,
                                              struct tenon_error *err)
{
    static const char *const features[] = {TENON_BACKEND_ID, TENON_LORA_ID, TENON_PEAKS_ID, NULL};
    static const struct tenon_plugin plugin = {
        .size = TENON_PLUGIN_SIZE,
        .abi = TENON_ABI_MAJOR,
        .kind = TENON_KIND_BACKEND,
        .name = "cpu",
        .version = PACKAGE_VERSION,
        .features = features,
        .extension = extension,
    };

    if (host->abi_min > TENON_ABI_MAJOR || host->abi_max < TENON_ABI_MAJOR) {
        error_set(err, TENON_EUNSUPPORTED, "it speaks ABI %d, but the host speaks %u to %u",
                  TENON_ABI_MAJOR, host->abi_min, host->abi_max);
        return NULL;
    }
    return &plugin;
}
