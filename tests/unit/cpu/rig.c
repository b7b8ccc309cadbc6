#include "rig.h"

#include "../unit.h"

#include <dlfcn.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#define MAX_CONTEXT 131072

static const char *threads_setting;

static const char *get_setting(const struct tenon_host *host, const char *key)
{
    (void)host;
    return strcmp(key, "threads") == 0 ? threads_setting : NULL;
}

static const void *host_extension(const struct tenon_host *host, const char *id)
{
    static const struct tenon_settings settings = {TENON_SETTINGS_SIZE, 0, get_setting};

    (void)host;
    return strcmp(id, TENON_SETTINGS_ID) == 0 ? &settings : NULL;
}

static void host_log(const struct tenon_host *host, uint32_t level, const char *message)
{
    (void)host;
    print_message("log level %u: %s\n", level, message);
}

static struct tenon_host host = {TENON_HOST_SIZE, .version = "test", .extension = host_extension,
                                 .log = host_log};

const struct tenon_plugin *rig_entry(uint32_t abi_min, uint32_t abi_max, struct tenon_error *err)
{
    char program[PATH_MAX] = "";
    char path[PATH_MAX + 64];

    assert_true(readlink("/proc/self/exe", program, sizeof(program) - 1) > 0);
    snprintf(path, sizeof(path), "%s/../../tenon-plugins/cpu.so", dirname(program));

    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        fail_msg("%s", dlerror());

    __typeof__(tenon_plugin_entry) *entry = dlsym(library, "tenon_plugin_entry");
    host.abi_min = abi_min;
    host.abi_max = abi_max;
    return entry(&host, err);
}

const struct tenon_backend *rig_backend(void)
{
    static const struct tenon_backend *backend;
    struct tenon_error err = {.size = TENON_ERROR_SIZE};

    if (!backend)
        backend = rig_entry(1, 1, &err)->extension(TENON_BACKEND_ID);
    return backend;
}

int rig_open(const char *threads, const char *kernels, struct tenon_device **device,
             struct tenon_error *err)
{
    threads_setting = threads;
    setenv("TENON_CPU_KERNELS", kernels ? kernels : "", 1);
    return rig_backend()->open(&host, device, err);
}

uint32_t workload_token(const struct sketch *s, uint32_t sequence, uint32_t row)
{
    uint64_t random = (uint64_t)sequence << 32 | row;

    for (uint32_t i = 0; i < s->program.n_ops; i++) {
        const struct sketch_op *op = &s->ops[i];

        if (op->abi.kind == TENON_OP_EMBED && op->embed.index == TENON_EMBED_BY_TOKEN)
            return random_below(&random, op->embed.table->n_rows);
    }
    return 0;
}

float workload_input(const struct workload *w, uint32_t sequence, uint32_t row, uint32_t value,
                     uint32_t column)
{
    uint64_t random = (((uint64_t)sequence << 8 | value) << 24 | row) << 24 | column;

    return random_signed(&random) * (w->input_scale != 0 ? w->input_scale : 1);
}

uint32_t workload_first_row(const struct workload *w, uint32_t sequence,
                            const struct tenon_value *value)
{
    return value->rows == TENON_ROWS_ALL ? 0 : w->lengths[sequence] - w->n_wanted[sequence];
}

struct run {
    const struct sketch *sketch;
    const struct workload *workload;
    struct manner manner;
    struct tenon_instance *instance;
    uint32_t n_sequences;
    uint32_t n_rows;
    uint32_t table_length;
    uint32_t *tables[RIG_SEQUENCES][2];
    uint32_t n_done[RIG_SEQUENCES];
    uint32_t n_taken[RIG_SEQUENCES];                /* in this batch */
    float *cursors[RIG_SEQUENCES][SKETCH_CAPACITY]; /* where each output's next row goes */
};

static uint32_t n_rows_taken(const struct run *run, uint32_t sequence,
                             const struct tenon_value *value)
{
    uint32_t first = workload_first_row(run->workload, sequence, value);
    uint32_t end = run->n_done[sequence] + run->n_taken[sequence];

    if (first < run->n_done[sequence])
        first = run->n_done[sequence];
    return end > first ? end - first : 0;
}

static float *make_input(const struct run *run, uint32_t index)
{
    const struct tenon_value *value = &run->sketch->values[index];
    float *input = malloc(sizeof(float) * run->n_rows * value->width);
    float *next = input;

    for (uint32_t i = 0; i < run->n_sequences; i++) {
        uint32_t end = run->n_done[i] + run->n_taken[i];

        for (uint32_t row = end - n_rows_taken(run, i, value); row < end; row++) {
            for (uint32_t column = 0; column < value->width; column++)
                *next++ = workload_input(run->workload, i, row, index, column);
        }
    }
    return input;
}

static void keep_outputs(struct run *run, const struct tenon_result *result)
{
    for (uint32_t output = 0; output < run->sketch->program.n_outputs; output++) {
        const struct tenon_value *value = &run->sketch->values[run->sketch->outputs[output]];
        const float *next = result->outputs[output];

        for (uint32_t i = 0; i < run->n_sequences; i++) {
            size_t count = (size_t)n_rows_taken(run, i, value) * value->width;

            memcpy(run->cursors[i][output], next, count * sizeof(float));
            run->cursors[i][output] += count;
            next += count;
        }
    }
}

static struct tenon_sequence take_rows(struct run *run, uint32_t i, uint32_t *tokens)
{
    static const struct tenon_value wanted = {.rows = TENON_ROWS_WANTED};
    uint32_t n_left = run->workload->lengths[i] - run->n_done[i];
    uint32_t chunk = run->manner.chunk_rows;
    uint32_t position = run->workload->first_position + run->n_done[i];
    uint32_t window = run->sketch->groups[1].window;

    run->n_taken[i] = chunk && chunk < n_left ? chunk : n_left;
    for (uint32_t row = 0; row < run->n_taken[i]; row++)
        tokens[row] = workload_token(run->sketch, i, run->n_done[i] + row);

    for (uint32_t page = 0; (page + 1) * RIG_PAGE_TOKENS + window <= position + 1; page++)
        run->tables[i][1][page] = UINT32_MAX;

    return (struct tenon_sequence){TENON_SEQUENCE_SIZE, run->n_taken[i],
                                   n_rows_taken(run, i, &wanted), position,
                                   .pages = (const uint32_t *const *)run->tables[i]};
}

/* Returns how many rows it ran. */
static uint32_t run_batch(struct run *run)
{
    const struct tenon_program *program = &run->sketch->program;
    struct tenon_error err = {.size = TENON_ERROR_SIZE};
    struct tenon_sequence sequences[RIG_SEQUENCES];
    const struct tenon_sequence *list[RIG_SEQUENCES];
    const struct tenon_result *result;
    float *inputs[SKETCH_CAPACITY];
    uint32_t *tokens = malloc(run->n_rows * sizeof(*tokens));
    struct tenon_batch batch = {TENON_BATCH_SIZE, .tokens = tokens, .sequences = list,
                                .inputs = (const float *const *)inputs};

    for (uint32_t i = 0; i < run->n_sequences; i++) {
        run->n_taken[i] = 0;
        if (run->n_done[i] == run->workload->lengths[i] || (run->manner.alone && batch.n_rows))
            continue;

        sequences[i] = take_rows(run, i, tokens + batch.n_rows);
        list[batch.n_sequences++] = &sequences[i];
        batch.n_rows += sequences[i].n_rows;
    }

    for (uint32_t i = 0; i < program->n_inputs; i++)
        inputs[i] = make_input(run, program->inputs[i]);

    assert_ok(rig_backend()->submit(run->instance, &batch, &err));
    assert_ok(rig_backend()->wait(run->instance, &result, &err));
    keep_outputs(run, result);

    for (uint32_t i = 0; i < run->n_sequences; i++)
        run->n_done[i] += run->n_taken[i];
    for (uint32_t i = 0; i < program->n_inputs; i++)
        free(inputs[i]);
    free(tokens);
    return batch.n_rows;
}

static void prepare_pages(struct run *run, uint32_t group, uint64_t page_bytes)
{
    struct tenon_error err = {.size = TENON_ERROR_SIZE};
    uint32_t n_pages = run->n_sequences * run->table_length;
    uint32_t *numbers = calloc(n_pages + 1, sizeof(*numbers));
    uint8_t *nans = malloc(page_bytes + 1);

    memset(nans, 0xff, page_bytes);
    for (uint32_t i = 0; i < n_pages; i++) {
        uint32_t other = random_below(&run->manner.page_seed, i + 1);

        numbers[i] = numbers[other];
        numbers[other] = i;
        assert_ok(rig_backend()->import_page(run->instance, group, i, nans, &err));
    }

    run->tables[0][group] = numbers;
    for (uint32_t i = 1; i < run->n_sequences; i++)
        run->tables[i][group] = numbers + i * run->table_length;
    free(nans);
}

static struct outcome prepare_outcome(struct run *run)
{
    const struct sketch *s = run->sketch;
    struct outcome outcome = {0};
    size_t row_floats = 1;

    for (uint32_t output = 0; output < s->program.n_outputs; output++)
        row_floats += s->values[s->outputs[output]].width;
    outcome.values = calloc(run->n_rows * row_floats, sizeof(float));

    for (uint32_t i = 0; i < run->n_sequences; i++) {
        for (uint32_t output = 0; output < s->program.n_outputs; output++) {
            const struct tenon_value *value = &s->values[s->outputs[output]];
            size_t n_rows = run->workload->lengths[i] - workload_first_row(run->workload, i, value);

            run->cursors[i][output] = outcome.values + outcome.count;
            outcome.count += n_rows * value->width;
        }
    }
    return outcome;
}

struct outcome rig_run(const struct sketch *s, const struct workload *w, struct manner manner)
{
    struct tenon_error err = {.size = TENON_ERROR_SIZE};
    struct run run = {.sketch = s, .workload = w, .manner = manner};
    struct tenon_device *device;
    uint64_t page_bytes[2];

    for (; run.n_sequences < RIG_SEQUENCES && w->lengths[run.n_sequences]; run.n_sequences++)
        run.n_rows += w->lengths[run.n_sequences];
    if (run.n_rows == 0)
        fail_msg("the workload is empty");
    run.table_length = (w->first_position + run.n_rows) / RIG_PAGE_TOKENS + 1;

    uint32_t n_pages[2] = {run.n_sequences * run.table_length, run.n_sequences * run.table_length};
    struct tenon_limits limits = {TENON_LIMITS_SIZE, run.n_rows,  run.n_rows,
                                  run.n_sequences,   MAX_CONTEXT, .n_pages = n_pages};
    struct tenon_memory memory = {TENON_MEMORY_SIZE, .page_bytes = page_bytes};

    assert_ok(rig_open(manner.threads ? manner.threads : "2", manner.kernels, &device, &err));
    assert_ok(rig_backend()->measure(device, &s->program, &limits, &memory, &err));
    assert_ok(rig_backend()->load(device, &s->program, &limits, &run.instance, &err));
    prepare_pages(&run, 0, page_bytes[0]);
    prepare_pages(&run, 1, page_bytes[1]);

    struct outcome outcome = prepare_outcome(&run);
    for (uint32_t n_run = 0; n_run < run.n_rows;)
        n_run += run_batch(&run);

    free(run.tables[0][0]);
    free(run.tables[0][1]);
    rig_backend()->unload(run.instance);
    rig_backend()->close(device);
    return outcome;
}

void rig_decode(struct sketch *s)
{
    for (uint32_t i = 0; i < s->n_tensors; i++) {
        struct sketch_tensor *tensor = &s->tensors[i];
        struct tenon_embed embed = {0, TENON_EMBED_BY_POSITION, &tensor->abi, 1};
        struct workload rows = {.lengths = {tensor->abi.n_rows}};

        if (tensor->decoded)
            continue;

        struct sketch *decoder = sketch_new(0);
        sketch_output(decoder, op_embed(decoder, embed));
        tensor->decoded = rig_run(decoder, &rows, (struct manner){.threads = "1"}).values;
        sketch_free(decoder);
    }
}

void assert_same_bits(struct outcome expected, struct outcome actual)
{
    assert_true(expected.count > 0);
    assert_int_equal(actual.count, expected.count);

    for (size_t i = 0; i < expected.count; i++) {
        uint32_t bits[2];

        memcpy(&bits[0], &expected.values[i], sizeof(float));
        memcpy(&bits[1], &actual.values[i], sizeof(float));
        if (bits[0] != bits[1] || __builtin_isnan(actual.values[i]))
            fail_msg("value %zu is %a, not %a", i, actual.values[i], expected.values[i]);
    }
    free(actual.values);
}
