#include "bench/bench.h"

#include "base/clock.h"
#include "bench/rehearsal.h"
#include "loader/call.h"

#include <stdlib.h>
#include <sys/param.h>

enum {
    MAX_RUNS = 1000,

    /* Added to each sequence in the pool's size, which is chosen before the page's is known. */
    SPARE_TOKENS = 256,
};

struct bench {
    struct rehearsal rehearsal;
};

static void size_settings(struct engine_settings *settings, const struct bench_shape *shapes,
                          size_t n_shapes)
{
    settings->max_running = settings->logit_rows = BENCH_MAX_SEQUENCES;
    settings->snapshot_mib = 0;
    settings->context = settings->kv_tokens = 1;
    if (settings->step_tokens > 0)
        settings->step_tokens = MAX(settings->step_tokens, BENCH_MAX_SEQUENCES);

    for (const struct bench_shape *shape = shapes; shape < shapes + n_shapes; shape++) {
        uint32_t length = shape->depth + shape->n_rows;

        settings->context = MAX(settings->context, length);
        settings->kv_tokens =
            MAX(settings->kv_tokens, shape->n_sequences * (length + SPARE_TOKENS));
    }
}

/* Adds to the work, if given. */
static int run_shape(struct bench *bench, const struct bench_shape *shape, struct work *work,
                     struct tenon_error *err)
{
    const struct setup *setup = &bench->rehearsal.setup;
    struct rehearsal_shape part = {.n_sequences = shape->n_sequences};
    int status = TENON_OK;

    for (uint32_t done = 0; status == TENON_OK && done < shape->n_rows; done += part.n_rows) {
        part.n_rows = MIN(shape->n_rows - done, setup->limits.max_rows);
        part.n_wanted = shape->wants_all ? part.n_rows : done + part.n_rows == shape->n_rows;
        part.position = shape->depth + done;

        status = rehearsal_run(&bench->rehearsal, part, err);
        if (status == TENON_OK && work)
            work_add(work, program_abi(setup->program), &bench->rehearsal.batch, setup->page_bytes,
                     setup->backend.info->page_tokens);
    }
    return status;
}

int bench_new(struct engine_settings *settings, const struct vocabulary *vocabulary,
              const struct bench_shape *shapes, size_t n_shapes, struct bench **out,
              struct tenon_error *err)
{
    struct bench *bench = calloc(1, sizeof *bench);
    int status;

    if (!bench)
        return fail_memory(err);

    size_settings(settings, shapes, n_shapes);
    if ((status = rehearsal_init(&bench->rehearsal, settings, vocabulary, err)) != TENON_OK ||
        (status = rehearsal_fill(&bench->rehearsal, BENCH_MAX_SEQUENCES, settings->kv_tokens,
                                 err)) != TENON_OK) {
        bench_free(bench);
        return status;
    }

    *out = bench;
    return TENON_OK;
}

void bench_free(struct bench *bench)
{
    if (!bench)
        return;

    rehearsal_clear(&bench->rehearsal);
    free(bench);
}

const char *bench_device(const struct bench *bench)
{
    return bench->rehearsal.setup.backend.info->description;
}

int bench_raise_peaks(struct bench *bench, struct tenon_rates *peaks, struct tenon_error *err)
{
    const struct backend *backend = &bench->rehearsal.setup.backend;
    const struct tenon_peaks *feature = backend_feature(backend, TENON_PEAKS_ID);
    struct tenon_rates rates = {.size = TENON_RATES_SIZE};

    if (!feature || !TENON_HAS(feature, struct tenon_peaks, measure) || !feature->measure)
        return TENON_OK;

    call_begin(backend->library->path, err);
    int status = call_end(feature->measure(backend->device, &rates, err), err);

    peaks->read_bytes = MAX(peaks->read_bytes, rates.read_bytes);
    peaks->int8_operations = MAX(peaks->int8_operations, rates.int8_operations);
    peaks->float_operations = MAX(peaks->float_operations, rates.float_operations);
    return status;
}

int bench_run(struct bench *bench, const struct bench_shape *shape, uint32_t duration_ms,
              struct bench_result *result, struct tenon_error *err)
{
    uint64_t times_ns[MAX_RUNS];
    uint64_t total_ns = 0;
    size_t n_runs = 0;

    *result = (struct bench_result){0};
    do {
        uint64_t start_ns = clock_now_ns();
        int status = run_shape(bench, shape, n_runs == 0 ? &result->work : NULL, err);

        if (status != TENON_OK)
            return status;
        times_ns[n_runs] = clock_now_ns() - start_ns;
        total_ns += times_ns[n_runs++];
    } while (n_runs < MAX_RUNS && total_ns < duration_ms * NS_PER_MS);

    uint64_t median_ns = rehearsal_median_ns(times_ns, n_runs);

    result->seconds = (double)MAX(median_ns, 1) / NS_PER_S;
    return TENON_OK;
}
