/* model.c: a drafter that asks a smaller model, or the target with layers left out. */
#include "common.h"
#include "layers.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <tenon/models.h>

enum {
    DEFAULT_TOKENS = 4,
    MAX_TOKENS = 64,
    DEFAULT_CHUNK_TOKENS = 64,

    /* A sequence that was drafted for lacks its newest token, and perhaps its last draft. */
    USUAL_GAP = 2,
};

#define DEFAULT_MIN_CONFIDENCE 0.4f

struct tenon_strategy {
    const struct tenon_models *models;
    struct tenon_model *model;
    const struct tenon_model_info *info;
    const struct tenon_vocabulary *vocabulary;

    uint32_t max_tokens;
    uint32_t chunk_tokens;
    float min_confidence;

    /* The run that is being put together. */
    uint32_t n_parts;
    uint32_t n_rows;
    struct tenon_part *parts; /* these five are [max_parts] */
    const struct tenon_part **part_list;
    struct tenon_draft **drafts;
    uint32_t *best;
    float *chances;
    uint32_t *tokens; /* [max_rows] */
};

/* The track holds n_agreed of the sequence's tokens, and then the guesses. */
struct tenon_state {
    struct tenon_strategy *strategy;
    struct tenon_track *track;
    uint32_t n_agreed;
    uint32_t guesses[MAX_TOKENS];
    uint32_t n_guesses;
};

static void close_strategy(struct tenon_strategy *strategy)
{
    strategy->models->close(strategy->model);
    free(strategy->parts);
    free(strategy->part_list);
    free(strategy->drafts);
    free(strategy->best);
    free(strategy->chances);
    free(strategy->tokens);
    free(strategy);
}

static int32_t open_model(struct tenon_strategy *strategy, const struct tenon_host *host,
                          struct tenon_error *err)
{
    uint32_t skipped[LAYERS_MAX];
    const char *skip_layers = setting_text(host, "skip_layers");
    struct tenon_model_spec spec = {
        .size = TENON_MODEL_SPEC_SIZE,
        .source = setting_text(host, "source"),
        .skipped = skipped,
    };

    if (!spec.source && !skip_layers)
        return fail(err, TENON_EINVAL, "set source to a smaller model, or set skip_layers");
    if (skip_layers && !layers_parse(skip_layers, skipped, &spec.n_skipped))
        return fail(err, TENON_EINVAL,
                    "skip_layers must be layers and ranges below %d, such as [3, 8-12], not %s",
                    LAYERS_MAX, skip_layers);

    if (setting_count(host, "tokens", 1, MAX_TOKENS, &strategy->max_tokens, err) != TENON_OK ||
        setting_count(host, "chunk_tokens", 1, INT32_MAX, &strategy->chunk_tokens, err) !=
            TENON_OK ||
        setting_count(host, "kv_tokens", 1, INT32_MAX, &spec.kv_tokens, err) != TENON_OK ||
        setting_share(host, "min_confidence", &strategy->min_confidence, err) != TENON_OK)
        return TENON_EINVAL;

    return strategy->models->open(host, &spec, &strategy->model, err);
}

static int32_t allocate_run(struct tenon_strategy *strategy, struct tenon_error *err)
{
    const struct tenon_model_info *info = strategy->models->describe(strategy->model);

    strategy->info = info;
    strategy->parts = calloc(info->max_parts, sizeof *strategy->parts);
    strategy->part_list = calloc(info->max_parts, sizeof *strategy->part_list);
    strategy->drafts = calloc(info->max_parts, sizeof *strategy->drafts);
    strategy->best = calloc(info->max_parts, sizeof *strategy->best);
    strategy->chances = calloc(info->max_parts, sizeof *strategy->chances);
    strategy->tokens = calloc(info->max_rows, sizeof *strategy->tokens);

    if (!strategy->parts || !strategy->part_list || !strategy->drafts || !strategy->best ||
        !strategy->chances || !strategy->tokens)
        return fail_memory(err);

    for (uint32_t i = 0; i < info->max_parts; i++)
        strategy->part_list[i] = &strategy->parts[i];
    return TENON_OK;
}

static int32_t open_strategy(const struct tenon_host *host,
                             const struct tenon_vocabulary *vocabulary, struct tenon_strategy **out,
                             struct tenon_error *err)
{
    struct tenon_strategy *strategy = malloc(sizeof *strategy);
    int32_t status;

    if (!strategy)
        return fail_memory(err);

    *strategy = (struct tenon_strategy){
        .models = host->extension(host, TENON_MODELS_ID),
        .vocabulary = vocabulary,
        .max_tokens = DEFAULT_TOKENS,
        .chunk_tokens = DEFAULT_CHUNK_TOKENS,
        .min_confidence = DEFAULT_MIN_CONFIDENCE,
    };
    if ((status = open_model(strategy, host, err)) != TENON_OK ||
        (status = allocate_run(strategy, err)) != TENON_OK) {
        close_strategy(strategy);
        return status;
    }
    *out = strategy;
    return TENON_OK;
}

static int32_t begin(struct tenon_strategy *strategy, const struct tenon_request *request,
                     struct tenon_state **out, struct tenon_error *err)
{
    if (request->n_prompt >= strategy->info->max_context)
        return TENON_OK;

    struct tenon_state *state = calloc(1, sizeof *state);
    if (!state)
        return fail_memory(err);

    int32_t status = strategy->models->new_track(strategy->model, &state->track, err);
    if (status != TENON_OK) {
        free(state);
        return status;
    }

    state->strategy = strategy;
    *out = state;
    return TENON_OK;
}

static void end(struct tenon_state *state, const uint32_t *tokens, uint32_t n_tokens)
{
    (void)tokens, (void)n_tokens;
    state->strategy->models->free_track(state->track);
    free(state);
}

/* Keeps the guesses that came true, and drops what was rolled back. The newest token is always
 * computed again, since its logits are wanted. */
static void catch_news(const struct tenon_draft *draft)
{
    struct tenon_state *state = draft->state;

    if (draft->n_unchanged < state->n_agreed) {
        state->n_agreed = draft->n_unchanged;
        state->n_guesses = 0;
    }

    for (uint32_t i = 0; i < state->n_guesses && state->n_agreed < draft->n_tokens &&
                         state->guesses[i] == draft->tokens[state->n_agreed];
         i++)
        state->n_agreed++;

    state->n_agreed = MIN(state->n_agreed, draft->n_tokens - 1);
    state->n_guesses = 0;
}

static uint32_t draft_length(const struct tenon_strategy *strategy, const struct tenon_draft *draft)
{
    uint32_t max_context = strategy->info->max_context;

    if (draft->n_tokens > max_context)
        return 0;
    return MIN(MIN(draft->max_proposed, strategy->max_tokens), max_context - draft->n_tokens + 1);
}

/* It takes room for the whole sequence or for none of it, so that no work is spent on one that
 * could not catch up. A sequence that gets none goes without drafts for now. */
static bool reserve(struct tenon_strategy *strategy, const struct tenon_draft *draft)
{
    struct tenon_error ignored = {.size = TENON_ERROR_SIZE};
    struct tenon_state *state = draft->state;
    uint32_t length = draft_length(strategy, draft);
    uint32_t n_held;

    if (length == 0 || strategy->models->reserve(state->track, draft->n_tokens + length - 1,
                                                 &n_held, &ignored) != TENON_OK)
        return false;

    state->n_agreed = MIN(state->n_agreed, n_held);
    return true;
}

static void add_part(struct tenon_strategy *strategy, struct tenon_draft *draft,
                     const uint32_t *tokens, uint32_t n_rows, bool is_wanted)
{
    const struct tenon_state *state = draft->state;

    memcpy(strategy->tokens + strategy->n_rows, tokens, n_rows * sizeof *tokens);
    strategy->n_rows += n_rows;
    strategy->drafts[strategy->n_parts] = draft;
    strategy->parts[strategy->n_parts++] = (struct tenon_part){
        .size = TENON_PART_SIZE,
        .position = state->n_agreed + state->n_guesses,
        .track = state->track,
        .n_rows = n_rows,
        .n_wanted = is_wanted,
    };
}

/* The first run closes the gaps. Long ones, as after a prompt, share chunk_tokens rows in a step.
 */
static void add_gaps(struct tenon_strategy *strategy, struct tenon_draft *const *drafts,
                     uint32_t n_drafts)
{
    const struct tenon_model_info *info = strategy->info;
    uint32_t n_usual = USUAL_GAP * MIN(n_drafts, info->max_parts);
    uint32_t n_spare = MIN(strategy->chunk_tokens, info->max_rows - MIN(n_usual, info->max_rows));

    strategy->n_parts = strategy->n_rows = 0;
    for (uint32_t i = 0; i < n_drafts; i++) {
        struct tenon_draft *draft = drafts[i];

        catch_news(draft);
        if (strategy->n_parts == info->max_parts || strategy->n_rows == info->max_rows ||
            !reserve(strategy, draft))
            continue;

        uint32_t gap = draft->n_tokens - draft->state->n_agreed;
        uint32_t n_rows = MIN(MIN(gap, USUAL_GAP + n_spare), info->max_rows - strategy->n_rows);

        n_spare -= n_rows - MIN(n_rows, USUAL_GAP);
        add_part(strategy, draft, draft->tokens + draft->state->n_agreed, n_rows, n_rows == gap);
    }
}

/* Says whether the draft is worth another token. */
static bool take_guess(const struct tenon_strategy *strategy, struct tenon_draft *draft,
                       uint32_t token, float chance)
{
    if (token >= strategy->vocabulary->n_tokens)
        return false;

    draft->proposed[draft->n_proposed] = token;
    draft->scores[draft->n_proposed++] = chance;

    return chance >= strategy->min_confidence &&
           !(strategy->vocabulary->flags[token] & TENON_TOKEN_END) &&
           draft->n_proposed < draft_length(strategy, draft);
}

/* Takes the results of a run, and puts the next together in its place. */
static void advance(struct tenon_strategy *strategy)
{
    uint32_t n_parts = strategy->n_parts;
    uint32_t row = 0;

    strategy->n_parts = strategy->n_rows = 0;
    for (uint32_t i = 0; i < n_parts; i++) {
        struct tenon_draft *draft = strategy->drafts[i];
        struct tenon_state *state = draft->state;

        if (draft->n_proposed == 0)
            state->n_agreed += strategy->parts[i].n_rows;
        else
            state->guesses[state->n_guesses++] = draft->proposed[draft->n_proposed - 1];

        if (strategy->parts[i].n_wanted == 0)
            continue;
        if (take_guess(strategy, draft, strategy->best[row], strategy->chances[row]))
            add_part(strategy, draft, &strategy->best[row], 1, true);
        row++;
    }
}

static int32_t propose(struct tenon_strategy *strategy, struct tenon_draft *const *drafts,
                       uint32_t n_drafts, struct tenon_error *err)
{
    for (add_gaps(strategy, drafts, n_drafts); strategy->n_parts > 0; advance(strategy)) {
        struct tenon_run run = {
            .size = TENON_RUN_SIZE,
            .n_parts = strategy->n_parts,
            .parts = strategy->part_list,
            .tokens = strategy->tokens,
            .best = strategy->best,
            .chances = strategy->chances,
        };

        int32_t status = strategy->models->run(strategy->model, &run, err);
        if (status != TENON_OK)
            return status;
    }
    return TENON_OK;
}

static const void *extension(const char *id)
{
    static const struct tenon_drafter drafter = {
        .size = TENON_DRAFTER_SIZE,
        .open = open_strategy,
        .close = close_strategy,
        .begin = begin,
        .end = end,
        .propose = propose,
    };

    return strcmp(id, TENON_DRAFTER_ID) == 0 ? &drafter : NULL;
}

const struct tenon_plugin *tenon_plugin_entry(const struct tenon_host *host,
                                              struct tenon_error *err)
{
    static const char *const features[] = {TENON_DRAFTER_ID, NULL};
    static const char *const required[] = {TENON_MODELS_ID, NULL};
    static const struct tenon_plugin plugin = {
        .size = TENON_PLUGIN_SIZE,
        .abi = 1,
        .kind = TENON_KIND_DRAFTER,
        .name = "model",
        .version = PACKAGE_VERSION,
        .features = features,
        .required_host_features = required,
        .extension = extension,
    };

    return drafter_offer(&plugin, host, err);
}
