/* mtp.c: a drafter that asks the checkpoint's multi-token head.
 *
 * From the target's last hidden state and the token that it gave, the head guesses the next. From
 * its own hidden state and that guess, it makes another, and so on.
 */
#include "head.h"

#include <string.h>

enum { DEFAULT_TOKENS = 3 };

#define DEFAULT_MIN_CONFIDENCE 0.4f

static int32_t open_strategy(const struct tenon_host *host,
                             const struct tenon_vocabulary *vocabulary, struct tenon_strategy **out,
                             struct tenon_error *err)
{
    struct batch defaults = {.max_tokens = DEFAULT_TOKENS,
                             .min_confidence = DEFAULT_MIN_CONFIDENCE};
    struct tenon_model_spec spec = {.head = TENON_HEAD_MTP};

    return head_open(host, vocabulary, defaults, spec, out, err);
}

/* Takes the results of a run, and puts the next together in its place. A guess's row is never kept:
 * if the guess comes true, the row comes again with the target's hidden state. */
static void chain(struct batch *batch)
{
    size_t width = batch->info->input_widths[1];
    uint32_t n_parts = batch->n_parts;

    batch_empty(batch);
    for (uint32_t i = 0; i < n_parts; i++) {
        struct tenon_draft *draft = batch->drafts[i];
        struct tenon_part part = batch->parts[i];

        if (!batch_take_guess(batch, draft, i))
            continue;

        part.position += part.n_rows;
        part.n_rows = 1;

        uint32_t row = batch_add(batch, draft, part);
        batch->tokens[row] = batch->best[i];
        memcpy(batch->inputs[1] + row * width, batch->outputs[1] + i * width,
               width * sizeof(float));
    }
}

static int32_t finish_drafts(struct batch *batch, struct tenon_error *err)
{
    int32_t status = TENON_OK;

    while (batch->n_parts > 0 && (status = batch_run(batch, err)) == TENON_OK)
        chain(batch);
    return status;
}

static int32_t propose(struct tenon_strategy *strategy, struct tenon_draft *const *drafts,
                       uint32_t n_drafts, struct tenon_error *err)
{
    struct batch *batch = &strategy->batch;
    int32_t status;

    batch_empty(batch);
    for (uint32_t i = 0; i < n_drafts; i++) {
        struct tenon_draft *draft = drafts[i];
        struct tenon_state *state = draft->state;

        if (!batch_has_room(batch, state->n_waiting, 1) &&
            (status = finish_drafts(batch, err)) != TENON_OK)
            return status;

        /* After a rollback, the newest row's hidden state is gone until the next step. */
        if (head_prepare(draft, batch_draft_length(batch, draft) - 1) && state->n_waiting > 0)
            head_add_part(state, draft, 0, 1);
    }
    return finish_drafts(batch, err);
}

const char DRAFTER_NAME[] = "mtp";
const char *const DRAFTER_NEEDS[] = {TENON_MODELS_ID, NULL};
const struct tenon_drafter DRAFTER_TABLE = {HEAD_CALLS, .open = open_strategy, .propose = propose};
