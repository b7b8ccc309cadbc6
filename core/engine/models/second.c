#include "engine/models/second.h"

#include "engine/models/runner.h"
#include "engine/models/sources.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

static int check_spec(const struct tenon_model_spec *spec, struct tenon_error *err)
{
    if (!spec || spec->size < TENON_MODEL_SPEC_SIZE || (spec->n_skipped > 0 && !spec->skipped))
        return fail(err, TENON_EINVAL, "struct tenon_model_spec is incomplete");
    if (!tenon_understood(spec, TENON_MODEL_SPEC_SIZE))
        return fail(err, TENON_EUNSUPPORTED,
                    "struct tenon_model_spec sets a field that the host lacks");
    if (spec->program && (spec->source || spec->n_skipped > 0))
        return fail(err, TENON_EINVAL, "a program cannot have a source or skipped layers");
    return TENON_OK;
}

/* Only what the host itself reads of it. The backend checks the rest. */
static int take_program(struct tenon_model *model, const struct tenon_program *program,
                        struct tenon_error *err)
{
    if (program->size < TENON_PROGRAM_SIZE || program->n_outputs == 0 || !program->outputs ||
        !program->values || program->outputs[0] >= program->n_values ||
        !program->values[program->outputs[0]])
        return fail(err, TENON_EINVAL, "the program has no output");

    if (program->n_cache_groups > 1 ||
        (program->n_cache_groups == 1 && (!program->cache_groups || !program->cache_groups[0] ||
                                          program->cache_groups[0]->kind == TENON_CACHE_RECURRENT)))
        return fail(err, TENON_EUNSUPPORTED,
                    "a second model may have one cache group, which is not recurrent");

    model->program = program;
    return TENON_OK;
}

static int build_program(struct tenon_model *model, const struct tenon_model_spec *spec,
                         struct tenon_error *err)
{
    const struct models_target *target = &model->set->target;
    int status;

    if (spec->source && (status = sources_open_model(model->set, spec->source, &model->checkpoint,
                                                     err)) != TENON_OK)
        return status;

    struct model *checkpoint = spec->source ? model->checkpoint : target->model;
    const struct model_info *info = model_info(checkpoint);
    struct program_options options = {
        .quantize_to = models_choose_type(target->backend, info->is_gguf, target->quantize),
        .skipped = {spec->skipped, spec->n_skipped},
    };

    if ((status = model_program(checkpoint, &options, &model->own_program, err)) != TENON_OK)
        return status;

    model->n_vocab = info->n_vocab;
    model->limits.max_context = MIN(model->limits.max_context, info->max_context);
    return take_program(model, program_abi(model->own_program), err);
}

static void choose_limits(struct tenon_model *model, const struct tenon_model_spec *spec)
{
    const struct models_target *target = &model->set->target;
    uint32_t max_rows = spec->max_rows ? spec->max_rows : target->limits->max_rows;
    uint32_t max_sequences = MIN(target->limits->max_sequences, max_rows);
    uint32_t max_wanted = spec->max_wanted_rows ? spec->max_wanted_rows : max_sequences;

    model->n_pages = howmany((uint64_t)spec->kv_tokens, target->backend->info->page_tokens);
    model->limits = (struct tenon_limits){
        .size = TENON_LIMITS_SIZE,
        .max_rows = max_rows,
        .max_wanted_rows = MIN(max_wanted, max_rows),
        .max_sequences = max_sequences,
        .max_context = target->limits->max_context,
        .kv_type = target->limits->kv_type,
        .n_pages = &model->n_pages,
    };
}

static int measure(struct tenon_model *model, struct tenon_error *err)
{
    const struct backend *backend = model->set->target.backend;
    const struct tenon_limits *limits = &model->limits;
    struct tenon_memory memory = {.size = TENON_MEMORY_SIZE, .page_bytes = &model->page_bytes};

    if (backend_measure(backend, model->program, limits, &memory, err) != TENON_OK)
        return error_wrap(err, "the %s backend cannot run %s", backend->library->name, model->name);

    model->fixed_bytes = memory.weight_bytes + memory.scratch_bytes;
    model->info = (struct tenon_model_info){
        .size = TENON_MODEL_INFO_SIZE,
        .max_rows = limits->max_rows,
        .max_wanted_rows = limits->max_wanted_rows,
        .max_parts = limits->max_sequences,
        .max_context = limits->max_context,
    };
    return TENON_OK;
}

int second_open(struct models *set, const struct tenon_model_spec *spec, struct tenon_model **out,
                struct tenon_error *err)
{
    int status = check_spec(spec, err);

    if (status != TENON_OK)
        return status;

    struct tenon_model *model = malloc(sizeof *model);
    if (!model)
        return fail_memory(err);

    *model = (struct tenon_model){.set = set, .next = set->first};
    set->first = model;
    choose_limits(model, spec);

    if (!(model->name = strdup(spec->source ? spec->source : "a plugin's model")))
        status = fail_memory(err);
    else if (spec->program)
        status = take_program(model, spec->program, err);
    else
        status = build_program(model, spec, err);

    if (status != TENON_OK || (status = measure(model, err)) != TENON_OK) {
        second_free(model);
        return status;
    }
    *out = model;
    return TENON_OK;
}

int second_load(struct tenon_model *model, struct tenon_error *err)
{
    const struct models_target *target = &model->set->target;
    uint32_t page_tokens = target->backend->info->page_tokens;
    uint32_t *max_context = &model->limits.max_context;

    if (model->n_pages == 0)
        model->n_pages = target->limits->n_pages[0];
    *max_context = MIN(*max_context, target->limits->max_context);
    *max_context = (uint32_t)MIN(*max_context, (uint64_t)model->n_pages * page_tokens);
    model->info.max_context = *max_context;

    int status = tracks_init(&model->pool, model->n_pages, page_tokens, *max_context, err);
    if (status != TENON_OK)
        return status;
    if (!(model->runner = runner_new(model)))
        return fail_memory(err);

    if (backend_load(target->backend, model->program, &model->limits, &model->instance, err) !=
        TENON_OK)
        return error_wrap(err, "the %s backend cannot load %s", target->backend->library->name,
                          model->name);
    return TENON_OK;
}

void second_free(struct tenon_model *model)
{
    if (!model)
        return;

    struct tenon_model **link = &model->set->first;
    while (*link != model)
        link = &(*link)->next;
    *link = model->next;

    backend_unload(model->set->target.backend, model->instance);
    runner_free(model->runner);
    tracks_clear(&model->pool);
    program_free(model->own_program);
    model_free(model->checkpoint);
    free(model->name);
    free(model);
}
