/* recurrent.c: CONV1D and DELTA_RULE, which carry a state along each sequence.
 *
 * Columns do not meet in either op, so a task takes some columns through all the rows of one
 * sequence. It has read its part of the read slot before it writes that part of any slot, which is
 * why a sequence may write the slot that it reads. One row and many run the same code.
 */
#include "common/check.h"
#include "instance.h"
#include "planner.h"

#include <string.h>

#define MAX_SLICE_COLUMNS 1024 /* of a convolution's task */
#define GATE_ROWS 16           /* whose gates are computed together */
#define TASK_STRIP_ROWS 8      /* less than this is not worth handing to another thread */
#define PREFETCH_ROWS 2

/* Each sequence is cut into the same pieces: slices of columns, or strips of heads. */
struct recurrence {
    const struct tenon_instance *instance;
    const struct step *step;
    size_t n_pieces;
    size_t task_pieces;
    size_t slice_columns;
};

static struct room claim_room(struct plan *plan, uint32_t group, size_t n_floats)
{
    struct room room = {group, plan->groups[group].page_bytes};

    plan->groups[group].page_bytes += n_floats * sizeof(float);
    return room;
}

/* Its room is [taps - 1][width], from the oldest row on. Its weight is kept as panels, which puts
 * each tap of 16 columns side by side. */
int plan_conv1d(struct planner *p, const struct tenon_op *op)
{
    const struct tenon_conv1d *conv = op->attributes;
    struct step step = planner_step(p, STEP_CONV1D, op->output);

    step.in[0] = planner_floats(p, op->inputs[0]);
    step.conv = (struct conv_step){
        .room =
            claim_room(p->plan, conv->cache_group, (conv->weight->n_columns - 1) * step.out.width),
        .weight = weights_matrix(&p->plan->weights, conv->weight),
        .activation = conv->activation,
    };

    planner_emit(p->plan, step);
    return TENON_OK;
}

static size_t strip_floats(const struct tenon_delta_rule *op)
{
    return (size_t)op->key_width * STRIP_COLUMNS;
}

static size_t count_strips(const struct tenon_delta_rule *op)
{
    return op->n_value_heads * divide_up(op->value_width, STRIP_COLUMNS);
}

/* Its room is the strips of each value head in turn. A head's last strip is padded with zeros. */
int plan_delta_rule(struct planner *p, const struct tenon_op *op)
{
    const struct tenon_delta_rule *rule = op->attributes;
    struct step step = planner_step(p, STEP_DELTA_RULE, op->output);

    for (uint32_t i = 0; i < op->n_inputs; i++)
        step.in[i] = planner_floats(p, op->inputs[i]);
    step.delta = (struct delta_step){
        .room = claim_room(p->plan, rule->cache_group, count_strips(rule) * strip_floats(rule)),
        .op = *rule,
        .rates = weights_vector(&p->plan->weights, rule->rates),
        .biases = weights_vector(&p->plan->weights, rule->biases),
    };

    planner_emit(p->plan, step);
    return TENON_OK;
}

/* Some of an op's room in a slot, as a sequence numbers them. NULL for none. */
static float *find_state(const struct tenon_instance *instance, const struct room *room,
                         uint32_t slot, size_t n_skipped)
{
    if (slot == 0)
        return NULL;
    return (float *)(pages_slot(instance, room->group, slot - 1) + room->offset) + n_skipped;
}

static uint32_t write_slot(const struct tenon_sequence *sequence, size_t row)
{
    return sequence->write_slots ? sequence->write_slots[row] : 0;
}

static void convolve_slice(void *context, size_t task, uint32_t thread)
{
    const struct recurrence *job = context;
    const struct tenon_instance *instance = job->instance;
    const struct step *step = job->step;
    const struct conv_step *conv = &step->conv;
    const struct tenon_sequence *sequence = instance->batch->sequences[task / job->n_pieces];
    size_t first_row = instance->first_rows[task / job->n_pieces];
    size_t width = step->out.width;
    size_t first = task % job->n_pieces * job->slice_columns;
    size_t n = smaller(job->slice_columns, width - first);
    size_t n_kept = conv->weight->n_columns - 1;
    const float *panels = weight_floats(conv->weight) + first * (n_kept + 1);
    const float *before = find_state(instance, &conv->room, sequence->read_slot, first);
    const float *window[MAX_TAPS];

    for (size_t t = 0; t < n_kept; t++) {
        float *copy = (float *)thread_scratch(instance, thread) + t * n;

        window[t] = before ? memcpy(copy, before + t * width, n * sizeof(float))
                           : memset(copy, 0, n * sizeof(float));
    }

    for (size_t row = 0; row < sequence->n_rows; row++) {
        float *out = view_row(&step->out, first_row + row) + first;
        float *after = find_state(instance, &conv->room, write_slot(sequence, row), first);

        window[n_kept] = view_row(&step->in[0], first_row + row) + first;
        instance->kernels->convolve(out, window, panels, n_kept + 1, n);
        instance->kernels->activate(out, out, NULL, n, conv->activation);

        for (size_t t = 0; t < n_kept; t++) {
            window[t] = window[t + 1];
            if (after)
                memcpy(after + t * width, window[t], n * sizeof(float));
        }
    }
}

size_t conv1d_thread_bytes(const struct step *step)
{
    return (step->conv.weight->n_columns - 1) * MAX_SLICE_COLUMNS * sizeof(float);
}

void conv1d_run(const struct tenon_instance *instance, const struct step *step)
{
    size_t width = step->out.width;
    size_t n_slices = round_up(divide_up(width, MAX_SLICE_COLUMNS), pool_threads(instance->pool));
    struct recurrence job = {instance, step,
                             .slice_columns = round_up(divide_up(width, n_slices), PANEL_CHANNELS)};

    job.n_pieces = divide_up(width, job.slice_columns);
    pool_run(instance->pool, instance->batch->n_sequences * job.n_pieces, convolve_slice, &job);
}

/* One strip's columns of a DELTA_RULE step's operands. */
struct strip_views {
    size_t head;
    struct view queries;
    struct view keys;
    struct view values;
    struct view out;
};

static struct view narrowed(const struct view *view, size_t first_column, size_t width)
{
    return (struct view){view->buffer, view->first_column + first_column, width};
}

static struct strip_views find_strip(const struct step *step, size_t strip)
{
    const struct tenon_delta_rule *op = &step->delta.op;
    size_t head_strips = divide_up(op->value_width, STRIP_COLUMNS);
    size_t head = strip / head_strips;
    size_t key_head = op->head_order == TENON_HEADS_TILED
                          ? head % op->n_key_heads
                          : head / (op->n_value_heads / op->n_key_heads);
    size_t column = strip % head_strips * STRIP_COLUMNS;
    size_t width = smaller(STRIP_COLUMNS, op->value_width - column);

    return (struct strip_views){
        .head = head,
        .queries = narrowed(&step->in[0], key_head * op->key_width, op->key_width),
        .keys = narrowed(&step->in[1], key_head * op->key_width, op->key_width),
        .values = narrowed(&step->in[2], head * op->value_width + column, width),
        .out = narrowed(&step->out, head * op->value_width + column, width),
    };
}

struct gates {
    float decays[GATE_ROWS];
    float strengths[GATE_ROWS];
};

static void open_gates(const struct recurrence *job, size_t head, size_t first_row, size_t n_rows,
                       struct gates *gates)
{
    const struct kernels *kernels = job->instance->kernels;
    const struct step *step = job->step;

    for (size_t i = 0; i < n_rows; i++) {
        gates->decays[i] = view_row(&step->in[3], first_row + i)[head];
        gates->strengths[i] = view_row(&step->in[4], first_row + i)[head];
    }

    kernels->decay(gates->decays, gates->decays, weight_floats(step->delta.rates)[head],
                   weight_floats(step->delta.biases)[head], n_rows);
    kernels->activate(gates->strengths, gates->strengths, NULL, n_rows, TENON_ACT_SIGMOID);
}

/* A head's rows lie too far apart for the processor to foresee them. */
static void prefetch_row(const struct view *view, size_t row)
{
    for (size_t i = 0; i < view->width; i += CACHE_LINE_BYTES / sizeof(float))
        prefetch(view_row(view, row) + i);
}

/* The strip goes from row to row through their write slots, or else through `spare`, which stays
 * in the nearest cache. */
static void revise_strip(const struct recurrence *job, size_t index, size_t strip, bool has_next,
                         float *spare)
{
    const struct tenon_instance *instance = job->instance;
    const struct delta_step *delta = &job->step->delta;
    const struct tenon_sequence *sequence = instance->batch->sequences[index];
    struct strip_views views = find_strip(job->step, strip);
    size_t n_floats = strip_floats(&delta->op);
    size_t n_skipped = strip * n_floats;
    size_t first_row = instance->first_rows[index];
    size_t last_row = first_row + sequence->n_rows - 1;
    float recalled[STRIP_COLUMNS];
    struct gates gates;
    struct revision r = {
        .from = find_state(instance, &delta->room, sequence->read_slot, n_skipped),
        .key_width = delta->op.key_width,
        .n_columns = views.out.width,
        .next_key = view_row(&views.keys, first_row),
        .scale = delta->op.scale,
        .recalled = recalled,
    };

    /* With few rows the wait is for the read slot, so its next strip is fetched meanwhile. */
    const float *next = r.from && has_next ? r.from + n_floats : spare;

    if (!r.from)
        r.from = memset(spare, 0, n_floats * sizeof(float));
    instance->kernels->recall(recalled, r.from, r.next_key, r.key_width, next);
    r.ahead = next + n_floats / 2;

    for (size_t i = 0, row = first_row; row <= last_row; i++, row++) {
        float *kept = find_state(instance, &delta->room, write_slot(sequence, i), n_skipped);

        if (i % GATE_ROWS == 0)
            open_gates(job, views.head, row, smaller(GATE_ROWS, sequence->n_rows - i), &gates);
        if (row + PREFETCH_ROWS <= last_row) {
            prefetch_row(&views.queries, row + PREFETCH_ROWS);
            prefetch_row(&views.keys, row + PREFETCH_ROWS);
            prefetch_row(&views.values, row + PREFETCH_ROWS);
            prefetch_row(&views.out, row + PREFETCH_ROWS);
        }

        r.to = kept ? kept : spare;
        r.query = view_row(&views.queries, row);
        r.key = r.next_key;
        r.next_key = view_row(&views.keys, smaller(row + 1, last_row));
        r.value = view_row(&views.values, row);
        r.decay = gates.decays[i % GATE_ROWS];
        r.strength = gates.strengths[i % GATE_ROWS];
        r.out = view_row(&views.out, row);

        instance->kernels->revise(&r);
        r.from = r.to;
    }
}

static void revise_strips(void *context, size_t task, uint32_t thread)
{
    const struct recurrence *job = context;
    size_t n_in_all = job->instance->batch->n_sequences * job->n_pieces;
    size_t end = smaller((task + 1) * job->task_pieces, n_in_all);

    for (size_t i = task * job->task_pieces; i < end; i++)
        revise_strip(job, i / job->n_pieces, i % job->n_pieces,
                     i + 1 < end && (i + 1) % job->n_pieces != 0,
                     thread_scratch(job->instance, thread));
}

size_t delta_rule_thread_bytes(const struct step *step)
{
    return strip_floats(&step->delta.op) * sizeof(float);
}

void delta_rule_run(const struct tenon_instance *instance, const struct step *step)
{
    size_t n_sequences = instance->batch->n_sequences;
    struct recurrence job = {instance, step, count_strips(&step->delta.op),
                             .task_pieces =
                                 divide_up(TASK_STRIP_ROWS * n_sequences, instance->batch->n_rows)};

    pool_run(instance->pool, divide_up(n_sequences * job.n_pieces, job.task_pieces), revise_strips,
             &job);
}
