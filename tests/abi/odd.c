/* A plugin that differs from a real backend in one way, which the name of its file picks. It loads
 * the backend that TENON_REAL_BACKEND names, and passes that off as itself.
 */
#include <tenon/backend.h>

#include <dlfcn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* As a later release would declare them. */
static struct {
    struct tenon_plugin known;
    uint64_t later;
} plugin = {.later = 1};

static struct {
    struct tenon_backend known;
    uint64_t later;
} backend = {.later = 1};

static const struct tenon_backend *real_backend;
static const struct tenon_batch *last_batch;
static uint32_t n_vocab;

static bool is(const char *name)
{
    Dl_info self;

    if (!dladdr(&plugin, &self))
        abort();

    const char *file = strrchr(self.dli_fname, '/') + 1;
    return strncmp(file, name, strlen(name)) == 0 && strcmp(file + strlen(name), ".so") == 0;
}

static int32_t open_nothing(const struct tenon_host *host, struct tenon_device **device,
                            struct tenon_error *err)
{
    (void)host, (void)device;
    if (is("crashes_in_open"))
        abort();
    if (is("mute"))
        return -7;

    snprintf(err->message, sizeof err->message, "the driver is not loaded");
    return TENON_EUNAVAILABLE;
}

static int32_t load_recording(struct tenon_device *device, const struct tenon_program *program,
                              const struct tenon_limits *limits, struct tenon_instance **instance,
                              struct tenon_error *err)
{
    n_vocab = program->values[program->outputs[0]]->width;
    return real_backend->load(device, program, limits, instance, err);
}

static int32_t submit_recording(struct tenon_instance *instance, const struct tenon_batch *batch,
                                struct tenon_error *err)
{
    last_batch = batch;
    return real_backend->submit(instance, batch, err);
}

/* Prints "row POSITION HASH SEQUENCES" for each wanted row, with a hash of all of its logits' bits.
 */
static int32_t wait_recording(struct tenon_instance *instance, const struct tenon_result **result,
                              struct tenon_error *err)
{
    int32_t status = real_backend->wait(instance, result, err);

    if (status != TENON_OK)
        return status;

    const uint8_t *byte = (const uint8_t *)(*result)->outputs[0];
    for (uint32_t s = 0; s < last_batch->n_sequences; s++) {
        const struct tenon_sequence *sequence = last_batch->sequences[s];

        for (uint32_t row = sequence->n_rows - sequence->n_wanted; row < sequence->n_rows; row++) {
            uint64_t hash = 0;

            for (size_t i = 0; i < n_vocab * sizeof(float); i++)
                hash = (hash ^ *byte++) * UINT64_C(0x100000001B3);
            fprintf(stderr, "row %u %jx %u\n", sequence->position + row, (uintmax_t)hash,
                    last_batch->n_sequences);
        }
    }
    return TENON_OK;
}

static const void *extension(const char *id)
{
    return strcmp(id, TENON_BACKEND_ID) == 0 && !is("lacks_feature") ? &backend : NULL;
}

static void copy_real_backend(const struct tenon_host *host, struct tenon_error *err)
{
    const struct tenon_plugin *(*entry)(const struct tenon_host *, struct tenon_error *);
    void *real = dlopen(getenv("TENON_REAL_BACKEND"), RTLD_NOW | RTLD_LOCAL);

    if (!real)
        abort();
    *(void **)&entry = dlsym(real, "tenon_plugin_entry");
    plugin.known = *entry(host, err);
    real_backend = plugin.known.extension(TENON_BACKEND_ID);
    backend.known = *real_backend;
    plugin.known.extension = extension;
}

const struct tenon_plugin *tenon_plugin_entry(const struct tenon_host *host,
                                              struct tenon_error *err)
{
    static const char *const future_feature[] = {TENON_SETTINGS_ID, "tenon.future/9", NULL};

    if (is("crashes"))
        abort();
    if (is("refuses")) {
        snprintf(err->message, sizeof err->message, "I need ABI 7");
        return NULL;
    }

    copy_real_backend(host, err);

    if (is("larger")) {
        plugin.known.size = sizeof plugin;
        backend.known.size = sizeof backend;
    }
    if (is("recorder")) {
        backend.known.load = load_recording;
        backend.known.submit = submit_recording;
        backend.known.wait = wait_recording;
    }
    if (is("newer"))
        plugin.known.abi = host->abi_max + 1;
    if (is("cut_short"))
        backend.known.size = TENON_SIZE(struct tenon_backend, submit);
    if (is("needs_feature"))
        plugin.known.required_host_features = future_feature;
    if (is("unknown_kind"))
        plugin.known.kind = 99;
    if (is("gpu") || is("no_device") || is("mute") || is("crashes_in_open"))
        backend.known.device_kind = TENON_DEVICE_GPU;
    if (is("no_device") || is("mute") || is("crashes_in_open"))
        backend.known.open = open_nothing;
    return &plugin.known;
}
