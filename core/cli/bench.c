/* tenon bench: the rates of prefill and decode, beside the limits of the machine. */
#include "bench/bench.h"

#include "base/array.h"
#include "base/json.h"
#include "bench/calibrate.h"
#include "cli/options.h"
#include "cli/resolve.h"
#include "front/assets.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum {
    PROMPT_TOKENS = 512,
    SHALLOW = 64,      /* halfway through an answer of 128 tokens */
    DEEP = UINT16_MAX, /* stands for --depth in the table */
    MAX_NUMBER = 1 << 24,
};

enum { OPTION_DEPTH = OPTION_OWN, OPTION_MS, OPTION_ONLY, OPTION_JSON, OPTION_PROFILE };

static const struct test {
    const char *name;
    struct bench_shape shape;
} tests[] = {
    {"prefill", {1, PROMPT_TOKENS, 0, false}},
    {"decode", {1, 1, SHALLOW, true}},
    {"verify-2", {1, 2, SHALLOW, true}},
    {"verify-4", {1, 4, SHALLOW, true}},
    {"verify-8", {1, 8, SHALLOW, true}},
    {"streams-16", {BENCH_MAX_SEQUENCES, 1, SHALLOW, true}},
    {"deep-prefill", {1, PROMPT_TOKENS, DEEP, false}},
    {"deep-decode", {1, 1, DEEP, true}},
};

struct request {
    uint32_t depth;
    uint32_t duration_ms;
    bool is_chosen[COUNT(tests)];
    bool chooses;
    bool as_json;
    const char *profile_path; /* or NULL */
};

struct report {
    struct tenon_rates peaks;
    size_t n_tests;
    const char *names[COUNT(tests)];
    struct bench_shape shapes[COUNT(tests)];
    struct bench_result results[COUNT(tests)];
};

/* A share is 0 where the backend did not measure the limit. */
struct figures {
    double tokens_per_second;
    double memory_share;
    double arithmetic_share;
};

static int on_option(void *context, int option, const char *value)
{
    struct request *request = context;
    uint64_t number;

    if (option == OPTION_JSON) {
        request->as_json = true;
        return OPTIONS_GO_ON;
    }

    if (option == OPTION_PROFILE) {
        request->profile_path = value;
        return OPTIONS_GO_ON;
    }

    if (option == OPTION_ONLY) {
        for (size_t i = 0; i < COUNT(tests); i++) {
            if (strcmp(tests[i].name, value) == 0) {
                request->chooses = request->is_chosen[i] = true;
                return OPTIONS_GO_ON;
            }
        }
        return cli_fail_usage(&cli_bench, "there is no test named %s", value);
    }

    if (!cli_parse_count(value, &number) || number > MAX_NUMBER)
        return cli_fail_usage(&cli_bench, "%s is %s, but it must be a whole number from 0 to %d",
                              option == OPTION_DEPTH ? "--depth" : "--ms", value, MAX_NUMBER);

    *(option == OPTION_DEPTH ? &request->depth : &request->duration_ms) = (uint32_t)number;
    return OPTIONS_GO_ON;
}

/* Shortens what the context has no room for. */
static void choose_shapes(const struct request *request, uint32_t context, struct report *report)
{
    for (size_t i = 0; i < COUNT(tests); i++) {
        struct bench_shape shape = tests[i].shape;

        if (request->chooses && !request->is_chosen[i])
            continue;

        shape.n_rows = MIN(shape.n_rows, MAX(context / 2, 1));
        shape.depth =
            MIN(shape.depth == DEEP ? request->depth : shape.depth, context - shape.n_rows);
        report->names[report->n_tests] = tests[i].name;
        report->shapes[report->n_tests++] = shape;
    }
}

static double seconds_at(double amount, uint64_t peak)
{
    return peak > 0 ? amount / (double)peak : 0;
}

static struct figures figures_of(const struct report *report, size_t i)
{
    const struct tenon_rates *peaks = &report->peaks;
    const struct work *work = &report->results[i].work;
    double seconds = report->results[i].seconds;
    bool is_known = peaks->float_operations && (peaks->int8_operations || !work->int8_operations);
    double arithmetic_seconds = seconds_at(work->int8_operations, peaks->int8_operations) +
                                seconds_at(work->float_operations, peaks->float_operations);

    return (struct figures){
        .tokens_per_second = report->shapes[i].n_sequences * report->shapes[i].n_rows / seconds,
        .memory_share = seconds_at(work->read_bytes, peaks->read_bytes) / seconds,
        .arithmetic_share = is_known ? arithmetic_seconds / seconds : 0,
    };
}

static void print_peak(const char *label, uint64_t peak, const char *unit)
{
    if (peak > 0)
        printf("%-8s%.1f %s\n", label, (double)peak / 1e9, unit);
    else
        printf("%-8snot measured by this backend\n", label);
}

static void print_share(double share)
{
    if (share > 0)
        printf("%11.0f%%", 100 * share);
    else
        printf("%12s", "-");
}

static void print_table(const char *device, const struct report *report)
{
    printf("%-8s%s\n", "device", device);
    print_peak("memory", report->peaks.read_bytes, "GB/s");
    print_peak("int8", report->peaks.int8_operations, "GOP/s");
    print_peak("float", report->peaks.float_operations, "GFLOP/s");

    printf("\n%-12s%7s%7s%11s%11s%12s%12s\n", "test", "tokens", "depth", "ms", "tokens/s", "memory",
           "arithmetic");
    for (size_t i = 0; i < report->n_tests; i++) {
        const struct bench_shape *shape = &report->shapes[i];
        struct figures figures = figures_of(report, i);

        printf("%-12s%7u%7u%11.2f%11.1f", report->names[i], shape->n_sequences * shape->n_rows,
               shape->depth, 1e3 * report->results[i].seconds, figures.tokens_per_second);
        print_share(figures.memory_share);
        print_share(figures.arithmetic_share);
        putchar('\n');
    }
}

static json_t *known(double figure)
{
    return figure > 0 ? json_real(figure) : json_null();
}

static json_t *json_of_test(const struct report *report, size_t i)
{
    const struct bench_shape *shape = &report->shapes[i];
    const struct bench_result *result = &report->results[i];
    struct figures figures = figures_of(report, i);

    return json_pack("{ss si si sf sf sf sf sf so so}", "name", report->names[i], "tokens",
                     (int)(shape->n_sequences * shape->n_rows), "depth", (int)shape->depth,
                     "seconds", result->seconds, "tokens_per_second", figures.tokens_per_second,
                     "read_bytes", result->work.read_bytes, "int8_operations",
                     result->work.int8_operations, "float_operations",
                     result->work.float_operations, "memory_share", known(figures.memory_share),
                     "arithmetic_share", known(figures.arithmetic_share));
}

static int print_json(const char *device, const struct report *report, struct tenon_error *err)
{
    const struct tenon_rates *peaks = &report->peaks;
    json_t *root = json_pack("{so s{so so so} s[]}", "device", jsonx_text(device), "peaks",
                             "read_bytes", known((double)peaks->read_bytes), "int8_operations",
                             known((double)peaks->int8_operations), "float_operations",
                             known((double)peaks->float_operations), "tests");
    bool is_whole = root != NULL;

    for (size_t i = 0; is_whole && i < report->n_tests; i++)
        is_whole =
            json_array_append_new(json_object_get(root, "tests"), json_of_test(report, i)) == 0;

    if (is_whole) {
        json_dumpf(root, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(12));
        putchar('\n');
    }
    json_decref(root);
    return is_whole ? TENON_OK : fail_memory(err);
}

/* The limits are the better of before and after, since a machine's speed drifts. */
static int measure(const struct request *request, struct assets *assets, struct tenon_error *err)
{
    struct report report = {0};
    struct bench *bench;

    if (request->profile_path)
        return calibrate_write(assets->settings, &assets->vocabulary, request->profile_path, err);

    choose_shapes(request, assets->settings.context, &report);
    int status = bench_new(&assets->settings, &assets->vocabulary, report.shapes, report.n_tests,
                           &bench, err);
    if (status != TENON_OK)
        return status;

    status = bench_raise_peaks(bench, &report.peaks, err);
    for (size_t i = 0; status == TENON_OK && i < report.n_tests; i++)
        status = bench_run(bench, &report.shapes[i], request->duration_ms, &report.results[i], err);
    if (status == TENON_OK)
        status = bench_raise_peaks(bench, &report.peaks, err);

    if (status == TENON_OK && request->as_json)
        status = print_json(bench_device(bench), &report, err);
    else if (status == TENON_OK)
        print_table(bench_device(bench), &report);

    bench_free(bench);
    return status;
}

static int run(int argc, char **argv)
{
    static const struct option table[] = {
        OPTIONS_SHARED,
        {"depth", required_argument, NULL, OPTION_DEPTH},
        {"ms", required_argument, NULL, OPTION_MS},
        {"only", required_argument, NULL, OPTION_ONLY},
        {"json", no_argument, NULL, OPTION_JSON},
        {"profile", required_argument, NULL, OPTION_PROFILE},
        {0},
    };
    struct request request = {.depth = 4096, .duration_ms = 1000};
    struct options_spec spec = {
        .command = &cli_bench,
        .table = table,
        .takes_model = true,
        .needs_models = true,
        .on_option = on_option,
        .context = &request,
    };
    struct tenon_error err = ERROR_INIT;
    struct assets assets = {0};
    struct config *config;
    char *path = NULL;

    int status = options_load(&spec, argc, argv, &config);
    if (status != OPTIONS_GO_ON)
        return status;

    if ((status = cli_resolve_model(config->models[0].source, false, &path, &err)) == TENON_OK &&
        (status = assets_init(&assets, config, &config->models[0], path, &err)) == TENON_OK)
        status = measure(&request, &assets, &err);

    assets_clear(&assets);
    free(path);
    config_free(config);
    return status == TENON_OK ? EXIT_SUCCESS : cli_fail(&err);
}

const struct cli_command cli_bench = {
    .name = "bench",
    .arguments = "MODEL [OPTION]...",
    .summary = "Measure prefill and decode, beside the machine's limits.",
    .options = OPTIONS_SHARED_HELP
    "  --only TEST         prefill, decode, verify-2, verify-4, verify-8, streams-16,\n"
    "                      deep-prefill or deep-decode; may be repeated\n"
    "  --depth N           the tokens before those of the deep tests (4096)\n"
    "  --ms N              how long to repeat each test (1000)\n"
    "  --json              print JSON\n"
    "  --profile FILE      in place of the tests, write a cost profile for `tenon replay`\n",
    .run = run,
};
