/* rowwise.c: steps in which each row is computed by itself. */
#include "instance.h"

#include <string.h>

/* Less than this is not worth handing to another thread. */
#define TASK_FLOATS 8192

struct rowwise {
    const struct tenon_instance *instance;
    const struct kernels *kernels;
    const struct step *step;
    size_t task_rows;
};

static void write_encoded(const struct kernels *kernels, const struct codings *out, size_t row,
                          size_t first_column, const float *x, size_t n_columns)
{
    for (size_t coding = CODING_FLOAT + 1; coding < N_CODINGS; coding++) {
        const struct buffer *buffer = out->buffers[coding];

        if (buffer)
            kernels->encode[coding](buffer_row(buffer, row) + coding_bytes(coding, first_column), x,
                                    n_columns);
    }
}

void rowwise_write(const struct kernels *kernels, const struct codings *out, size_t row,
                   size_t first_column, const float *x, size_t n_columns)
{
    const struct buffer *floats = out->buffers[CODING_FLOAT];

    if (floats)
        memcpy((float *)buffer_row(floats, row) + first_column, x, n_columns * sizeof(float));
    write_encoded(kernels, out, row, first_column, x, n_columns);
}

static void embed_row(const struct rowwise *job, size_t row, float *scratch)
{
    const struct step *step = job->step;
    const struct weight *table = step->embed.table;
    size_t source = batch_row(job->instance, step->rows, row);
    size_t index = step->embed.index == TENON_EMBED_BY_TOKEN ? job->instance->batch->tokens[source]
                                                             : job->instance->rows[source].position;

    type_decode_channel(table->type, table->data + index / PANEL_CHANNELS * table->panel_bytes,
                        index % PANEL_CHANNELS, table->n_columns, scratch);
    job->kernels->scale(view_row(&step->out, row), scratch, step->embed.scale, table->n_columns);
}

static void norm_row(const struct rowwise *job, size_t row, float *scratch)
{
    const struct step *step = job->step;
    const float *x = view_row(&step->in[0], row);
    float *out = step->codings->buffers[CODING_FLOAT] ? view_row(&step->out, row) : scratch;
    struct norm norm = step->norm.settings;

    norm.weight = weight_floats(step->norm.weight);
    norm.bias = weight_floats(step->norm.bias);

    for (size_t i = 0; i < step->out.width; i += norm.width)
        job->kernels->normalize(out + i, x + i, &norm);
    write_encoded(job->kernels, step->codings, row, 0, out, step->out.width);
}

static void encode_row(const struct rowwise *job, size_t row, float *scratch)
{
    const struct view *x = &job->step->in[0];

    (void)scratch;
    write_encoded(job->kernels, job->step->codings, row, 0, view_row(x, row), x->width);
}

static void angles_row(const struct rowwise *job, size_t row, float *scratch)
{
    (void)scratch;
    rope_angles(job->step->rope.angles, job->instance->rows[row].position,
                view_row(&job->step->out, row));
}

static void rope_row(const struct rowwise *job, size_t row, float *scratch)
{
    const struct step *step = job->step;

    (void)scratch;
    for (size_t i = 0; i < step->out.width; i += step->rope.head_width)
        rope_head(job->kernels, &step->rope, batch_row(job->instance, step->rows, row),
                  view_row(&step->in[0], row) + i, view_row(&step->out, row) + i);
}

static void act_row(const struct rowwise *job, size_t row, float *scratch)
{
    const struct step *step = job->step;
    const float *x = view_row(&step->in[0], row);
    const float *m = step->in[1].buffer ? view_row(&step->in[1], row) : NULL;
    float *out = step->codings->buffers[CODING_FLOAT] ? view_row(&step->out, row) : scratch;
    bool scales = m && step->in[1].width == 1;

    job->kernels->activate(out, x, scales ? NULL : m, step->out.width, step->activation);
    if (scales)
        job->kernels->scale(out, out, *m, step->out.width);
    write_encoded(job->kernels, step->codings, row, 0, out, step->out.width);
}

static void add_row(const struct rowwise *job, size_t row, float *scratch)
{
    const struct step *step = job->step;

    (void)scratch;
    job->kernels->add(view_row(&step->out, row), view_row(&step->in[0], row), step->add_scale,
                      view_row(&step->in[1], row), step->out.width);
}

static void copy_row(const struct rowwise *job, size_t row, float *scratch)
{
    const struct step *step = job->step;
    bool picks = step->in[0].buffer->rows != step->rows;

    (void)scratch;
    memcpy(view_row(&step->out, row),
           view_row(&step->in[0], picks ? job->instance->wanted[row] : row),
           step->out.width * sizeof(float));
}

static void route_row(const struct rowwise *job, size_t row, float *scratch)
{
    (void)scratch;
    experts_route(job->kernels, job->step, row);
}

static const struct {
    void (*run)(const struct rowwise *job, size_t row, float *scratch);
    bool needs_scratch; /* for one row of the output */
} row_steps[] = {
    [STEP_EMBED] = {embed_row, true},    [STEP_NORM] = {norm_row, true},
    [STEP_ENCODE] = {encode_row, false}, [STEP_ANGLES] = {angles_row, false},
    [STEP_ROPE] = {rope_row, false},     [STEP_ACT] = {act_row, true},
    [STEP_ADD] = {add_row, false},       [STEP_COPY] = {copy_row, false},
    [STEP_ROUTE] = {route_row, false},
};

size_t rowwise_thread_bytes(const struct step *step)
{
    return row_steps[step->kind].needs_scratch ? step->out.width * sizeof(float) : 0;
}

static void run_rows(void *context, size_t task, uint32_t thread)
{
    const struct rowwise *job = context;
    size_t end = smaller((task + 1) * job->task_rows, job->instance->n_rows[job->step->rows]);

    for (size_t row = task * job->task_rows; row < end; row++)
        row_steps[job->step->kind].run(job, row, thread_scratch(job->instance, thread));
}

void rowwise_run(const struct tenon_instance *instance, const struct step *step)
{
    size_t width = larger(step->in[0].width, step->out.width);
    struct rowwise job = {instance, instance->kernels, step, divide_up(TASK_FLOATS, width)};

    pool_run(instance->pool, divide_up(instance->n_rows[step->rows], job.task_rows), run_rows,
             &job);
}
