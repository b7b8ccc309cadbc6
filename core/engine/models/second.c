#include "engine/models/second.h"

#include "base/array.h"
#include "engine/models/runner.h"
#include "engine/models/sources.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

static const struct head_kind *const HEAD_KINDS[] = {
    [TENON_HEAD_MTP] = &HEAD_MTP,
    [TENON_HEAD_DFLASH] = &HEAD_DFLASH,
};

/* The fields that an older plugin lacks come out as 0. */
static int read_spec(const struct tenon_model_spec *given, struct tenon_model_spec *spec,
                     struct tenon_error *err)
{
    if (!given || !TENON_HAS(given, struct tenon_model_spec, kv_tokens) ||
        (given->n_skipped > 0 && !given->skipped))
        return fail(err, TENON_EINVAL, "struct tenon_model_spec is incomplete");
    if (!TENON_UNDERSTOOD(given, struct tenon_model_spec, max_tracks))
        return fail(err, TENON_EUNSUPPORTED,
                    "struct tenon_model_spec sets a field that the host lacks");

    *spec = (struct tenon_model_spec){0};
    memcpy(spec, given, MIN(given->size, TENON_MODEL_SPEC_SIZE));

    if (spec->program && (spec->source || spec->n_skipped > 0 || spec->head != TENON_HEAD_NONE))
        return fail(err, TENON_EINVAL, "a program cannot have a source, a head or skipped layers");
    if (spec->head >= COUNT(HEAD_KINDS))
        return fail(err, TENON_EUNSUPPORTED, "head %u is not one that the host knows", spec->head);
    if (spec->head != TENON_HEAD_NONE && head_stands_alone(HEAD_KINDS[spec->head]) && !spec->source)
        return fail(err, TENON_EINVAL, "that draft head needs a source");
    if (spec->head != TENON_HEAD_NONE && spec->n_skipped > 0)
        return fail(err, TENON_EINVAL, "a draft head cannot have skipped layers");
    if (spec->n_kept_runs > TRACK_MAX_SLOTS)
        return fail(err, TENON_ELIMIT, "a track keeps at most %d runs, not %u", TRACK_MAX_SLOTS,
                    spec->n_kept_runs);
    return TENON_OK;
}

/* Only what the host itself reads of it. The backend checks the rest. */
static int take_program(struct tenon_model *model, const struct tenon_program *program,
                        struct tenon_error *err)
{
    if (!TENON_HAS(program, struct tenon_program, outputs) || program->n_outputs == 0 ||
        !program->outputs || !program->values || program->outputs[0] >= program->n_values ||
        !program->values[program->outputs[0]])
        return fail(err, TENON_EINVAL, "the program has no output");

    if (program->n_cache_groups > SECOND_MAX_GROUPS)
        return fail(err, TENON_ELIMIT, "a second model may have at most %d cache groups",
                    SECOND_MAX_GROUPS);

    for (uint32_t group = 0; group < program->n_cache_groups; group++) {
        if (!program->cache_groups || !program->cache_groups[group])
            return fail(err, TENON_EINVAL, "the program lacks cache group %u", group);
    }

    model->program = program;
    return TENON_OK;
}

static int build_program(struct tenon_model *model, const struct tenon_model_spec *spec,
                         struct tenon_error *err)
{
    const struct models_target *target = &model->set->target;
    int status;

    if (spec->source && (status = sources_open_model(model->set, spec->source, NULL,
                                                     &model->checkpoint, err)) != TENON_OK)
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

static void describe_head(const struct head *head, struct tenon_model_info *info)
{
    const struct tenon_program *program = head_program(head);
    const struct head_shape *shape = head_shape(head);

    ASSERT(program->n_inputs == COUNT(info->input_widths));
    for (uint32_t i = 0; i < program->n_inputs; i++)
        info->input_widths[i] = program->values[program->inputs[i]]->width;

    info->n_taps = shape->n_taps;
    info->taps = shape->taps;
    info->block_tokens = shape->block_tokens;
    info->mask_token = shape->mask_token;
}

static int build_draft_head(struct tenon_model *model, const struct tenon_model_spec *spec,
                            struct tenon_error *err)
{
    const struct head_kind *kind = HEAD_KINDS[spec->head];
    const struct models_target *target = &model->set->target;
    int status = sources_lend_target(model->set, err);

    if (status == TENON_OK && spec->source)
        status = sources_open_model(model->set, spec->source, kind, &model->checkpoint, err);
    if (status != TENON_OK)
        return status;

    struct head_origin origin = {spec->source ? model->checkpoint : target->model, target->model,
                                 model->set->lent_program};
    enum tenon_type type =
        models_choose_type(target->backend, model_info(origin.source)->is_gguf, target->quantize);

    if (head_new(kind, origin, type, &model->head, err) != TENON_OK)
        return error_wrap(err, "%s", spec->source ? spec->source : target->path);

    model->n_vocab = model_info(target->model)->n_vocab;
    describe_head(model->head, &model->info);
    return take_program(model, head_program(model->head), err);
}

static void choose_limits(struct tenon_model *model, const struct tenon_model_spec *spec)
{
    const struct models_target *target = &model->set->target;
    uint32_t max_rows = spec->max_rows ? spec->max_rows : target->limits->max_rows;
    uint32_t max_sequences = MIN(target->limits->max_sequences, max_rows);
    uint32_t max_wanted = spec->max_wanted_rows ? spec->max_wanted_rows : max_sequences;
    uint32_t page_tokens = target->backend->info->page_tokens;

    model->sizes = (struct track_sizes){
        .n_pages = howmany((uint64_t)spec->kv_tokens, page_tokens),
        .page_tokens = page_tokens,
        .n_banks = spec->max_tracks ? MIN(spec->max_tracks, max_sequences) : max_sequences,
        .bank_slots = MAX(spec->n_kept_runs, 1),
    };
    model->limits = (struct tenon_limits){
        .size = TENON_LIMITS_SIZE,
        .max_rows = max_rows,
        .max_wanted_rows = MIN(max_wanted, max_rows),
        .max_sequences = max_sequences,
        .max_context = target->limits->max_context,
        .kv_type = target->limits->kv_type,
        .n_pages = model->n_pages,
    };
}

static bool is_recurrent(const struct tenon_model *model, uint32_t group)
{
    return model->program->cache_groups[group]->kind == TENON_CACHE_RECURRENT;
}

static void count_bytes(struct tenon_model *model, const struct tenon_memory *memory)
{
    struct track_sizes *sizes = &model->sizes;
    uint64_t slot_bytes = 0;

    for (uint32_t group = 0; group < model->program->n_cache_groups; group++) {
        if (is_recurrent(model, group))
            slot_bytes += memory->page_bytes[group];
        else
            model->page_bytes += memory->page_bytes[group];
    }

    if (slot_bytes == 0)
        sizes->n_banks = sizes->bank_slots = 0;
    model->fixed_bytes = memory->weight_bytes + memory->scratch_bytes +
                         slot_bytes * sizes->n_banks * sizes->bank_slots;
}

static int measure(struct tenon_model *model, struct tenon_error *err)
{
    const struct backend *backend = model->set->target.backend;
    const struct tenon_limits *limits = &model->limits;
    uint64_t page_bytes[SECOND_MAX_GROUPS] = {0};
    struct tenon_memory memory = {.size = TENON_MEMORY_SIZE, .page_bytes = page_bytes};

    if (backend_measure(backend, model->program, limits, &memory, err) != TENON_OK)
        return error_wrap(err, "the %s backend cannot run %s", backend->library->name, model->name);

    count_bytes(model, &memory);
    model->info.size = TENON_MODEL_INFO_SIZE;
    model->info.max_rows = limits->max_rows;
    model->info.max_wanted_rows = limits->max_wanted_rows;
    model->info.max_parts = limits->max_sequences;
    model->info.max_context = limits->max_context;
    return TENON_OK;
}

int second_open(struct models *set, const struct tenon_model_spec *given, struct tenon_model **out,
                struct tenon_error *err)
{
    struct tenon_model_spec spec;
    int status = read_spec(given, &spec, err);

    if (status != TENON_OK)
        return status;

    struct tenon_model *model = malloc(sizeof *model);
    if (!model)
        return fail_memory(err);

    *model = (struct tenon_model){.set = set, .next = set->first};
    set->first = model;
    choose_limits(model, &spec);

    if (!(model->name = strdup(spec.source ? spec.source : "a plugin's model")))
        status = fail_memory(err);
    else if (spec.program)
        status = take_program(model, spec.program, err);
    else if (spec.head != TENON_HEAD_NONE)
        status = build_draft_head(model, &spec, err);
    else
        status = build_program(model, &spec, err);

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
    struct track_sizes *sizes = &model->sizes;
    uint32_t *max_context = &model->limits.max_context;

    if (sizes->n_pages == 0)
        sizes->n_pages = target->limits->n_pages[0];
    *max_context = MIN(*max_context, target->limits->max_context);
    *max_context = (uint32_t)MIN(*max_context, (uint64_t)sizes->n_pages * sizes->page_tokens);
    model->info.max_context = sizes->max_context = *max_context;

    for (uint32_t group = 0; group < model->program->n_cache_groups; group++)
        model->n_pages[group] = is_recurrent(model, group)
                                    ? MAX(sizes->n_banks * sizes->bank_slots, 1)
                                    : sizes->n_pages;

    int status = tracks_init(&model->pool, *sizes, err);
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
    head_free(model->head);
    program_free(model->own_program);
    model_free(model->checkpoint);
    free(model->name);
    free(model);
}
