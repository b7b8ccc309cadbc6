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
    backend.known = *(const struct tenon_backend *)plugin.known.extension(TENON_BACKEND_ID);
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
