#include "head.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

void head_close(struct tenon_strategy *strategy)
{
    batch_close(&strategy->batch);
    free(strategy);
}

int32_t head_open(const struct tenon_host *host, const struct tenon_vocabulary *vocabulary,
                  struct batch defaults, struct tenon_model_spec spec, struct tenon_strategy **out,
                  struct tenon_error *err)
{
    struct tenon_strategy *strategy = malloc(sizeof *strategy);

    if (!strategy)
        return fail_memory(err);

    strategy->batch = defaults;
    spec.max_rows = HEAD_MAX_ROWS;

    int32_t status = batch_open(&strategy->batch, host, vocabulary, spec, err);
    if (status == TENON_OK)
        *out = strategy;
    else
        head_close(strategy);
    return status;
}

int32_t head_begin(struct tenon_strategy *strategy, const struct tenon_request *request,
                   struct tenon_state **out, struct tenon_error *err)
{
    struct batch *batch = &strategy->batch;
    struct tenon_track *track;
    int32_t status = batch->models->new_track(batch->model, &track, err);

    (void)request;
    if (status != TENON_OK)
        return status;

    if (!(*out = malloc(sizeof **out))) {
        batch->models->free_track(track);
        return fail_memory(err);
    }
    **out = (struct tenon_state){.batch = batch, .track = track};
    return TENON_OK;
}

void head_end(struct tenon_state *state, const uint32_t *tokens, uint32_t n_tokens)
{
    (void)tokens, (void)n_tokens;
    state->batch->models->free_track(state->track);
    free(state->hidden);
    free(state);
}

uint32_t head_taps(struct tenon_strategy *strategy, const uint32_t **layers)
{
    *layers = strategy->batch.info->taps;
    return strategy->batch.info->n_taps;
}

/* Drops the rows from a position on, or all of them if there is a gap before it. */
static void cut(struct tenon_state *state, uint32_t position)
{
    uint32_t n_dropped = position <= state->end ? state->end - position : UINT32_MAX;
    uint32_t n_waited = MIN(n_dropped, state->n_waiting);

    state->n_waiting -= n_waited;
    state->n_fed -= MIN(n_dropped - n_waited, state->n_fed);
    state->end = position;
}

static bool try_reserve(struct tenon_state *state, uint32_t n_own)
{
    struct tenon_error ignored = {.size = TENON_ERROR_SIZE};
    uint32_t n_positions = state->n_fed + state->n_waiting + n_own;
    uint32_t n_held;

    return state->batch->models->reserve(state->track, n_positions, &n_held, &ignored) ==
               TENON_OK &&
           n_held >= state->n_fed;
}

/* What was fed is given up if the track has lost any of it, or cannot grow. */
static bool reserve(struct tenon_state *state, uint32_t n_own)
{
    if (try_reserve(state, n_own))
        return true;

    state->n_fed = 0;
    return try_reserve(state, n_own);
}

uint32_t head_add_part(struct tenon_state *state, struct tenon_draft *draft, uint32_t n_own,
                       uint32_t n_wanted)
{
    struct batch *batch = state->batch;
    size_t width = batch->info->input_widths[0];
    uint32_t n_waiting = state->n_waiting;
    struct tenon_part part = {
        .position = state->n_fed,
        .track = state->track,
        .n_rows = n_waiting + n_own,
        .n_wanted = n_wanted,
    };
    uint32_t row = batch_add(batch, draft, part);

    memcpy(batch->tokens + row, state->following, n_waiting * sizeof *batch->tokens);
    memcpy(batch->inputs[0] + row * width, state->hidden, n_waiting * width * sizeof(float));
    state->n_fed += n_waiting;
    state->n_waiting = 0;
    return row + n_waiting;
}

/* If the run fails, the next reserve() finds that the track lacks these rows. */
static void feed_waiting(struct tenon_state *state)
{
    struct tenon_error ignored = {.size = TENON_ERROR_SIZE};

    if (!reserve(state, 0)) {
        state->n_waiting = 0;
        return;
    }

    batch_empty(state->batch);
    head_add_part(state, NULL, 0, 0);
    batch_run(state->batch, &ignored);
}

static void note_token(struct tenon_state *state, uint32_t token)
{
    if (state->n_waiting > 0)
        state->following[state->n_waiting - 1] = token;
}

void head_observe(struct tenon_state *state, const struct tenon_hidden *hidden)
{
    const struct tenon_model_info *info = state->batch->info;
    size_t width = hidden->width;

    if (!state->hidden &&
        !(state->hidden = calloc(HEAD_MAX_WAITING, info->input_widths[0] * sizeof(float))))
        return;

    cut(state, hidden->position);
    for (uint32_t row = 0; row < hidden->n_rows; row++, state->end++) {
        note_token(state, hidden->tokens[row]);
        if (state->n_waiting == HEAD_MAX_WAITING)
            feed_waiting(state);

        float *joined = state->hidden + (size_t)state->n_waiting++ * info->input_widths[0];
        for (uint32_t tap = 0; tap < info->n_taps; tap++)
            memcpy(joined + tap * width, hidden->taps[tap] + row * width, width * sizeof(float));
    }
}

bool head_prepare(const struct tenon_draft *draft, uint32_t n_own)
{
    struct tenon_state *state = draft->state;

    cut(state, draft->n_tokens - 1);
    note_token(state, draft->tokens[draft->n_tokens - 1]);
    return reserve(state, n_own) && state->n_fed + state->n_waiting > 0;
}
