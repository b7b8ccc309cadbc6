#include "trial.h"

#include "sketch.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_INSTANCES 4
#define DEFAULT_ROUNDING 2e-2

struct block {
    struct block *next;
    max_align_t data[];
};

struct trial trial;

static struct block *blocks;
static struct tenon_instance *instances[MAX_INSTANCES];
static size_t n_instances;

static jmp_buf ending;
static bool can_end;
static enum conformance_verdict verdict;
static char reason[1280];
static uint32_t n_passed;

void trial_begin(const struct conformance *options)
{
    trial = (struct trial){
        .options = options,
        .backend = options->plugin->extension(TENON_BACKEND_ID),
        .err = {.size = TENON_ERROR_SIZE},
    };
}

static void close_device(void)
{
    while (n_instances > 0)
        trial.backend->unload(instances[--n_instances]);
    if (trial.device)
        trial.backend->close(trial.device);
    trial.device = NULL;
}

void trial_release(void)
{
    close_device();

    while (blocks) {
        struct block *next = blocks->next;

        free(blocks);
        blocks = next;
    }
}

/* The device is closed first, since a batch in flight may lie on the stack that is about to go. */
__attribute__((noreturn)) static void end(enum conformance_verdict how)
{
    if (!can_end) {
        fprintf(stderr, "%s\n", reason);
        abort();
    }

    verdict = how;
    close_device();
    longjmp(ending, 1);
}

void trial_fail(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(reason, sizeof(reason), format, arguments);
    va_end(arguments);
    end(CONFORMANCE_FAILED);
}

void trial_succeeded(int status, const char *call)
{
    if (status == TENON_OK)
        return;

    snprintf(reason, sizeof(reason), "%.*s gave status %d: %.1000s", (int)strcspn(call, "("), call,
             status, trial.err.message);
    end(status == TENON_EUNSUPPORTED ? CONFORMANCE_SKIPPED : CONFORMANCE_FAILED);
}

void trial_failed(int status, int expected, const char *call)
{
    if (status != expected)
        trial_fail("%s gave status %d, not %d", call, status, expected);
    if (trial.err.message[0] == '\0')
        trial_fail("%s failed with no message", call);
}

void *trial_alloc(size_t count, size_t size)
{
    struct block *block = calloc(1, sizeof(*block) + count * size);

    if (!block)
        trial_fail("the check ran out of memory");

    block->next = blocks;
    blocks = block;
    return block->data;
}

const void *trial_feature(const char *id)
{
    const void *table = trial.options->plugin->extension(id);

    if (!table) {
        snprintf(reason, sizeof(reason), "it does not have %s", id);
        end(CONFORMANCE_SKIPPED);
    }
    return table;
}

void trial_open(uint32_t variant)
{
    struct tenon_device *device;

    close_device();
    if (trial.options->choose_variant)
        trial.options->choose_variant(variant);

    if (trial.backend->open(trial.options->host, &device, &trial.err) != TENON_OK)
        trial_fail("%.1000s", trial.err.message);

    trial.device = device;
    trial.info = trial.backend->describe(device);
    trial_expect(trial.info && TENON_HAS(trial.info, struct tenon_device_info, max_in_flight));
    trial_expect(trial.info->page_tokens > 0 && trial.info->description && trial.info->numerics_id);
}

struct tenon_instance *trial_load(const struct tenon_program *program,
                                  const struct tenon_limits *limits)
{
    trial_expect(n_instances < MAX_INSTANCES);
    trial_ok(
        trial.backend->load(trial.device, program, limits, &instances[n_instances], &trial.err));
    return instances[n_instances++];
}

double trial_product_tolerance(double tight)
{
    return fmax(tight, trial.options->rounding > 0 ? trial.options->rounding : DEFAULT_ROUNDING);
}

double trial_tolerance(double tight)
{
    return fmax(tight, trial_product_tolerance(0) / 1000);
}

/* Returns whether it failed. */
static bool run_check(const char *name, const struct trial_check *check,
                      const struct sketch_type *type)
{
    verdict = CONFORMANCE_PASSED;
    reason[0] = '\0';
    can_end = true;

    if (setjmp(ending) == 0) {
        trial_open(0);
        if (check->run)
            check->run();
        if (check->run_with)
            check->run_with(type);
    }

    can_end = false;
    trial_release();
    trial.options->report(trial.options->context, name, verdict, reason);
    n_passed += verdict == CONFORMANCE_PASSED;
    return verdict == CONFORMANCE_FAILED;
}

static uint32_t run_each_type(const struct trial_check *check)
{
    size_t n = check->run ? 1 : COUNT_OF(sketch_types);
    uint32_t n_failures = 0;

    for (size_t i = 0; i < n; i++) {
        char name[160];

        snprintf(name, sizeof(name), "%s%s%s", check->name, check->run ? "" : ": ",
                 check->run ? "" : sketch_types[i].name);
        if (!trial.options->only || strstr(name, trial.options->only))
            n_failures += run_check(name, check, &sketch_types[i]);
    }
    return n_failures;
}

uint32_t conformance_run(const struct conformance *options)
{
    static const struct trial_check *const lists[] = {
        trial_contract_checks, trial_op_checks,    trial_attention_checks, trial_exact_checks,
        trial_expert_checks,   trial_state_checks, trial_pick_checks,      trial_adapter_checks,
    };
    uint32_t n_failures = 0;
    bool has_computed = false;

    trial_begin(options);
    if (run_check("the device opens", &(struct trial_check){0}, NULL))
        return 1;

    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        n_passed = 0;
        for (const struct trial_check *check = lists[i]; check->name; check++)
            n_failures += run_each_type(check);
        has_computed |= lists[i] != trial_contract_checks && n_passed > 0;
    }

    /* Any one refusal is allowed, but refusing everything is no way to pass. */
    if (n_failures > 0 || has_computed || options->only)
        return n_failures;
    options->report(options->context, "it computes something", CONFORMANCE_FAILED,
                    "it refused every check of its arithmetic as unsupported");
    return 1;
}
