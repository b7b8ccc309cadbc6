/* model.c: a drafter that asks a smaller model, or the target with layers left out. */
#include "batch.h"
#include "layers.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum {
    DEFAULT_TOKENS = 4,
    DEFAULT_CHUNK_TOKENS = 64,
    DEFAULT_SEQUENCES = 8,

    /* A sequence that was drafted for lacks its newest token, and perhaps its last draft. */
    USUAL_GAP = 2,
};

#define DEFAULT_MIN_CONFIDENCE 0.4f

struct tenon_strategy {
    struct batch batch;
    uint32_t chunk_tokens;
};

/* The track holds n_agreed of the sequence's tokens, and then the guesses. */
struct tenon_state {
    struct batch *batch;
    struct tenon_track *track;
    uint32_t n_agreed;
    uint32_t guesses[BATCH_MAX_TOKENS];
    uint32_t n_guesses;
};

static void close_strategy(struct tenon_strategy *strategy)
{
    batch_close(&strategy->batch);
    free(strategy);
}

static int32_t find_recurrent(const struct tenon_host *host, uint32_t layers[LAYERS_MAX],
                              uint32_t *count, struct tenon_error *err)
{
    const struct tenon_models *models = host->extension(host, TENON_MODELS_ID);
    const struct tenon_target *target;

    if (setting_text(host, "source"))
        return fail(err, TENON_EINVAL, "skip_layers: recurrent is for the target, so unset source");

    int32_t status = models->target(host, &target, err);
    if (status != TENON_OK)
        return status;

    *count = layers_find_recurrent(target->program, layers);
    if (*count == 0)
        return fail(err, TENON_EINVAL,
                    "skip_layers is recurrent, but the model has no such layers");
    return TENON_OK;
}

static int32_t read_skipped(const struct tenon_host *host, uint32_t layers[LAYERS_MAX],
                            uint32_t *count, struct tenon_error *err)
{
    const char *text = setting_text(host, "skip_layers");

    if (!text && !setting_text(host, "source"))
        return fail(err, TENON_EINVAL, "set source to a smaller model, or set skip_layers");
    if (text && strcmp(text, "recurrent") == 0)
        return find_recurrent(host, layers, count, err);
    if (text && !layers_parse(text, layers, count))
        return fail(err, TENON_EINVAL,
                    "skip_layers must be `recurrent`, or layers and ranges below %d such as "
                    "[3, 8-12], not %s",
                    LAYERS_MAX, text);
    return TENON_OK;
}

static int32_t open_model(struct tenon_strategy *strategy, const struct tenon_host *host,
                          const struct tenon_vocabulary *vocabulary, struct tenon_error *err)
{
    uint32_t skipped[LAYERS_MAX];
    struct tenon_model_spec spec = {.skipped = skipped, .max_tracks = DEFAULT_SEQUENCES};
    int32_t status = read_skipped(host, skipped, &spec.n_skipped, err);

    if (status != TENON_OK)
        return status;
    if (setting_count(host, "chunk_tokens", 1, INT32_MAX, &strategy->chunk_tokens, err) !=
            TENON_OK ||
        setting_count(host, "recurrent_sequences", 1, INT32_MAX, &spec.max_tracks, err) != TENON_OK)
        return TENON_EINVAL;
    return batch_open(&strategy->batch, host, vocabulary, spec, err);
}

static int32_t open_strategy(const struct tenon_host *host,
                             const struct tenon_vocabulary *vocabulary, struct tenon_strategy **out,
                             struct tenon_error *err)
{
    struct tenon_strategy *strategy = malloc(sizeof *strategy);

    if (!strategy)
        return fail_memory(err);

    *strategy = (struct tenon_strategy){
        .batch = {.max_tokens = DEFAULT_TOKENS, .min_confidence = DEFAULT_MIN_CONFIDENCE},
        .chunk_tokens = DEFAULT_CHUNK_TOKENS,
    };

    int32_t status = open_model(strategy, host, vocabulary, err);
    if (status == TENON_OK)
        *out = strategy;
    else
        close_strategy(strategy);
    return status;
}

static int32_t begin(struct tenon_strategy *strategy, const struct tenon_request *request,
                     struct tenon_state **out, struct tenon_error *err)
{
    struct batch *batch = &strategy->batch;

    if (request->n_prompt >= batch->info->max_context)
        return TENON_OK;

    struct tenon_state *state = calloc(1, sizeof *state);
    if (!state)
        return fail_memory(err);

    int32_t status = batch->models->new_track(batch->model, &state->track, err);
    if (status != TENON_OK) {
        free(state);
        return status;
    }

    state->batch = batch;
    *out = state;
    return TENON_OK;
}

static void end(struct tenon_state *state, const uint32_t *tokens, uint32_t n_tokens)
{
    (void)tokens, (void)n_tokens;
    state->batch->models->free_track(state->track);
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

/* The track must be able to hold all but the last of its tokens. */
static uint32_t draft_length(const struct batch *batch, const struct tenon_draft *draft)
{
    uint32_t max_context = batch->info->max_context;

    if (draft->n_tokens > max_context)
        return 0;
    return MIN(batch_draft_length(batch, draft), max_context - draft->n_tokens + 1);
}

/* It takes room for the whole sequence or for none of it, so that no work is spent on one that
 * could not catch up. A sequence that gets none goes without drafts for now. */
static bool reserve(const struct batch *batch, const struct tenon_draft *draft)
{
    struct tenon_error ignored = {.size = TENON_ERROR_SIZE};
    struct tenon_state *state = draft->state;
    uint32_t length = draft_length(batch, draft);
    uint32_t n_held;

    if (length == 0 || batch->models->reserve(state->track, draft->n_tokens + length - 1, &n_held,
                                              &ignored) != TENON_OK)
        return false;

    state->n_agreed = batch->models->rewind(state->track, state->n_agreed);
    return true;
}

static void add_part(struct batch *batch, struct tenon_draft *draft, const uint32_t *tokens,
                     uint32_t n_rows, bool is_wanted)
{
    const struct tenon_state *state = draft->state;
    struct tenon_part part = {
        .position = state->n_agreed + state->n_guesses,
        .track = state->track,
        .n_rows = n_rows,
        .n_wanted = is_wanted,
    };

    memcpy(batch->tokens + batch_add(batch, draft, part), tokens, n_rows * sizeof *tokens);
}

/* The first run closes the gaps. Long ones, as after a prompt, share chunk_tokens rows in a step.
 */
static void add_gaps(struct tenon_strategy *strategy, struct tenon_draft *const *drafts,
                     uint32_t n_drafts)
{
    struct batch *batch = &strategy->batch;
    const struct tenon_model_info *info = batch->info;
    uint32_t n_usual = USUAL_GAP * MIN(n_drafts, info->max_parts);
    uint32_t n_spare = MIN(strategy->chunk_tokens, info->max_rows - MIN(n_usual, info->max_rows));

    batch_empty(batch);
    for (uint32_t i = 0; i < n_drafts; i++) {
        struct tenon_draft *draft = drafts[i];

        catch_news(draft);
        if (!batch_has_room(batch, 1, 1) || !reserve(batch, draft))
            continue;

        uint32_t gap = draft->n_tokens - draft->state->n_agreed;
        uint32_t n_rows = MIN(MIN(gap, USUAL_GAP + n_spare), info->max_rows - batch->n_rows);

        n_spare -= n_rows - MIN(n_rows, USUAL_GAP);
        add_part(batch, draft, draft->tokens + draft->state->n_agreed, n_rows, n_rows == gap);
    }
}

/* Takes the results of a run, and puts the next together in its place. */
static void advance(struct batch *batch)
{
    uint32_t n_parts = batch->n_parts;
    uint32_t row = 0;

    batch_empty(batch);
    for (uint32_t i = 0; i < n_parts; i++) {
        struct tenon_draft *draft = batch->drafts[i];
        struct tenon_state *state = draft->state;

        if (draft->n_proposed == 0)
            state->n_agreed += batch->parts[i].n_rows;
        else
            state->guesses[state->n_guesses++] = draft->proposed[draft->n_proposed - 1];

        if (batch->parts[i].n_wanted == 0)
            continue;
        if (batch_take_guess(batch, draft, row) && draft->n_proposed < draft_length(batch, draft))
            add_part(batch, draft, &batch->best[row], 1, true);
        row++;
    }
}

static int32_t propose(struct tenon_strategy *strategy, struct tenon_draft *const *drafts,
                       uint32_t n_drafts, struct tenon_error *err)
{
    struct batch *batch = &strategy->batch;
    int32_t status = TENON_OK;

    add_gaps(strategy, drafts, n_drafts);
    while (batch->n_parts > 0 && (status = batch_run(batch, err)) == TENON_OK)
        advance(batch);
    return status;
}

const char DRAFTER_NAME[] = "model";
const char *const DRAFTER_NEEDS[] = {TENON_MODELS_ID, NULL};
const struct tenon_drafter DRAFTER_TABLE = {
    .size = TENON_DRAFTER_SIZE,
    .open = open_strategy,
    .close = close_strategy,
    .begin = begin,
    .end = end,
    .propose = propose,
};
