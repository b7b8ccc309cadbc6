/* A logit processor with the fault that "odd_processor" names. Without one, it makes a letter very
 * likely. See odd_strategy.h.
 */
#include "odd_strategy.h"

#include <tenon/processor.h>

#include <math.h>
#include <unistd.h>

static int32_t begin(struct tenon_strategy *strategy, const struct tenon_request *request,
                     struct tenon_state **state, uint32_t *needs, struct tenon_error *err)
{
    (void)err;
    if (!request->values[0] || is_named("_idle"))
        return TENON_OK;
    if (is_named("_mute") && request->values[0][0] == '[')
        return TENON_EINVAL;

    *state = state_new(strategy, request->values[0]);
    *needs = TENON_NEEDS_LOGITS | (has(*state, "stops_unannounced") ? 0 : TENON_NEEDS_VERDICTS);
    return TENON_OK;
}

static void spoil_row(const struct tenon_state *state, float *logits)
{
    if (has_now(state, "nan_logit"))
        logits[5] = NAN;
    if (has_now(state, "writes_past_row"))
        logits[state->n_vocab] = 0;
    for (uint32_t i = 0; has_now(state, "bans_all") && i < state->n_vocab; i++)
        logits[i] = -INFINITY;
}

static int32_t adjust(struct tenon_state *state, float *logits, struct tenon_edit *edit,
                      struct tenon_error *err)
{
    static uint32_t no_tokens[1 << 14];
    static uint32_t token;
    static float bias;

    if (has_now(state, "fails"))
        return refuse(err, TENON_EINTERNAL, "as it was told to");
    while (has_now(state, "hangs"))
        pause();

    token = has_now(state, "biases_past_vocabulary") ? state->n_vocab : state_letter(state);
    bias = has_now(state, "nan_bias") ? NAN : 1000;
    edit->n_biases = 1;
    edit->biased = &token;
    edit->biases = &bias;

    if (has_now(state, "forces_past_vocabulary"))
        edit->forced = state->n_vocab;
    if (has_now(state, "empty_mask"))
        edit->allowed = no_tokens;
    if (has_now(state, "overwrites_size"))
        edit->size = sizeof *edit;
    if (has_now(state, "writes_past_edit"))
        memset((char *)edit + TENON_EDIT_SIZE, 1, 1);
    if (has(state, "notes_by_memory") && state->n_calls > 0)
        bias = 2000;

    spoil_row(state, logits);
    return TENON_OK;
}

static int32_t accept(struct tenon_state *state, uint32_t token, float logprob,
                      struct tenon_verdict *verdict, struct tenon_error *err)
{
    bool is_first_time = state->n_held == FAULT_POSITION && state->n_notes == 0;

    (void)logprob, (void)err;
    if (has_now(state, "unknown_verdict"))
        verdict->kind = 7;
    if (has_now(state, "stops_unannounced"))
        verdict->kind = TENON_STOP;

    if (has_now(state, "rolls_back_for_ever") ||
        (is_first_time && (has(state, "takes_back_the_final") || has(state, "notes_by_memory")))) {
        verdict->kind = TENON_ROLL_BACK;
        verdict->n_tokens = has(state, "takes_back_the_final") ? 2 : 1;
    }

    /* It remembers the verdict itself, which a rebuilt state never gave. */
    if (has(state, "notes_by_memory") && verdict->kind == TENON_ROLL_BACK)
        state->n_calls = 1;

    state_hold(state, token);
    return TENON_OK;
}

static void recall(struct tenon_state *state, uint64_t note)
{
    (void)note;
    state->n_notes++;
}

const struct tenon_plugin *tenon_plugin_entry(const struct tenon_host *host,
                                              struct tenon_error *err)
{
    static const char *const fields[] = {"odd_processor", NULL};
    static struct {
        struct tenon_processor known;
        uint64_t later;
    } table = {.later = 1};

    (void)err;
    table.known = (struct tenon_processor){
        .size = TENON_PROCESSOR_SIZE,
        .fields = fields,
        .open = strategy_open,
        .close = strategy_close,
        .begin = begin,
        .end = state_end,
        .adjust = adjust,
        .accept = accept,
        .wind_back = state_wind_back,
        .clone = state_clone,
        .recall = recall,
    };
    return offer(host, TENON_KIND_LOGIT_PROCESSOR, TENON_PROCESSOR_ID, &table,
                 TENON_SIZE(struct tenon_processor, clone));
}
