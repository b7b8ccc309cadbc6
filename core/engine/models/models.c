#include "engine/models/runner.h"
#include "engine/models/second.h"
#include "engine/models/sources.h"

#include <stdlib.h>

static struct models *current;

enum tenon_type models_choose_type(const struct backend *backend, bool is_gguf,
                                   enum quantize quantize)
{
    /* On a CPU, Q8_0 runs several times as fast as 16-bit weights, at a loss that is hard to
     * measure. A GGUF file's types were chosen by someone, and stay. */
    if (quantize == QUANTIZE_AUTO && backend->table->device_kind == TENON_DEVICE_CPU && !is_gguf)
        quantize = QUANTIZE_Q8_0;

    if (quantize == QUANTIZE_Q8_0)
        return TENON_TYPE_Q8_0;
    return quantize == QUANTIZE_Q4_0 ? TENON_TYPE_Q4_0 : TENON_TYPE_F32;
}

int models_new(const struct models_target *target, struct models **out, struct tenon_error *err)
{
    ASSERT(!current);
    if (!(current = calloc(1, sizeof *current)))
        return fail_memory(err);

    current->target = *target;
    *out = current;
    return TENON_OK;
}

struct models_plan models_plan(struct models *models)
{
    struct models_plan plan = {0};

    models->is_planned = true;
    for (const struct tenon_model *model = models->first; model; model = model->next) {
        plan.fixed_bytes += model->fixed_bytes + model->sizes.n_pages * model->page_bytes;
        if (model->sizes.n_pages == 0)
            plan.page_bytes += model->page_bytes;
    }
    return plan;
}

int models_load(struct models *models, struct tenon_error *err)
{
    int status = TENON_OK;

    ASSERT(models->is_planned);
    for (struct tenon_model *model = models->first; model && status == TENON_OK;
         model = model->next)
        status = second_load(model, err);
    return status;
}

void models_free(struct models *models)
{
    if (!models)
        return;

    for (struct tenon_model *model = models->first, *next; model; model = next) {
        next = model->next;
        second_free(model);
    }
    sources_close_tensors(models);
    program_free(models->lent_program);
    free(models);
    current = NULL;
}

static int check_opening(struct tenon_error *err)
{
    if (!current)
        return fail(err, TENON_EUNAVAILABLE, "no model is being served here");
    if (current->is_planned)
        return fail(err, TENON_EINVAL, "the memory is already planned: do this in open()");
    return TENON_OK;
}

static int check_loaded(const struct tenon_model *model, struct tenon_error *err)
{
    if (!model || !model->instance)
        return fail(err, TENON_EINVAL, "the model is not loaded: that follows the plugin's open()");
    return TENON_OK;
}

static int32_t get_target(const struct tenon_host *host, const struct tenon_target **target,
                          struct tenon_error *err)
{
    int status = check_opening(err);

    (void)host;
    if (status == TENON_OK)
        status = sources_lend_target(current, err);
    if (status == TENON_OK)
        *target = &current->lent;
    return status;
}

static int32_t get_tensor(const struct tenon_host *host, const char *source, const char *name,
                          const struct tenon_tensor **tensor, struct tenon_error *err)
{
    int status = check_opening(err);

    (void)host;
    return status == TENON_OK ? sources_find_tensor(current, source, name, tensor, err) : status;
}

static int32_t open_model(const struct tenon_host *host, const struct tenon_model_spec *spec,
                          struct tenon_model **model, struct tenon_error *err)
{
    int status = check_opening(err);

    (void)host;
    return status == TENON_OK ? second_open(current, spec, model, err) : status;
}

static const struct tenon_model_info *describe(struct tenon_model *model)
{
    return &model->info;
}

static int32_t new_track(struct tenon_model *model, struct tenon_track **track,
                         struct tenon_error *err)
{
    int status = check_loaded(model, err);

    if (status == TENON_OK && !(*track = track_new(&model->pool)))
        return fail_memory(err);
    return status;
}

static int32_t reserve(struct tenon_track *track, uint32_t n_positions, uint32_t *n_held,
                       struct tenon_error *err)
{
    *n_held = track->n_held;
    return track_reserve(track, n_positions, clock_now_ns(), err);
}

static int32_t run_model(struct tenon_model *model, struct tenon_run *run, struct tenon_error *err)
{
    int status = check_loaded(model, err);

    return status == TENON_OK ? runner_run(model, run, err) : status;
}

void models_offer(void)
{
    static const struct tenon_models table = {
        .size = TENON_MODELS_SIZE,
        .target = get_target,
        .tensor = get_tensor,
        .open = open_model,
        .close = second_free,
        .describe = describe,
        .new_track = new_track,
        .free_track = track_free,
        .reserve = reserve,
        .run = run_model,
        .rewind = track_rewind,
    };

    host_offer(TENON_MODELS_ID, &table);
}
