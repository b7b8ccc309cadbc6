/* A drafter that runs a copy of the target's program as its own, so a greedy draft is always right.
 * It drafts only once it has been shown hidden states, of the layer that its setting `tap` names.
 */
#include "aged.h"

#include <tenon/drafter.h>
#include <tenon/models.h>

#include <math.h>
#include <stdlib.h>
#include <string.h>

struct tenon_strategy {
    const struct tenon_models *models;
    struct tenon_model *model;
    struct heap heap;
    uint32_t tap;
    uint32_t width; /* of a hidden state */
};

struct tenon_state {
    const struct tenon_strategy *strategy;
    struct tenon_track *track;
    bool has_observed;
};

static void close_strategy(struct tenon_strategy *strategy)
{
    strategy->models->close(strategy->model);
    heap_clear(&strategy->heap);
    free(strategy);
}

static int32_t open_model(struct tenon_strategy *strategy, const struct tenon_host *host,
                          struct tenon_error *err)
{
    const struct tenon_target *target;
    int32_t status = strategy->models->target(host, &target, err);

    if (status != TENON_OK)
        return status;

    struct heap *heap = &strategy->heap;
    struct tenon_model_spec spec = {.size = TENON_MODEL_SPEC_SIZE,
                                    .program = aged_program(heap, target->program)};

    if (heap->met_unknown)
        return refuse(err, TENON_EUNSUPPORTED, "the target needs more than ABI 1.0");

    strategy->width = (uint32_t)target->embedding->n_columns;
    return strategy->models->open(host, aged(heap, &spec, spec.size), &strategy->model, err);
}

static int32_t open_strategy(const struct tenon_host *host,
                             const struct tenon_vocabulary *vocabulary, struct tenon_strategy **out,
                             struct tenon_error *err)
{
    const struct tenon_settings *settings = host->extension(host, TENON_SETTINGS_ID);
    const char *tap = settings->get(host, "tap");
    struct tenon_strategy *strategy = calloc(1, sizeof *strategy);

    (void)vocabulary;
    if (!strategy)
        return refuse(err, TENON_ENOMEM, "out of memory");

    strategy->models = host->extension(host, TENON_MODELS_ID);
    strategy->tap = tap ? (uint32_t)strtoul(tap, NULL, 10) : 0;

    int32_t status = open_model(strategy, host, err);
    if (status != TENON_OK) {
        close_strategy(strategy);
        return status;
    }

    host->log(host, TENON_LOG_WARNING, "it is as slow as its target");
    *out = strategy;
    return TENON_OK;
}

static int32_t begin(struct tenon_strategy *strategy, const struct tenon_request *request,
                     struct tenon_state **state, struct tenon_error *err)
{
    struct tenon_track *track;
    int32_t status = strategy->models->new_track(strategy->model, &track, err);

    (void)request;
    if (status != TENON_OK)
        return status;

    if (!(*state = malloc(sizeof **state))) {
        strategy->models->free_track(track);
        return refuse(err, TENON_ENOMEM, "out of memory");
    }
    **state = (struct tenon_state){strategy, track, false};
    return TENON_OK;
}

static void end(struct tenon_state *state, const uint32_t *tokens, uint32_t n_tokens)
{
    (void)tokens, (void)n_tokens;
    state->strategy->models->free_track(state->track);
    free(state);
}

static uint32_t smaller(uint32_t a, uint32_t b)
{
    return a < b ? a : b;
}

static int32_t guess(const struct tenon_strategy *strategy, struct tenon_draft *draft,
                     struct heap *heap, struct tenon_error *err)
{
    const struct tenon_models *models = strategy->models;
    struct tenon_track *track = draft->state->track;
    uint32_t n_held;
    int32_t status = models->reserve(track, draft->n_tokens, &n_held, err);

    if (status != TENON_OK)
        return status;

    uint32_t n_kept = smaller(n_held, smaller(draft->n_unchanged, draft->n_tokens - 1));
    uint32_t position = models->rewind(track, n_kept);
    struct tenon_part part = {TENON_PART_SIZE, position, track, draft->n_tokens - position, 1};
    const struct tenon_part *parts[] = {aged(heap, &part, part.size)};
    struct tenon_run run = {.size = TENON_RUN_SIZE,
                            .n_parts = 1,
                            .parts = parts,
                            .tokens = draft->tokens + position,
                            .best = draft->proposed,
                            .chances = draft->scores};

    if (part.n_rows > models->describe(strategy->model)->max_rows)
        return TENON_OK;

    status = models->run(strategy->model, aged(heap, &run, run.size), err);
    draft->n_proposed = status == TENON_OK;
    return status;
}

static int32_t propose(struct tenon_strategy *strategy, struct tenon_draft *const *drafts,
                       uint32_t n_drafts, struct tenon_error *err)
{
    struct heap heap = {0};
    int32_t status = TENON_OK;

    for (uint32_t i = 0; status == TENON_OK && i < n_drafts; i++) {
        if (drafts[i]->state->has_observed)
            status = guess(strategy, drafts[i], &heap, err);
    }
    heap_clear(&heap);
    return status;
}

static uint32_t taps(struct tenon_strategy *strategy, const uint32_t **layers)
{
    *layers = &strategy->tap;
    return 1;
}

static void observe(struct tenon_state *state, const struct tenon_hidden *hidden)
{
    state->has_observed = hidden->width == state->strategy->width && hidden->n_rows > 0 &&
                          isfinite(hidden->taps[0][(size_t)hidden->n_rows * hidden->width - 1]);
}

static struct heap tables; /* for the life of the library */

static const void *extension(const char *id)
{
    static const struct tenon_drafter drafter = {
        .size = TENON_DRAFTER_SIZE,
        .open = open_strategy,
        .close = close_strategy,
        .begin = begin,
        .end = end,
        .propose = propose,
        .taps = taps,
        .observe = observe,
    };
    static const void *table;

    if (!table)
        table = aged(&tables, &drafter, drafter.size);
    return strcmp(id, TENON_DRAFTER_ID) == 0 ? table : NULL;
}

__attribute__((destructor)) static void unload_library(void)
{
    heap_clear(&tables);
}

const struct tenon_plugin *tenon_plugin_entry(const struct tenon_host *host,
                                              struct tenon_error *err)
{
    static const char *const features[] = {TENON_DRAFTER_ID, NULL};
    static const char *const required[] = {TENON_SETTINGS_ID, TENON_MODELS_ID, NULL};
    static const struct tenon_plugin plugin = {
        .size = TENON_PLUGIN_SIZE,
        .abi = TENON_ABI_MAJOR,
        .kind = TENON_KIND_DRAFTER,
        .name = "mirror",
        .version = "1.0",
        .features = features,
        .required_host_features = required,
        .extension = extension,
    };

    (void)host, (void)err;
    return aged(&tables, &plugin, plugin.size);
}
