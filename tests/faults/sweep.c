#include "sweep.h"

#include "../fuzz/fuzz.h"
#include "base/digest.h"
#include "inject.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

enum { SAMPLE_POINTS = 100, MAX_DESCRIPTORS = 64 };

static struct injection injection;

static struct outcome {
    struct digest results;
    bool is_denied; /* by an error that names the cause */
    char refusal[sizeof((struct tenon_error *)0)->message];
    int64_t n_blocks;
    int n_descriptors;
} outcome;

static void enter(void)
{
    inject_pause(false);
}

static void note(const void *bytes, size_t len)
{
    outcome.results = digest_chain(outcome.results, bytes, len);
}

static bool names_the_cause(int status, const struct tenon_error *err)
{
    if (err->status != status)
        return false;
    return strstr(err->message, "memory") ? status == TENON_ENOMEM
                                          : strstr(err->message, strerror(EIO)) != NULL;
}

static void leave(int status, const struct tenon_error *err)
{
    inject_pause(true);
    if (status == TENON_OK)
        return;

    outcome.is_denied |= injection.failed[0] && names_the_cause(status, err);
    note(&status, sizeof status);
    snprintf(outcome.refusal, sizeof outcome.refusal, "%s", err->message);
}

static int count_descriptors(void)
{
    struct pollfd all[MAX_DESCRIPTORS];
    int count = 0;

    for (int fd = 0; fd < MAX_DESCRIPTORS; fd++)
        all[fd] = (struct pollfd){.fd = fd};
    ASSERT(poll(all, MAX_DESCRIPTORS, 0) >= 0);

    for (int fd = 0; fd < MAX_DESCRIPTORS; fd++)
        count += !(all[fd].revents & POLLNVAL);
    return count;
}

/* Its counts are of what the work kept. */
static struct outcome try(void (*work)(const void *context), const void *context, int64_t point)
{
    int64_t n_blocks = inject_count_blocks();
    int n_descriptors = count_descriptors();

    outcome = (struct outcome){0};
    injection.failed[0] = '\0';
    injection.countdown = point;
    work(context);

    outcome.n_blocks = inject_count_blocks() - n_blocks;
    outcome.n_descriptors = count_descriptors() - n_descriptors;
    return outcome;
}

static const char *find_fault(const struct outcome *found, const struct outcome *usual)
{
    if (found->n_blocks > 0)
        return "memory leaked";
    if (found->n_descriptors > 0)
        return "a descriptor leaked";
    if (found->is_denied)
        return NULL;
    if (strcmp(found->refusal, usual->refusal) != 0)
        return "the error names the wrong cause";
    return digest_equal(found->results, usual->results) ? NULL : "the result is wrong";
}

static void on_abort(int number)
{
    ssize_t n_written = write(STDERR_FILENO, injection.failed, strlen(injection.failed));

    (void)number;
    (void)n_written;
}

void sweep_run(const char *name, void (*work)(const void *context), const void *context,
               struct sweep_counts *counts)
{
    static const struct target_observer observer = {enter, leave, note};

    target_observer = &observer;
    signal(SIGABRT, on_abort);
    inject_pause(true);
    inject_start(&injection);

    try(work, context, 0); /* for what is made once and kept */
    const struct outcome usual = try(work, context, INT64_MAX);
    int64_t n_calls = INT64_MAX - injection.countdown;
    int64_t stride = getenv("TENON_ALL_FAULTS") ? 1 : n_calls / SAMPLE_POINTS + 1;

    /* Inputs that begin alike then fail at different calls. */
    uint64_t offset = digest_chain_text((struct digest){0}, name).low % (uint64_t)stride;

    for (int64_t point = 1 + (int64_t)offset; point <= n_calls; point += stride) {
        const struct outcome found = try(work, context, point);
        const char *fault = find_fault(&found, &usual);

        counts->n_points += injection.failed[0] != '\0';
        counts->n_faults += fault != NULL;
        if (fault)
            fprintf(stderr, "%s, call %jd: %s (\"%s\") after the failure of %s\n\n", name,
                    (intmax_t)point, fault, found.refusal, injection.failed);
    }
}
