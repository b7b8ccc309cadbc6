#include "rig.h"

#include <string.h>

uint32_t rig_token(const struct sketch *s, uint32_t sequence, uint32_t row)
{
    uint64_t random = (uint64_t)sequence << 32 | row;

    for (uint32_t i = 0; i < s->program.n_ops; i++) {
        const struct sketch_op *op = &s->ops[i];

        if (op->abi.kind == TENON_OP_EMBED && op->embed.index == TENON_EMBED_BY_TOKEN)
            return sketch_below(&random, op->embed.table->n_rows);
    }
    return 0;
}

float rig_input(const struct workload *w, uint32_t sequence, uint32_t row, uint32_t value,
                uint32_t column)
{
    uint64_t random = (((uint64_t)sequence << 8 | value) << 24 | row) << 24 | column;

    return sketch_signed(&random) * (w->input_scale != 0 ? w->input_scale : 1);
}

uint32_t rig_first_row(const struct workload *w, uint32_t sequence, const struct tenon_value *value)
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
    uint32_t *tokens;
    float *inputs[SKETCH_CAPACITY];
    uint32_t *tables[RIG_SEQUENCES][SKETCH_GROUPS];
    uint32_t *rings[RIG_SEQUENCES]; /* of state slots, if the program has any */
    uint32_t ring_length;
    uint32_t read_slots[RIG_SEQUENCES];
    uint32_t n_done[RIG_SEQUENCES];
    uint32_t n_taken[RIG_SEQUENCES];                /* in this batch */
    uint32_t n_kept[RIG_SEQUENCES];                 /* of those */
    float *cursors[RIG_SEQUENCES][SKETCH_CAPACITY]; /* where each output's next row goes */
};

/* How many of the sequence's next n rows the value has. */
static uint32_t count_rows(const struct run *run, uint32_t sequence, uint32_t n,
                           const struct tenon_value *value)
{
    uint32_t first = rig_first_row(run->workload, sequence, value);
    uint32_t end = run->n_done[sequence] + n;

    if (first < run->n_done[sequence])
        first = run->n_done[sequence];
    return end > first ? end - first : 0;
}

static void fill_input(const struct run *run, uint32_t index, float *next)
{
    const struct tenon_value *value = &run->sketch->values[index];

    for (uint32_t i = 0; i < run->n_sequences; i++) {
        uint32_t end = run->n_done[i] + run->n_taken[i];

        for (uint32_t row = end - count_rows(run, i, run->n_taken[i], value); row < end; row++) {
            for (uint32_t column = 0; column < value->width; column++)
                *next++ = rig_input(run->workload, i, row, index, column);
        }
    }
}

static void keep_outputs(struct run *run, const struct tenon_result *result)
{
    for (uint32_t output = 0; output < run->sketch->program.n_outputs; output++) {
        const struct tenon_value *value = &run->sketch->values[run->sketch->outputs[output]];
        const float *next = result->outputs[output];

        for (uint32_t i = 0; i < run->n_sequences; i++) {
            size_t count = (size_t)count_rows(run, i, run->n_kept[i], value) * value->width;

            memcpy(run->cursors[i][output], next, count * sizeof(float));
            run->cursors[i][output] += count;
            next += (size_t)count_rows(run, i, run->n_taken[i], value) * value->width;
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

    run->n_kept[i] = run->n_taken[i] = chunk && chunk < n_left ? chunk : n_left;
    for (uint32_t row = 0; row < run->n_taken[i]; row++)
        tokens[row] = rig_token(run->sketch, i, run->n_done[i] + row);

    for (uint32_t page = 0; (page + 1) * trial.info->page_tokens + window <= position + 1; page++)
        run->tables[i][1][page] = UINT32_MAX;

    return (struct tenon_sequence){TENON_SEQUENCE_SIZE,
                                   run->n_taken[i],
                                   count_rows(run, i, run->n_taken[i], &wanted),
                                   position,
                                   .pages = (const uint32_t *const *)run->tables[i],
                                   .adapter_slot = run->workload->adapters[i] ? i + 1 : 0};
}

static void choose_slots(struct run *run, uint32_t i, struct tenon_sequence *sequence)
{
    uint64_t *random = &run->manner.page_seed;
    uint32_t *write_slots = trial_alloc(sequence->n_rows, sizeof(*write_slots));
    uint32_t turn = sketch_below(random, run->ring_length);

    if (run->manner.rewinds)
        run->n_kept[i] = 1 + sketch_below(random, sequence->n_rows);

    for (uint32_t row = 0; row < sequence->n_rows; row++) {
        if (row + 1 == run->n_kept[i] || (run->manner.rewinds && sketch_below(random, 4) > 0))
            write_slots[row] = run->rings[i][(turn + row) % run->ring_length] + 1;
    }

    sequence->write_slots = write_slots;
    sequence->read_slot = run->read_slots[i];
    run->read_slots[i] = write_slots[run->n_kept[i] - 1];
}

/* Returns how many rows it kept. */
static uint32_t run_batch(struct run *run)
{
    const struct tenon_program *program = &run->sketch->program;
    struct tenon_sequence sequences[RIG_SEQUENCES];
    const struct tenon_sequence *list[RIG_SEQUENCES];
    struct tenon_batch batch = {TENON_BATCH_SIZE, .tokens = run->tokens, .sequences = list,
                                .inputs = (const float *const *)run->inputs};

    for (uint32_t i = 0; i < run->n_sequences; i++) {
        run->n_kept[i] = run->n_taken[i] = 0;
        if (run->n_done[i] == run->workload->lengths[i] || (run->manner.alone && batch.n_rows))
            continue;

        sequences[i] = take_rows(run, i, run->tokens + batch.n_rows);
        if (run->rings[i])
            choose_slots(run, i, &sequences[i]);
        list[batch.n_sequences++] = &sequences[i];
        batch.n_rows += sequences[i].n_rows;
    }

    for (uint32_t i = 0; i < program->n_inputs; i++)
        fill_input(run, program->inputs[i], run->inputs[i]);

    trial_ok(trial.backend->submit(run->instance, &batch, &trial.err));
    keep_outputs(run, rig_wait(run->instance));

    uint32_t n_kept = 0;

    for (uint32_t i = 0; i < run->n_sequences; i++) {
        run->n_done[i] += run->n_kept[i];
        n_kept += run->n_kept[i];
    }
    return n_kept;
}

static void prepare_pages(struct run *run, uint32_t group, uint32_t n_pages, uint64_t page_bytes)
{
    bool is_recurrent = run->sketch->groups[group].kind == TENON_CACHE_RECURRENT;
    uint32_t *numbers = trial_alloc(n_pages + 1, sizeof(*numbers));
    uint8_t *nans = trial_alloc(page_bytes, 1);

    memset(nans, 0xff, page_bytes);
    for (uint32_t i = 0; i < n_pages; i++) {
        uint32_t other = sketch_below(&run->manner.page_seed, i + 1);

        numbers[i] = numbers[other];
        numbers[other] = i;
        if (page_bytes > 0)
            trial_ok(trial.backend->import_page(run->instance, group, i, nans, &trial.err));
    }

    for (uint32_t i = 0; i < run->n_sequences; i++) {
        if (is_recurrent)
            run->rings[i] = numbers + i * run->ring_length;
        else
            run->tables[i][group] = numbers + i * run->table_length;
    }
}

static struct outcome prepare_outcome(struct run *run)
{
    const struct sketch *s = run->sketch;
    struct outcome outcome = {0};
    size_t row_floats = 1;

    for (uint32_t output = 0; output < s->program.n_outputs; output++)
        row_floats += s->values[s->outputs[output]].width;
    outcome.values = trial_alloc(run->n_rows * row_floats, sizeof(float));

    for (uint32_t i = 0; i < run->n_sequences; i++) {
        for (uint32_t output = 0; output < s->program.n_outputs; output++) {
            const struct tenon_value *value = &s->values[s->outputs[output]];
            size_t n_rows = run->workload->lengths[i] - rig_first_row(run->workload, i, value);

            run->cursors[i][output] = outcome.values + outcome.count;
            outcome.count += n_rows * value->width;
        }
    }
    return outcome;
}

static void load(struct run *run)
{
    const struct tenon_program *program = &run->sketch->program;
    const struct workload *w = run->workload;
    uint32_t context = w->first_position + run->n_rows;
    uint32_t n_pages[SKETCH_GROUPS];
    uint64_t page_bytes[SKETCH_GROUPS];
    struct tenon_limits limits = {TENON_LIMITS_SIZE, run->n_rows, run->n_rows,
                                  run->n_sequences,  context,     .n_pages = n_pages};

    limits.kv_type = w->kv_type;
    run->table_length = context / trial.info->page_tokens + 1;
    n_pages[0] = n_pages[1] = run->n_sequences * run->table_length;
    run->ring_length = run->manner.rewinds ? run->manner.chunk_rows : 1;
    n_pages[2] = run->n_sequences * run->ring_length;
    for (uint32_t i = 0; i < RIG_SEQUENCES; i++)
        limits.n_adapter_slots = w->adapters[i] ? i + 1 : limits.n_adapter_slots;

    trial_ok(rig_measure(run->sketch, &limits, page_bytes));
    run->instance = trial_load(program, &limits);
    for (uint32_t group = 0; group < program->n_cache_groups; group++)
        prepare_pages(run, group, n_pages[group], page_bytes[group]);

    for (uint32_t i = 0; i < limits.n_adapter_slots; i++) {
        const struct tenon_lora *lora = trial_feature(TENON_LORA_ID);

        if (w->adapters[i])
            trial_ok(lora->load_adapter(run->instance, i, w->adapters[i], &trial.err));
    }
}

struct outcome rig_run(const struct sketch *s, const struct workload *w, struct manner manner)
{
    struct run run = {.sketch = s, .workload = w, .manner = manner};

    for (; run.n_sequences < RIG_SEQUENCES && w->lengths[run.n_sequences]; run.n_sequences++)
        run.n_rows += w->lengths[run.n_sequences];
    trial_expect(run.n_rows > 0);

    run.tokens = trial_alloc(run.n_rows, sizeof(*run.tokens));
    for (uint32_t i = 0; i < s->program.n_inputs; i++)
        run.inputs[i] = trial_alloc(run.n_rows, s->values[s->inputs[i]].width * sizeof(float));

    trial_open(manner.variant);
    load(&run);

    struct outcome outcome = prepare_outcome(&run);
    for (uint32_t n_run = 0; n_run < run.n_rows;)
        n_run += run_batch(&run);
    return outcome;
}

void rig_expect_same(struct outcome expected, struct outcome actual)
{
    trial_expect(expected.count > 0);
    trial_expect(actual.count == expected.count);

    for (size_t i = 0; i < expected.count; i++) {
        uint32_t bits[2];

        memcpy(&bits[0], &expected.values[i], sizeof(float));
        memcpy(&bits[1], &actual.values[i], sizeof(float));
        if (bits[0] != bits[1] || __builtin_isnan(actual.values[i]))
            trial_fail("value %zu is %a in one run, and %a in another", i, actual.values[i],
                       expected.values[i]);
    }
}

struct solo *rig_solo(const struct sketch *s, uint32_t position, uint32_t n_rows,
                      uint32_t first_page)
{
    struct solo *solo = trial_alloc(1, sizeof(*solo));
    uint32_t n_pages = (position + n_rows) / trial.info->page_tokens + 1;

    solo->tokens = trial_alloc(n_rows, sizeof(*solo->tokens));
    for (uint32_t i = 0; i < n_rows; i++)
        solo->tokens[i] = rig_token(s, 0, position + i);

    solo->tables[0] = solo->tables[1] = solo->pages = trial_alloc(n_pages, sizeof(*solo->pages));
    for (uint32_t i = 0; i < n_pages; i++)
        solo->pages[i] = first_page + i;

    solo->list[0] = &solo->sequence;
    solo->sequence =
        (struct tenon_sequence){TENON_SEQUENCE_SIZE, n_rows, 1, position, .pages = solo->tables};
    solo->batch = (struct tenon_batch){TENON_BATCH_SIZE, n_rows, 1, .tokens = solo->tokens,
                                       .sequences = solo->list};
    return solo;
}

struct tenon_limits *rig_limits(uint32_t n_positions)
{
    struct tenon_limits *limits = trial_alloc(1, sizeof(*limits));
    uint32_t *n_pages = trial_alloc(SKETCH_GROUPS, sizeof(*n_pages));

    n_pages[0] = n_pages[1] = 2 * (n_positions / trial.info->page_tokens + 1);
    n_pages[2] = RIG_SLOTS;
    *limits = (struct tenon_limits){TENON_LIMITS_SIZE, n_positions,       n_positions, 1,
                                    n_positions,       .n_pages = n_pages};
    return limits;
}

int rig_measure(const struct sketch *s, const struct tenon_limits *limits, uint64_t *page_bytes)
{
    struct tenon_memory memory = {TENON_MEMORY_SIZE, .page_bytes = page_bytes};

    return trial.backend->measure(trial.device, &s->program, limits, &memory, &trial.err);
}

int rig_submit(struct tenon_instance *instance, const struct solo *solo)
{
    return trial.backend->submit(instance, &solo->batch, &trial.err);
}

void rig_move_page(struct tenon_instance *from, struct tenon_instance *to, uint32_t group,
                   uint32_t page, uint32_t spare, size_t n_bytes)
{
    const struct tenon_backend *backend = trial.backend;
    uint8_t *bytes = trial_alloc(2, n_bytes);

    trial_ok(backend->copy_page(from, group, page, spare, &trial.err));
    trial_ok(backend->export_page(from, group, spare, bytes, &trial.err));
    trial_ok(backend->import_page(to, group, spare, bytes, &trial.err));
    trial_ok(backend->export_page(to, group, spare, bytes + n_bytes, &trial.err));
    trial_expect(memcmp(bytes, bytes + n_bytes, n_bytes) == 0);
}

const struct tenon_result *rig_wait(struct tenon_instance *instance)
{
    const struct tenon_result *result = NULL;

    trial_ok(trial.backend->wait(instance, &result, &trial.err));
    trial_expect(result && TENON_HAS(result, struct tenon_result, outputs) && result->outputs);
    return result;
}

struct outcome rig_step(struct tenon_instance *instance, const struct solo *solo, size_t width)
{
    struct outcome outcome = {width, trial_alloc(width, sizeof(float))};

    trial_ok(rig_submit(instance, solo));
    memcpy(outcome.values, rig_wait(instance)->outputs[0], width * sizeof(float));
    return outcome;
}
