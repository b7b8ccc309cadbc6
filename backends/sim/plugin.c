/* plugin.c: a backend that computes nothing, and takes as long over it as a cost profile says. */
#include "answer.h"
#include "profile.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>

#define NS_PER_S UINT64_C(1000000000)

struct tenon_device {
    struct profile profile;
    struct tenon_device_info info;
    char description[320];
    bool sleeps;
};

struct tenon_instance {
    const struct tenon_device *device;
    uint32_t max_wanted_rows;
    struct answers answers;

    bool is_busy;
    uint64_t step_ns;
    uint64_t due_ns; /* on the monotonic clock, if the device sleeps */
};

/* A profile has one figure for the cache, which is the full group's. */
static uint64_t page_bytes(const struct tenon_device *device, uint32_t group)
{
    return group > 0 ? 0 : device->profile.facts.kv_bytes_per_token * device->profile.page_tokens;
}

static int32_t open_device(const struct tenon_host *host, struct tenon_device **out,
                           struct tenon_error *err)
{
    const struct tenon_settings *settings = host->extension(host, TENON_SETTINGS_ID);
    struct tenon_device *device = calloc(1, sizeof *device);

    if (!device)
        return sim_fail(err, TENON_ENOMEM, "out of memory");

    const struct profile *profile = &device->profile;
    int32_t status = profile_read(settings->get(host, "device"), &device->profile, err);

    if (status != TENON_OK) {
        free(device);
        return status;
    }

    snprintf(device->description, sizeof device->description, "a simulation of %s%s",
             profile->description,
             profile->facts.is_illustrative ? " (illustrative, not measured)" : "");
    device->sleeps = true;
    device->info = (struct tenon_device_info){
        .size = TENON_DEVICE_INFO_SIZE,
        .page_tokens = profile->page_tokens,
        .description = device->description,
        .numerics_id = "sim/1",
        .free_bytes = profile->facts.kv_bytes_per_token * profile->facts.kv_tokens,
        .best_rows = profile->best_rows,
    };
    *out = device;
    return TENON_OK;
}

static void close_device(struct tenon_device *device)
{
    free(device);
}

static const struct tenon_device_info *describe(struct tenon_device *device)
{
    return &device->info;
}

static int32_t check_program(const struct tenon_program *program, struct tenon_error *err)
{
    if (program->n_inputs > 0 || program->n_outputs != 1)
        return sim_fail(err, TENON_EUNSUPPORTED, "a simulation has no hidden states");
    return TENON_OK;
}

static int32_t measure(struct tenon_device *device, const struct tenon_program *program,
                       const struct tenon_limits *limits, struct tenon_memory *memory,
                       struct tenon_error *err)
{
    (void)limits;
    memory->weight_bytes = memory->scratch_bytes = 0;
    for (uint32_t i = 0; i < program->n_cache_groups; i++)
        memory->page_bytes[i] = page_bytes(device, i);
    return check_program(program, err);
}

static void unload(struct tenon_instance *instance)
{
    answers_clear(&instance->answers);
    free(instance);
}

static int32_t load(struct tenon_device *device, const struct tenon_program *program,
                    const struct tenon_limits *limits, struct tenon_instance **out,
                    struct tenon_error *err)
{
    int32_t status = check_program(program, err);

    if (status != TENON_OK)
        return status;

    struct tenon_instance *instance = calloc(1, sizeof *instance);
    if (!instance)
        return sim_fail(err, TENON_ENOMEM, "out of memory");

    instance->device = device;
    instance->max_wanted_rows = limits->max_wanted_rows;
    if (!answers_init(&instance->answers, program->values[program->outputs[0]]->width,
                      limits->max_wanted_rows)) {
        unload(instance);
        return sim_fail(err, TENON_ENOMEM, "out of memory");
    }

    /* Or each step would be longer by the kernel's usual 50 microseconds. */
    if (device->sleeps)
        prctl(PR_SET_TIMERSLACK, 1UL);
    *out = instance;
    return TENON_OK;
}

static uint64_t now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec;
}

static int32_t submit(struct tenon_instance *instance, const struct tenon_batch *batch,
                      struct tenon_error *err)
{
    uint64_t n_wanted = 0;

    for (uint32_t i = 0; i < batch->n_sequences; i++)
        n_wanted += batch->sequences[i]->n_wanted;

    if (instance->is_busy)
        return sim_fail(err, TENON_EBUSY, "a batch is already in flight");
    if (n_wanted > instance->max_wanted_rows)
        return sim_fail(err, TENON_ELIMIT, "the batch wants more rows than the limits allow");

    instance->is_busy = true;
    instance->step_ns = profile_step_ns(&instance->device->profile, batch);
    if (instance->device->sleeps)
        instance->due_ns = now_ns() + instance->step_ns;

    answers_give(&instance->answers, batch);
    return TENON_OK;
}

static int32_t wait_for_batch(struct tenon_instance *instance, const struct tenon_result **result,
                              struct tenon_error *err)
{
    if (!instance->is_busy)
        return sim_fail(err, TENON_EINVAL, "no batch is in flight");

    if (instance->device->sleeps) {
        struct timespec due = {(time_t)(instance->due_ns / NS_PER_S),
                               (long)(instance->due_ns % NS_PER_S)};

        while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL) == EINTR)
            continue;
    }

    instance->is_busy = false;
    *result = &instance->answers.result;
    return TENON_OK;
}

static int32_t copy_page(struct tenon_instance *instance, uint32_t group, uint32_t from,
                         uint32_t to, struct tenon_error *err)
{
    (void)instance, (void)group, (void)from, (void)to, (void)err;
    return TENON_OK;
}

/* At its true size, so that swapping and handoffs carry what they would. */
static int32_t export_page(struct tenon_instance *instance, uint32_t group, uint32_t page,
                           void *out, struct tenon_error *err)
{
    (void)page, (void)err;
    memset(out, 0, page_bytes(instance->device, group));
    return TENON_OK;
}

static int32_t import_page(struct tenon_instance *instance, uint32_t group, uint32_t page,
                           const void *bytes, struct tenon_error *err)
{
    (void)instance, (void)group, (void)page, (void)bytes, (void)err;
    return TENON_OK;
}

static const struct tenon_simulated *describe_simulated(struct tenon_device *device)
{
    return &device->profile.facts;
}

static void stop_sleeping(struct tenon_device *device)
{
    device->sleeps = false;
}

static uint64_t step_ns(struct tenon_instance *instance)
{
    return instance->step_ns;
}

static const struct tenon_backend backend = {
    .size = TENON_BACKEND_SIZE,
    .device_kind = TENON_DEVICE_OTHER,
    .open = open_device,
    .close = close_device,
    .describe = describe,
    .measure = measure,
    .load = load,
    .unload = unload,
    .submit = submit,
    .wait = wait_for_batch,
    .copy_page = copy_page,
    .export_page = export_page,
    .import_page = import_page,
};

static const struct tenon_picks picks = {.size = TENON_PICKS_SIZE};

static const struct tenon_timing timing = {
    .size = TENON_TIMING_SIZE,
    .describe = describe_simulated,
    .stop_sleeping = stop_sleeping,
    .step_ns = step_ns,
};

static const char *const features[] = {TENON_BACKEND_ID, TENON_PICKS_ID, TENON_TIMING_ID, NULL};

static const void *extension(const char *id)
{
    static const void *const tables[] = {&backend, &picks, &timing};

    for (size_t i = 0; i < sizeof tables / sizeof *tables; i++) {
        if (strcmp(id, features[i]) == 0)
            return tables[i];
    }
    return NULL;
}

const struct tenon_plugin *tenon_plugin_entry(const struct tenon_host *host,
                                              struct tenon_error *err)
{
    static const char *const required[] = {TENON_SETTINGS_ID, NULL};
    static const struct tenon_plugin plugin = {
        .size = TENON_PLUGIN_SIZE,
        .abi = TENON_ABI_MAJOR,
        .kind = TENON_KIND_BACKEND,
        .name = "sim",
        .version = PACKAGE_VERSION,
        .features = features,
        .required_host_features = required,
        .extension = extension,
    };

    (void)host, (void)err;
    return &plugin;
}
