/* dflash.c: a drafter that fills in a whole block of masked tokens in one pass (arXiv 2602.06036).
 *
 * The draft model's context is the target's hidden states. A block is the newest token and then
 * mask tokens, and is never kept.
 */
#include "head.h"

#include <sys/param.h>

enum { MAX_WANTED_ROWS = 128 /* eight of the usual blocks */ };

_Static_assert(MAX_WANTED_ROWS >= (int)BATCH_MAX_TOKENS, "any one block fits a run");

static int32_t open_strategy(const struct tenon_host *host,
                             const struct tenon_vocabulary *vocabulary, struct tenon_strategy **out,
                             struct tenon_error *err)
{
    struct batch defaults = {.max_tokens = BATCH_MAX_TOKENS};
    struct tenon_model_spec spec = {.head = TENON_HEAD_DFLASH, .max_wanted_rows = MAX_WANTED_ROWS};

    if (!setting_text(host, "source"))
        return fail(err, TENON_EINVAL, "set source to a DFlash draft model for this target");

    int32_t status = head_open(host, vocabulary, defaults, spec, out, err);
    if (status != TENON_OK)
        return status;

    struct batch *batch = &(*out)->batch;
    batch->max_tokens = MIN(batch->max_tokens, batch->info->block_tokens - 1);
    return TENON_OK;
}

static void add_block(struct batch *batch, struct tenon_draft *draft, uint32_t n_masked)
{
    uint32_t row = head_add_part(draft->state, draft, 1 + n_masked, n_masked);

    for (uint32_t i = 0; i <= n_masked; i++) {
        batch->tokens[row + i] =
            i > 0 ? batch->info->mask_token : draft->tokens[draft->n_tokens - 1];
        batch->inputs[1][row + i] = 1;
    }
}

static int32_t fill_blocks(struct batch *batch, struct tenon_error *err)
{
    int32_t status = batch->n_parts > 0 ? batch_run(batch, err) : TENON_OK;
    uint32_t first_row = 0;

    for (uint32_t i = 0; status == TENON_OK && i < batch->n_parts; i++) {
        for (uint32_t row = first_row; batch_take_guess(batch, batch->drafts[i], row);)
            row++;
        first_row += batch->parts[i].n_wanted;
    }

    batch_empty(batch);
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
        uint32_t n_masked = batch_draft_length(batch, draft);

        if (!batch_has_room(batch, draft->state->n_waiting + 1 + n_masked, n_masked) &&
            (status = fill_blocks(batch, err)) != TENON_OK)
            return status;

        if (head_prepare(draft, 1 + n_masked))
            add_block(batch, draft, n_masked);
    }
    return fill_blocks(batch, err);
}

const char DRAFTER_NAME[] = "dflash";
const char *const DRAFTER_NEEDS[] = {TENON_MODELS_ID, NULL};
const struct tenon_drafter DRAFTER_TABLE = {HEAD_CALLS, .open = open_strategy, .propose = propose};
