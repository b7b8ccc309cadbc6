/* steps.c: launches a plan. A small batch takes less time to run than its launches take to make, so
 * those are recorded at load, as a graph for each bucket of sizes. */
#include "instance.h"

/* One row has its own, or most of the blocks for its experts would be launched for nothing. */
static const size_t bucket_rows[N_BUCKETS] = {1, FEW_ROWS, SOME_ROWS, (size_t)4 * SOME_ROWS};

static bool takes_adapters(const struct linear_args *args)
{
    for (uint32_t i = 0; i < args->n_parts; i++) {
        if (args->parts[i].site != 0)
            return true;
    }
    return false;
}

/* The most that a batch may have, for launches to serve it. */
struct extent {
    uint32_t max_rows[2];
    uint32_t max_sequences;
    bool has_adapters;
};

static void launch_step(const struct tenon_instance *instance, const struct step *step,
                        const struct extent *extent)
{
    struct gpu_stream *stream = instance->stream;
    uint32_t n = extent->max_rows[step->row.rows.kind];

    /* Attention stores keys even if no row asks. */
    if (n == 0 && step->kind != STEP_ATTEND)
        return;

    switch (step->kind) {
    case STEP_ROWS:
        launch_rows(stream, &step->row, n);
        break;
    case STEP_LINEAR:
        if (extent->has_adapters && takes_adapters(&step->linear))
            launch_deltas(stream, &step->linear, instance->plan.adapters, n);
        launch_linear(stream, &step->linear, n);
        break;
    case STEP_ATTEND:
        launch_attend(stream, &step->attend, extent->max_rows, instance->device->card.n_processors);
        break;
    case STEP_EXPERTS:
        launch_experts(stream, &step->experts, n);
        break;
    case STEP_CONV:
        launch_conv(stream, &step->conv, n);
        break;
    case STEP_DELTA_RULE:
        launch_delta_rule(stream, &step->delta_rule, extent->max_sequences);
        break;
    }
}

static int launch_all(const struct tenon_instance *instance, const struct extent *extent)
{
    for (size_t i = 0; i < instance->plan.n_steps; i++)
        launch_step(instance, &instance->plan.steps[i], extent);
    return gpu_launch_status();
}

static int record(struct tenon_instance *instance, size_t bucket, bool has_adapters)
{
    const size_t *limits = instance->bounds.max_rows;
    size_t n = bucket_rows[bucket];
    struct extent extent = {{smaller(n, limits[0]), smaller(n, limits[1])},
                            smaller(n, instance->bounds.max_sequences),
                            has_adapters};
    int status = gpu_graph_begin(instance->stream);

    if (status != 0)
        return status;

    status = launch_all(instance, &extent);

    int ending = gpu_graph_end(instance->stream, &instance->graphs[bucket][has_adapters]);
    return status != 0 ? status : ending;
}

/* N_BUCKETS if it is too large for any. */
static size_t bucket_of(size_t n_rows)
{
    size_t bucket = 0;

    while (bucket < N_BUCKETS && n_rows > bucket_rows[bucket])
        bucket++;
    return bucket;
}

/* Up to a few rows have the same kernels, however many of them are wanted. */
static size_t bucket_of_wanted(const size_t n_rows[2])
{
    return bucket_of(larger(n_rows[TENON_ROWS_WANTED], smaller(n_rows[TENON_ROWS_ALL], FEW_ROWS)));
}

int steps_record(struct tenon_instance *instance, struct tenon_error *err)
{
    size_t last = bucket_of_wanted(instance->bounds.max_rows);
    int status = 0;

    for (size_t i = 0; status == 0 && instance->plan.n_steps > 0 && i <= last && i < N_BUCKETS;
         i++) {
        status = record(instance, i, false);
        if (status == 0 && instance->bounds.n_slots > 0)
            status = record(instance, i, true);
    }
    return device_status(status, "recording launches", err);
}

/* A prompt wants few of its rows, and gets launches that fit both counts. */
int steps_run(const struct tenon_instance *instance, const size_t n_rows[2], size_t n_sequences,
              bool has_adapters)
{
    size_t bucket = bucket_of(n_rows[TENON_ROWS_ALL]);

    if (bucket < N_BUCKETS && bucket == bucket_of_wanted(n_rows) &&
        instance->graphs[bucket][has_adapters])
        return gpu_graph_launch(instance->graphs[bucket][has_adapters], instance->stream);
    return launch_all(instance,
                      &(struct extent){{n_rows[0], n_rows[1]}, n_sequences, has_adapters});
}
