/* The backend that TENON_REAL_BACKEND names, with the troubles that a file lists. That file has
 * this library's path plus ".troubles", and is read again at every call. Its words:
 *  - gpu makes it pass for one.
 *  - delay=MS makes each batch take that much longer.
 *  - poison=ID makes a batch with that token end the process with SIGSEGV, and crash makes any.
 *  - hold_load keeps a load from beginning until the word is gone, and fail_load fails it.
 *  - room=N is a device that holds N models. One more fails for lack of memory.
 *  - one_group refuses a program with several cache groups.
 *  - free=MIB is the memory that its device has.
 *  - crash_unload ends the process as it unloads.
 *  - crash_rank=R ends it as it loads an adapter of that rank.
 */
#include <tenon/backend.h>
#include <tenon/lora.h>

#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { ABSENT = -1, PATH_BYTES = 4096 };

static struct tenon_plugin plugin;
static struct tenon_backend backend;
static const struct tenon_backend *real;
static const struct tenon_lora *real_lora;

static void find_path(char path[PATH_BYTES], const char *suffix)
{
    Dl_info self;

    if (!dladdr(&plugin, &self))
        abort();
    snprintf(path, PATH_BYTES, "%s%s", self.dli_fname, suffix);
}

/* The word's number, 0 if it has none, or ABSENT. */
static long trouble(const char *name)
{
    size_t len = strlen(name);
    long value = ABSENT;
    char path[PATH_BYTES];
    char word[64];

    find_path(path, ".troubles");
    FILE *file = fopen(path, "re");
    if (!file)
        return ABSENT;

    while (fscanf(file, "%63s", word) == 1) {
        if (strncmp(word, name, len) == 0 && (word[len] == '\0' || word[len] == '='))
            value = word[len] ? strtol(word + len + 1, NULL, 10) : 0;
    }
    fclose(file);
    return value;
}

static int32_t refuse(struct tenon_error *err, int32_t status, const char *message)
{
    snprintf(err->message, sizeof err->message, "%s", message);
    return err->status = status;
}

/* A place is a lock on one byte, which lasts as long as the process, as a device's memory does. */
static bool take_place(long n_places)
{
    char path[PATH_BYTES];

    find_path(path, ".places");
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);

    for (long i = 0; i < n_places; i++) {
        if (fcntl(fd, F_SETLK, &(struct flock){.l_type = F_WRLCK, .l_start = i, .l_len = 1}) == 0)
            return true;
    }
    return false;
}

static const struct tenon_device_info *describe(struct tenon_device *device)
{
    static struct tenon_device_info info;

    info = *real->describe(device);
    if (trouble("free") != ABSENT)
        info.free_bytes = (uint64_t)trouble("free") << 20;
    return &info;
}

static int32_t measure(struct tenon_device *device, const struct tenon_program *program,
                       const struct tenon_limits *limits, struct tenon_memory *memory,
                       struct tenon_error *err)
{
    if (trouble("one_group") != ABSENT && program->n_cache_groups > 1)
        return refuse(err, TENON_EUNSUPPORTED, "it has one cache group");
    return real->measure(device, program, limits, memory, err);
}

static int32_t load(struct tenon_device *device, const struct tenon_program *program,
                    const struct tenon_limits *limits, struct tenon_instance **instance,
                    struct tenon_error *err)
{
    while (trouble("hold_load") != ABSENT)
        usleep(2000);

    if (trouble("room") != ABSENT && !take_place(trouble("room")))
        return refuse(err, TENON_ENOMEM, "the device is full");
    if (trouble("fail_load") != ABSENT)
        return refuse(err, TENON_EIO, "the device refuses the weights");
    return real->load(device, program, limits, instance, err);
}

static void unload(struct tenon_instance *instance)
{
    if (trouble("crash_unload") != ABSENT)
        abort();
    real->unload(instance);
}

/* Sanitizers would catch the signal, and report it as a fault of ours. */
static void segfault(void)
{
    signal(SIGSEGV, SIG_DFL);
    raise(SIGSEGV);
}

static int32_t submit(struct tenon_instance *instance, const struct tenon_batch *batch,
                      struct tenon_error *err)
{
    long poison = trouble("poison");
    long delay_ms = trouble("delay");

    if (trouble("crash") != ABSENT)
        segfault();
    for (uint32_t row = 0; row < batch->n_rows; row++) {
        if (batch->tokens[row] == poison)
            segfault();
    }

    if (delay_ms > 0)
        usleep((useconds_t)delay_ms * 1000);
    return real->submit(instance, batch, err);
}

static int32_t load_adapter(struct tenon_instance *instance, uint32_t slot,
                            const struct tenon_adapter *adapter, struct tenon_error *err)
{
    if (adapter->n_deltas > 0 && adapter->deltas[0]->rank == trouble("crash_rank"))
        segfault();
    return real_lora->load_adapter(instance, slot, adapter, err);
}

static const void *extension(const char *id)
{
    static const struct tenon_lora lora = {.size = TENON_LORA_SIZE, .load_adapter = load_adapter};

    if (strcmp(id, TENON_LORA_ID) == 0 && real_lora)
        return &lora;
    return strcmp(id, TENON_BACKEND_ID) == 0 ? &backend : NULL;
}

const struct tenon_plugin *tenon_plugin_entry(const struct tenon_host *host,
                                              struct tenon_error *err)
{
    static const char *const features[] = {TENON_BACKEND_ID, TENON_LORA_ID, NULL};
    const struct tenon_plugin *(*entry)(const struct tenon_host *, struct tenon_error *);
    void *library = dlopen(getenv("TENON_REAL_BACKEND"), RTLD_NOW | RTLD_LOCAL);

    if (!library)
        abort();
    *(void **)&entry = dlsym(library, "tenon_plugin_entry");
    plugin = *entry(host, err);
    real = plugin.extension(TENON_BACKEND_ID);
    real_lora = plugin.extension(TENON_LORA_ID);
    plugin.features = features;
    plugin.extension = extension;

    backend = *real;
    backend.describe = describe;
    backend.measure = measure;
    backend.load = load;
    backend.unload = unload;
    backend.submit = submit;
    if (trouble("gpu") != ABSENT)
        backend.device_kind = TENON_DEVICE_GPU;
    return &plugin;
}
