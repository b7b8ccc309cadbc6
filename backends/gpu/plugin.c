/* plugin.c: the entry point, and the choice of a card. */
#include "instance.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BEST_ROWS 1024

/* Left for graphs, adapters, the loading of weights and the driver itself. */
#define RESERVED_BYTES ((size_t)512 << 20)

/* Raise it with any change that could alter a result's bits or a page's layout. */
#define NUMERICS_VERSION 1

static int choose_card(const struct tenon_host *host, int *index, struct tenon_error *err)
{
    const struct tenon_settings *settings = host->extension(host, TENON_SETTINGS_ID);
    const char *text = settings ? settings->get(host, "device") : NULL;
    char *end = NULL;
    long number = text ? strtol(text, &end, 10) : 0;
    int count;

    if (text && (!isdigit((unsigned char)*text) || *end != '\0' || number > INT_MAX))
        return fail(err, TENON_EINVAL, "device is \"%s\", but must be a card's number, from 0",
                    text);

    int status = gpu_count_cards(&count);
    if (status != 0 || count == 0)
        return fail(err, TENON_EUNAVAILABLE, "no GPU can be used: %s (%s error %d)",
                    status != 0 ? gpu_status_text(status) : "none was found", gpu_backend_name(),
                    status);
    if (number >= count)
        return fail(err, TENON_EUNAVAILABLE, "device is %ld, but the cards are numbered 0 to %d",
                    number, count - 1);

    *index = (int)number;
    return TENON_OK;
}

static void describe(struct tenon_device *device)
{
    const struct gpu_card *card = &device->card;

    snprintf(device->description, sizeof(device->description), "GPU %d, %s (%s)", device->index,
             card->name, card->architecture);
    snprintf(device->numerics_id, sizeof(device->numerics_id), "tenon-%s/%d/%s/%d/%s",
             gpu_backend_name(), NUMERICS_VERSION, card->architecture, gpu_toolkit_version(),
             gpu_uses_tensor_cores() ? "mma" : "dot");

    device->info = (struct tenon_device_info){
        .size = TENON_DEVICE_INFO_SIZE,
        .page_tokens = PAGE_TOKENS,
        .description = device->description,
        .numerics_id = device->numerics_id,
        .free_bytes = card->free_bytes - smaller(card->free_bytes / 8, RESERVED_BYTES),
        .best_rows = BEST_ROWS,
        .max_in_flight = MAX_IN_FLIGHT,
    };
}

static int32_t device_open(const struct tenon_host *host, struct tenon_device **out,
                           struct tenon_error *err)
{
    struct gpu_card card = {.name = "unnamed", .architecture = "unknown"};
    int index;
    int status = choose_card(host, &index, err);

    if (status != TENON_OK)
        return status;

    if ((status = gpu_use_card(index)) != 0 || (status = gpu_describe_card(index, &card)) != 0) {
        gpu_launch_status();
        return fail(err, gpu_is_out_of_memory(status) ? TENON_ENOMEM : TENON_EUNAVAILABLE,
                    "GPU %d, %s (%s), cannot be used: %s", index, card.name, card.architecture,
                    gpu_status_text(status));
    }

    struct tenon_device *device = calloc(1, sizeof(*device));
    if (!device)
        return fail_memory(err);

    device->index = index;
    device->card = card;
    describe(device);
    *out = device;
    return TENON_OK;
}

static void device_close(struct tenon_device *device)
{
    free(device);
}

static const struct tenon_device_info *device_describe(struct tenon_device *device)
{
    return &device->info;
}

static const void *extension(const char *id)
{
    static const struct tenon_backend backend = {
        .size = TENON_BACKEND_SIZE,
        .device_kind = TENON_DEVICE_GPU,
        .open = device_open,
        .close = device_close,
        .describe = device_describe,
        .measure = instance_measure,
        .load = instance_load,
        .unload = instance_unload,
        .submit = flight_submit,
        .wait = flight_wait,
        .copy_page = pages_copy,
        .export_page = pages_export,
        .import_page = pages_import,
    };
    static const struct tenon_picks picks = {TENON_PICKS_SIZE};
    static const struct tenon_lora lora = {TENON_LORA_SIZE, 0, adapters_load};

    if (strcmp(id, TENON_BACKEND_ID) == 0)
        return &backend;
    if (strcmp(id, TENON_PICKS_ID) == 0)
        return &picks;
    return strcmp(id, TENON_LORA_ID) == 0 ? &lora : NULL;
}

const struct tenon_plugin *tenon_plugin_entry(const struct tenon_host *host,
                                              struct tenon_error *err)
{
    static const char *const features[] = {TENON_BACKEND_ID, TENON_PICKS_ID, TENON_LORA_ID, NULL};
    static struct tenon_plugin plugin = {
        .size = TENON_PLUGIN_SIZE,
        .abi = TENON_ABI_MAJOR,
        .kind = TENON_KIND_BACKEND,
        .version = PACKAGE_VERSION,
        .features = features,
        .extension = extension,
    };

    if (host->abi_min > TENON_ABI_MAJOR || host->abi_max < TENON_ABI_MAJOR) {
        error_set(err, TENON_EUNSUPPORTED, "it speaks ABI %d, but the host speaks %u to %u",
                  TENON_ABI_MAJOR, host->abi_min, host->abi_max);
        return NULL;
    }

    plugin.name = gpu_backend_name();
    return &plugin;
}
