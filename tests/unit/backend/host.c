#include "host.h"

#include <dlfcn.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct tally {
    const char *lacks;
    uint32_t n_wrong;
};

static const char *setting_key = "";
static const char *setting_value;

void host_set(const char *key, const char *value)
{
    setting_key = key;
    setting_value = value;
}

static const char *get_setting(const struct tenon_host *host, const char *key)
{
    (void)host;
    return strcmp(key, setting_key) == 0 ? setting_value : NULL;
}

static const void *find_extension(const struct tenon_host *host, const char *id)
{
    static const struct tenon_settings settings = {TENON_SETTINGS_SIZE, 0, get_setting};

    (void)host;
    return strcmp(id, TENON_SETTINGS_ID) == 0 ? &settings : NULL;
}

static void write_log(const struct tenon_host *host, uint32_t level, const char *message)
{
    (void)host;
    fprintf(stderr, "log level %u: %s\n", level, message);
}

struct tenon_host test_host = {
    .size = TENON_HOST_SIZE,
    .abi_min = TENON_ABI_MAJOR,
    .abi_max = TENON_ABI_MAJOR,
    .version = "test",
    .extension = find_extension,
    .log = write_log,
};

const char *host_built(const char *name)
{
    static char path[2 * PATH_MAX];
    char program[PATH_MAX] = "";

    if (readlink("/proc/self/exe", program, sizeof(program) - 1) < 0)
        abort();

    snprintf(path, sizeof(path), "%s/../../%s", dirname(program), name);
    return path;
}

const struct tenon_plugin *host_enter(const char *path, uint32_t abi_min, uint32_t abi_max,
                                      struct tenon_error *err)
{
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    __typeof__(tenon_plugin_entry) *entry = library ? dlsym(library, "tenon_plugin_entry") : NULL;

    if (!entry) {
        fprintf(stderr, "%s\n", dlerror());
        abort();
    }

    test_host.abi_min = abi_min;
    test_host.abi_max = abi_max;
    return entry(&test_host, err);
}

static void report(void *context, const char *check, enum conformance_verdict verdict,
                   const char *reason)
{
    static const char *const words[] = {"ok", "FAILED", "skipped"};
    struct tally *tally = context;
    bool is_excused =
        verdict == CONFORMANCE_SKIPPED && tally->lacks && strstr(reason, tally->lacks);

    printf("%-8s%s%s%s\n", words[verdict], check, reason[0] ? ": " : "", reason);
    fflush(stdout);
    tally->n_wrong += verdict != CONFORMANCE_PASSED && !is_excused;
}

uint32_t host_run_suite(struct conformance options, const char *lacks)
{
    struct tally tally = {lacks, 0};

    options.host = &test_host;
    options.report = report;
    options.context = &tally;
    conformance_run(&options);
    return tally.n_wrong;
}
