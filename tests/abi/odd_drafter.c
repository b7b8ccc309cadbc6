/* A drafter with the fault that "odd_drafter" names. Without one, it guesses that the last token
 * comes again. See odd_strategy.h.
 */
#include "odd_strategy.h"

#include <tenon/drafter.h>

#include <math.h>

static int32_t begin(struct tenon_strategy *strategy, const struct tenon_request *request,
                     struct tenon_state **state, struct tenon_error *err)
{
    (void)err;
    if (request->values[0])
        *state = state_new(strategy, request->values[0]);
    return TENON_OK;
}

static void end(struct tenon_state *state, const uint32_t *tokens, uint32_t n_tokens)
{
    (void)tokens, (void)n_tokens;
    state_end(state);
}

static void guess(struct tenon_draft *draft, uint32_t n_drafts)
{
    struct tenon_state *state = draft->state;

    if (has(state, "never_goes_back") && draft->n_tokens < state->n_held)
        abort();
    if (has(state, "one_at_a_time") && n_drafts > 1)
        abort();
    state->n_held = draft->n_tokens;

    while (draft->n_proposed < draft->max_proposed) {
        uint32_t last = draft->tokens[draft->n_tokens - 1];

        draft->scores[draft->n_proposed] = has(state, "nan_score") ? NAN : 0.9f;
        draft->proposed[draft->n_proposed++] =
            has(state, "past_vocabulary") ? state->n_vocab : last;
    }

    if (has(state, "writes_past_room"))
        draft->proposed[draft->max_proposed] = 0;
    draft->n_proposed += has(state, "too_many");
}

static int32_t propose(struct tenon_strategy *strategy, struct tenon_draft *const *drafts,
                       uint32_t n_drafts, struct tenon_error *err)
{
    (void)strategy;
    for (uint32_t i = 0; i < n_drafts; i++) {
        if (has(drafts[i]->state, "fails"))
            return refuse(err, TENON_EINTERNAL, "as it was told to");
        guess(drafts[i], n_drafts);
    }
    return TENON_OK;
}

const struct tenon_plugin *tenon_plugin_entry(const struct tenon_host *host,
                                              struct tenon_error *err)
{
    static const char *const fields[] = {"odd_drafter", NULL};
    static struct {
        struct tenon_drafter known;
        uint64_t later;
    } table = {.later = 1};

    (void)err;
    table.known = (struct tenon_drafter){
        .size = TENON_DRAFTER_SIZE,
        .fields = fields,
        .open = strategy_open,
        .close = strategy_close,
        .begin = begin,
        .end = end,
        .propose = propose,
    };
    return offer(host, TENON_KIND_DRAFTER, TENON_DRAFTER_ID, &table,
                 TENON_SIZE(struct tenon_drafter, propose));
}
