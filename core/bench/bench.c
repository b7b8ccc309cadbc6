#include "bench/bench.h"

#include "base/clock.h"
#include "engine/setup.h"
#include "loader/call.h"

#include <stdlib.h>
#include <sys/param.h>

enum {
    MAX_RUNS = 1000,

    /* Added to each sequence in the pool's size, which is chosen before the page's is known. */
    SPARE_TOKENS = 256,
};

struct bench {
    struct setup setup;
    struct tenon_instance *instance;
    uint32_t *pages;  /* every page's number, in order; each sequence takes a run of them */
    uint32_t *tokens; /* [max_rows] */
};

static void ignore_notice(void *context, const struct notice *notice)
{
    (void)context;
    (void)notice;
}

static void size_settings(struct engine_settings *settings, const struct bench_shape *shapes,
                          size_t n_shapes)
{
    settings->drafters = settings->processors = (struct strategy_list){0};
    settings->state_dir = NULL;
    settings->max_running = settings->logit_rows = BENCH_MAX_SEQUENCES;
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

/* Up to max_rows from `done` on, of each of the shape's sequences. Adds to the work, if given. */
static int run_batch(struct bench *bench, const struct bench_shape *shape, uint32_t done,
                     struct work *work, struct tenon_error *err)
{
    const struct setup *setup = &bench->setup;
    uint32_t page_tokens = setup->backend.info->page_tokens;
    uint32_t n_pages = howmany(shape->depth + shape->n_rows, page_tokens);
    uint32_t n_rows = MIN(shape->n_rows - done, setup->limits.max_rows);
    const uint32_t *tables[BENCH_MAX_SEQUENCES];
    struct tenon_sequence sequences[BENCH_MAX_SEQUENCES];
    const struct tenon_sequence *list[BENCH_MAX_SEQUENCES];
    const struct tenon_result *result;

    if ((uint64_t)n_pages * shape->n_sequences > setup->n_pages)
        return fail(err, TENON_ENOMEM,
                    "free memory has no room for the KV cache of %u times %u tokens",
                    shape->n_sequences, shape->depth + shape->n_rows);

    for (uint32_t i = 0; i < shape->n_sequences; i++) {
        tables[i] = bench->pages + (size_t)i * n_pages;
        list[i] = &sequences[i];
        sequences[i] = (struct tenon_sequence){
            .size = TENON_SEQUENCE_SIZE,
            .n_rows = n_rows,
            .n_wanted = shape->wants_all ? n_rows : done + n_rows == shape->n_rows,
            .position = shape->depth + done,
            .pages = &tables[i],
        };
    }

    struct tenon_batch batch = {
        .size = TENON_BATCH_SIZE,
        .n_rows = n_rows * shape->n_sequences,
        .n_sequences = shape->n_sequences,
        .tokens = bench->tokens,
        .sequences = list,
    };
    if (work)
        work_add(work, program_abi(setup->program), &batch,
                 (double)setup->page_bytes / page_tokens);

    int status = backend_submit(&setup->backend, bench->instance, &batch, err);
    return status == TENON_OK ? backend_wait(&setup->backend, bench->instance, &result, err)
                              : status;
}

static int run_shape(struct bench *bench, const struct bench_shape *shape, struct work *work,
                     struct tenon_error *err)
{
    int status = TENON_OK;

    for (uint32_t done = 0; status == TENON_OK && done < shape->n_rows;
         done += bench->setup.limits.max_rows)
        status = run_batch(bench, shape, done, work, err);
    return status;
}

/* Memory that was never written costs nothing to read. So every page gets real keys and values,
 * as a copy of the first, which is much quicker than computing them all. */
static int fill_pages(struct bench *bench, struct tenon_error *err)
{
    const struct setup *setup = &bench->setup;
    struct bench_shape first = {
        .n_sequences = 1,
        .n_rows = MIN(setup->backend.info->page_tokens, setup->limits.max_context),
    };
    void *page = malloc(setup->page_bytes + 1);
    int status = page ? run_shape(bench, &first, NULL, err) : fail_memory(err);

    if (status == TENON_OK)
        status = backend_export_page(&setup->backend, bench->instance, 0, page, err);
    for (uint32_t i = 1; status == TENON_OK && i < setup->n_pages; i++)
        status = backend_import_page(&setup->backend, bench->instance, i, page, err);

    free(page);
    return status;
}

static int load(struct bench *bench, struct tenon_error *err)
{
    struct setup *setup = &bench->setup;

    bench->pages = calloc(setup->n_pages, sizeof *bench->pages);
    bench->tokens = calloc(setup->limits.max_rows, sizeof *bench->tokens);
    if (!bench->pages || !bench->tokens)
        return fail_memory(err);

    for (uint32_t i = 0; i < setup->n_pages; i++)
        bench->pages[i] = i;
    for (uint32_t i = 0; i < setup->limits.max_rows; i++)
        bench->tokens[i] = (i + 1) * 7919 % model_info(setup->model)->n_vocab;

    int status = backend_load(&setup->backend, program_abi(setup->program), &setup->limits,
                              &bench->instance, err);
    return status == TENON_OK ? fill_pages(bench, err) : status;
}

int bench_new(struct engine_settings *settings, const struct vocabulary *vocabulary,
              const struct bench_shape *shapes, size_t n_shapes, struct bench **out,
              struct tenon_error *err)
{
    static const struct notice_sink sink = {ignore_notice, NULL};
    struct bench *bench = calloc(1, sizeof *bench);
    int status;

    if (!bench)
        return fail_memory(err);

    size_settings(settings, shapes, n_shapes);
    if ((status = setup_init(&bench->setup, settings, vocabulary, &(struct program_options){0},
                             &sink, err)) != TENON_OK ||
        (status = load(bench, err)) != TENON_OK) {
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

    if (bench->instance)
        backend_unload(&bench->setup.backend, bench->instance);
    setup_clear(&bench->setup);
    free(bench->tokens);
    free(bench->pages);
    free(bench);
}

const char *bench_device(const struct bench *bench)
{
    return bench->setup.backend.info->description;
}

int bench_raise_peaks(struct bench *bench, struct tenon_rates *peaks, struct tenon_error *err)
{
    const struct backend *backend = &bench->setup.backend;
    const struct tenon_peaks *feature = backend_feature(backend, TENON_PEAKS_ID);
    struct tenon_rates rates = {.size = TENON_RATES_SIZE};

    if (!feature || feature->size < TENON_PEAKS_SIZE || !feature->measure)
        return TENON_OK;

    call_begin(backend->library->path, err);
    int status = call_end(feature->measure(backend->device, &rates, err), err);

    peaks->read_bytes = MAX(peaks->read_bytes, rates.read_bytes);
    peaks->int8_operations = MAX(peaks->int8_operations, rates.int8_operations);
    peaks->float_operations = MAX(peaks->float_operations, rates.float_operations);
    return status;
}

static int compare_times(const void *a, const void *b)
{
    uint64_t first = *(const uint64_t *)a;
    uint64_t second = *(const uint64_t *)b;

    return (first > second) - (first < second);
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

    qsort(times_ns, n_runs, sizeof *times_ns, compare_times);
    uint64_t median_ns = times_ns[(n_runs - 1) / 2];

    result->seconds = (double)MAX(median_ns, 1) / NS_PER_S;
    return TENON_OK;
}
