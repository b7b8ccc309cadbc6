/* experts.c: ROUTE, and the products of the chosen experts.
 *
 * A visit is one row's use of one expert. Visits are sorted by expert, so that an expert's weights
 * are read once for all of its rows. Three passes follow: the inner activations of each visit, the
 * result of each visit, and each row's sum of its results. Products give a row the same bits in any
 * company, so the sorting changes none.
 */
#include "common/check.h"
#include "instance.h"
#include "planner.h"

#include <math.h>
#include <string.h>

#define WAVE_ROWS 512 /* a longer batch is taken in several waves, which bounds the scratch */
#define BAND_VISITS (4 * PRODUCT_ROW_MULTIPLE)
#define STAGE_FLOATS 8192

/* Work is counted in bytes of weights, times the passes that tiles of rows make over them. */
#define ROWS_PER_PASS 4
#define MIN_TASK_WORK ((size_t)128 << 10)
#define SUM_TASK_FLOATS 32768

int plan_route(struct planner *p, const struct tenon_op *op)
{
    struct step step = planner_step(p, STEP_ROUTE, op->output);

    step.in[0] = planner_floats(p, op->inputs[0]);
    step.route = *(const struct tenon_route *)op->attributes;

    planner_emit(p->plan, step);
    return TENON_OK;
}

static bool outranks(float score, float other)
{
    return score > other || (isnan(other) && !isnan(score));
}

void experts_route(const struct kernels *kernels, const struct step *step, size_t row)
{
    const float *scores = view_row(&step->in[0], row);
    size_t n_chosen = step->route.n_chosen;
    float *numbers = view_row(&step->out, row);
    float *best = numbers + n_chosen;

    for (size_t expert = 0; expert < step->in[0].width; expert++) {
        size_t place = smaller(expert, n_chosen - 1);

        if (expert >= n_chosen && !outranks(scores[expert], best[place]))
            continue;

        for (; place > 0 && outranks(scores[expert], best[place - 1]); place--) {
            numbers[place] = numbers[place - 1];
            best[place] = best[place - 1];
        }
        numbers[place] = (float)expert;
        best[place] = scores[expert];
    }

    float shares[MAX_EXPERTS];
    float max = best[0];
    float total = kernels->exponentiate(best, best, max, n_chosen);

    if (!step->route.over_chosen)
        total = kernels->exponentiate(shares, scores, max, step->in[0].width);
    kernels->scale(best, best, 1 / total, n_chosen);
}

static struct stack stack_of(struct plan *plan, const struct tenon_tensor *tensor, size_t n_experts)
{
    const struct weight *matrix = weights_matrix(&plan->weights, tensor);

    return (struct stack){matrix, matrix->n_rows / n_experts,
                          kernels_coding(plan->kernels, matrix->type)};
}

int plan_experts(struct planner *p, const struct tenon_op *op)
{
    const struct tenon_experts *attributes = op->attributes;
    struct step step = planner_step(p, STEP_EXPERTS, op->output);
    struct experts_step *experts = &step.experts;

    experts->n_experts = attributes->n_experts;
    experts->n_chosen = op->inputs[1]->width / 2;
    experts->gate = stack_of(p->plan, attributes->gate, attributes->n_experts);
    experts->up = stack_of(p->plan, attributes->up, attributes->n_experts);
    experts->down = stack_of(p->plan, attributes->down, attributes->n_experts);
    experts->activation = attributes->activation;

    step.in[0] = planner_coded(p, op->inputs[0], experts->gate.coding);
    step.in[1] = experts->up.coding == experts->gate.coding
                     ? step.in[0]
                     : planner_coded(p, op->inputs[0], experts->up.coding);
    step.in[2] = planner_floats(p, op->inputs[1]);

    planner_emit(p->plan, step);
    return TENON_OK;
}

/* Visits to one expert that are multiplied together. Its tasks each take a slice of the channels.
 */
struct band {
    uint32_t expert;
    uint32_t first_visit;
    uint32_t n_visits;
    size_t first_task;
};

struct wave {
    const struct tenon_instance *instance;
    const struct step *step;
    size_t first_row;
    size_t n_rows;
    size_t n_bands;
    size_t sum_task_rows;

    /* In the shared scratch. */
    struct band *bands; /* and one more, where the tasks end */
    uint32_t *cursors;  /* [n_experts] */
    uint32_t *rows;     /* of each visit */
    uint32_t *visits;   /* [n_rows][n_chosen] */
    uint8_t *inner;     /* each visit's activations, as `down` takes them */
    float *results;     /* [visits][output width] */
};

/* A thread's scratch. */
struct stages {
    float main[STAGE_FLOATS];
    float multiplier[STAGE_FLOATS];
    uint8_t gathered[]; /* a band's rows for `gate`, and then for `up` */
};

static size_t input_bytes(const struct stack *stack)
{
    return coding_bytes(stack->coding, stack->matrix->n_columns);
}

size_t experts_thread_bytes(const struct step *step)
{
    return sizeof(struct stages) +
           BAND_VISITS * (input_bytes(&step->experts.gate) + input_bytes(&step->experts.up));
}

/* With no base, it only counts. */
static void *carve(uint8_t *base, size_t *n_used, size_t n_bytes)
{
    size_t offset = *n_used;

    *n_used += round_up(n_bytes, CACHE_LINE_BYTES);
    return base ? base + offset : NULL;
}

static size_t lay_out(struct wave *wave, uint8_t *base)
{
    const struct experts_step *experts = &wave->step->experts;
    size_t n_visits = wave->n_rows * experts->n_chosen;
    size_t n_used = 0;

    wave->bands = carve(base, &n_used, (n_visits + 1) * sizeof(*wave->bands));
    wave->cursors = carve(base, &n_used, experts->n_experts * sizeof(*wave->cursors));
    wave->rows = carve(base, &n_used, n_visits * sizeof(*wave->rows));
    wave->visits = carve(base, &n_used, n_visits * sizeof(*wave->visits));
    wave->inner = carve(base, &n_used, n_visits * input_bytes(&experts->down));
    wave->results = carve(base, &n_used, n_visits * wave->step->out.width * sizeof(float));
    return n_used;
}

size_t experts_shared_bytes(const struct tenon_instance *instance, const struct step *step)
{
    size_t n_rows = smaller(instance->bounds.max_rows[step->rows], WAVE_ROWS);

    return lay_out(&(struct wave){instance, step, .n_rows = n_rows}, NULL);
}

static void sort_visits(struct wave *wave)
{
    const struct experts_step *experts = &wave->step->experts;
    const struct view *route = &wave->step->in[2];
    size_t end_row = wave->first_row + wave->n_rows;
    uint32_t n_placed = 0;

    memset(wave->cursors, 0, experts->n_experts * sizeof(*wave->cursors));
    for (size_t row = wave->first_row; row < end_row; row++) {
        for (size_t i = 0; i < experts->n_chosen; i++)
            wave->cursors[(uint32_t)view_row(route, row)[i]]++;
    }

    for (uint32_t expert = 0; expert < experts->n_experts; expert++) {
        uint32_t n = wave->cursors[expert];

        for (uint32_t i = 0; i < n; i += BAND_VISITS)
            wave->bands[wave->n_bands++] =
                (struct band){expert, n_placed + i, .n_visits = smaller(BAND_VISITS, n - i)};
        wave->cursors[expert] = n_placed;
        n_placed += n;
    }

    for (size_t row = wave->first_row, n_seen = 0; row < end_row; row++) {
        for (size_t i = 0; i < experts->n_chosen; i++) {
            uint32_t visit = wave->cursors[(uint32_t)view_row(route, row)[i]]++;

            wave->rows[visit] = row;
            wave->visits[n_seen++] = visit;
        }
    }
}

static size_t expert_bytes(const struct stack *stack)
{
    return divide_up(stack->n_channels, PANEL_CHANNELS) * stack->matrix->panel_bytes;
}

/* Long runs of weights stream best, so tasks begin large. They shrink with the work that is left,
 * so that threads finish close together. Returns how many there are. */
static size_t cut_tasks(const struct wave *wave, size_t n_channels, size_t weight_bytes)
{
    size_t n_shares = 2 * (size_t)pool_threads(wave->instance->pool);
    size_t work_left = 0;
    size_t n_tasks = 0;

    for (size_t i = 0; i < wave->n_bands; i++)
        work_left += weight_bytes * divide_up(wave->bands[i].n_visits, ROWS_PER_PASS);

    for (size_t i = 0; i < wave->n_bands; i++) {
        size_t work = weight_bytes * divide_up(wave->bands[i].n_visits, ROWS_PER_PASS);
        size_t task_work = larger((work_left - work / 2) / n_shares, MIN_TASK_WORK);

        wave->bands[i].first_task = n_tasks;
        n_tasks += smaller(divide_up(work, task_work), divide_up(n_channels, UNIT_COLUMNS));
        work_left -= work;
    }

    wave->bands[wave->n_bands].first_task = n_tasks;
    return n_tasks;
}

/* A task's channels, which it takes a stage at a time. They begin at a whole unit. */
struct slice {
    const struct band *band;
    size_t first;
    size_t end;
    size_t stage_channels;
    size_t stage_stride;
};

static struct slice find_slice(const struct wave *wave, size_t task, size_t n_channels)
{
    const struct band *band = wave->bands;

    for (size_t n = wave->n_bands; n > 1; n -= n / 2)
        band += band[n / 2].first_task <= task ? n / 2 : 0;

    size_t index = task - band->first_task;
    size_t n_slices = band[1].first_task - band->first_task;
    size_t n_units = divide_up(n_channels, UNIT_COLUMNS);
    size_t fitting = (STAGE_FLOATS / band->n_visits - PANEL_CHANNELS) / UNIT_COLUMNS * UNIT_COLUMNS;

    return (struct slice){
        .band = band,
        .first = n_units * index / n_slices * UNIT_COLUMNS,
        .end = smaller(n_units * (index + 1) / n_slices * UNIT_COLUMNS, n_channels),
        .stage_channels = fitting,
        .stage_stride = fitting + PANEL_CHANNELS,
    };
}

/* n channels from the slice's first on. An expert may begin in the middle of a panel, so it returns
 * where in the stage they are. */
static float *project(const struct kernels *kernels, const struct stack *stack,
                      const struct slice *slice, size_t n, const uint8_t *rows, float *stage)
{
    const struct weight *matrix = stack->matrix;
    size_t first = slice->band->expert * stack->n_channels + slice->first;
    struct product product = {
        .type = matrix->type,
        .panels = matrix->data + first / PANEL_CHANNELS * matrix->panel_bytes,
        .panel_bytes = matrix->panel_bytes,
        .n_panels = divide_up(first % PANEL_CHANNELS + n, PANEL_CHANNELS),
        .n_columns = matrix->n_columns,
        .rows = rows,
        .row_bytes = input_bytes(stack),
        .n_rows = slice->band->n_visits,
        .out = stage,
        .out_stride = slice->stage_stride,
    };

    kernels->multiply[matrix->type - weight_types](&product);
    return stage + first % PANEL_CHANNELS;
}

/* The band's rows of x, one after another. */
static const uint8_t *gather(const struct wave *wave, const struct band *band, const struct view *x,
                             size_t row_bytes, uint8_t *to)
{
    const uint32_t *rows = wave->rows + band->first_visit;

    if (band->n_visits == 1)
        return (const uint8_t *)view_row(x, rows[0]);

    for (size_t i = 0; i < band->n_visits; i++)
        memcpy(to + i * row_bytes, view_row(x, rows[i]), row_bytes);
    return to;
}

static void find_inner(void *context, size_t task, uint32_t thread)
{
    const struct wave *wave = context;
    const struct kernels *kernels = wave->instance->kernels;
    const struct step *step = wave->step;
    const struct experts_step *experts = &step->experts;
    struct stages *stages = thread_scratch(wave->instance, thread);
    struct slice slice = find_slice(wave, task, experts->gate.n_channels);
    enum coding coding = experts->down.coding;
    size_t gate_bytes = input_bytes(&experts->gate);
    size_t inner_bytes = input_bytes(&experts->down);

    const uint8_t *for_gate = gather(wave, slice.band, &step->in[0], gate_bytes, stages->gathered);
    const uint8_t *for_up = for_gate;

    if (experts->up.coding != experts->gate.coding)
        for_up = gather(wave, slice.band, &step->in[1], input_bytes(&experts->up),
                        stages->gathered + BAND_VISITS * gate_bytes);

    for (; slice.first < slice.end; slice.first += slice.stage_channels) {
        size_t n = smaller(slice.stage_channels, slice.end - slice.first);
        float *y = project(kernels, &experts->gate, &slice, n, for_gate, stages->main);
        float *m = project(kernels, &experts->up, &slice, n, for_up, stages->multiplier);
        uint8_t *out =
            wave->inner + slice.band->first_visit * inner_bytes + coding_bytes(coding, slice.first);

        for (size_t i = 0; i < slice.band->n_visits; i++, out += inner_bytes) {
            kernels->activate(coding == CODING_FLOAT ? (float *)out : y, y, m, n,
                              experts->activation);
            if (coding != CODING_FLOAT)
                kernels->encode[coding](out, y, n);

            y += slice.stage_stride;
            m += slice.stage_stride;
        }
    }
}

static void find_results(void *context, size_t task, uint32_t thread)
{
    const struct wave *wave = context;
    const struct stack *down = &wave->step->experts.down;
    struct stages *stages = thread_scratch(wave->instance, thread);
    struct slice slice = find_slice(wave, task, down->n_channels);
    const uint8_t *inner = wave->inner + slice.band->first_visit * input_bytes(down);
    float *results = wave->results + slice.band->first_visit * down->n_channels;

    for (; slice.first < slice.end; slice.first += slice.stage_channels) {
        size_t n = smaller(slice.stage_channels, slice.end - slice.first);
        const float *y = project(wave->instance->kernels, down, &slice, n, inner, stages->main);

        for (size_t i = 0; i < slice.band->n_visits; i++)
            memcpy(results + i * down->n_channels + slice.first, y + i * slice.stage_stride,
                   n * sizeof(float));
    }
}

static void sum_results(void *context, size_t task, uint32_t thread)
{
    const struct wave *wave = context;
    const struct kernels *kernels = wave->instance->kernels;
    const struct step *step = wave->step;
    size_t n_chosen = step->experts.n_chosen;
    size_t width = step->out.width;
    size_t end = smaller((task + 1) * wave->sum_task_rows, wave->n_rows);

    (void)thread;
    for (size_t row = task * wave->sum_task_rows; row < end; row++) {
        const uint32_t *visits = wave->visits + row * n_chosen;
        const float *weights = view_row(&step->in[2], wave->first_row + row) + n_chosen;
        float *out = view_row(&step->out, wave->first_row + row);

        kernels->scale(out, wave->results + visits[0] * width, weights[0], width);
        for (size_t i = 1; i < n_chosen; i++)
            kernels->add(out, out, weights[i], wave->results + visits[i] * width, width);
    }
}

void experts_run(const struct tenon_instance *instance, const struct step *step)
{
    const struct experts_step *experts = &step->experts;
    size_t n_rows = instance->n_rows[step->rows];
    size_t inner_weight_bytes = expert_bytes(&experts->gate) + expert_bytes(&experts->up);

    for (size_t row = 0; row < n_rows; row += WAVE_ROWS) {
        struct wave wave = {instance, step, row, smaller(WAVE_ROWS, n_rows - row),
                            .sum_task_rows =
                                divide_up(SUM_TASK_FLOATS, experts->n_chosen * step->out.width)};

        lay_out(&wave, shared_scratch(instance));
        sort_visits(&wave);

        pool_run(instance->pool, cut_tasks(&wave, experts->gate.n_channels, inner_weight_bytes),
                 find_inner, &wave);
        pool_run(instance->pool, cut_tasks(&wave, step->out.width, expert_bytes(&experts->down)),
                 find_results, &wave);
        pool_run(instance->pool, divide_up(wave.n_rows, wave.sum_task_rows), sum_results, &wave);
    }
}
