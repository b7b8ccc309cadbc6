/* A logit processor that uses each of its powers once. Ids below 128 must be the ASCII characters.
 *
 * With "wary": true it masks z out, takes the first a back and then bans it, raises c in the row
 * for the second token, forces f as the third, and stops at the fifth.
 */
#include "aged.h"

#include <tenon/processor.h>

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { N_TOKENS = 5, NOTE = 12345 };

/* Its strategy is the mask. */
struct tenon_state {
    const uint32_t *allowed;
    uint32_t n_tokens;
    bool bans_a;
};

static int32_t open_strategy(const struct tenon_host *host,
                             const struct tenon_vocabulary *vocabulary, struct tenon_strategy **out,
                             struct tenon_error *err)
{
    uint32_t *allowed = calloc(TENON_MASK_WORDS(vocabulary->n_tokens), sizeof *allowed);

    (void)host;
    if (!allowed)
        return refuse(err, TENON_ENOMEM, "out of memory");

    for (uint32_t token = 0; token < vocabulary->n_tokens; token++) {
        if (token != 'z' && !(vocabulary->flags[token] & TENON_TOKEN_END))
            allowed[token / 32] |= UINT32_C(1) << token % 32;
    }
    *out = (struct tenon_strategy *)allowed;
    return TENON_OK;
}

static void close_strategy(struct tenon_strategy *strategy)
{
    free(strategy);
}

static int32_t clone_state(const struct tenon_state *state, struct tenon_state **copy,
                           struct tenon_error *err)
{
    if (!(*copy = malloc(sizeof **copy)))
        return refuse(err, TENON_ENOMEM, "out of memory");
    **copy = *state;
    return TENON_OK;
}

static int32_t begin(struct tenon_strategy *strategy, const struct tenon_request *request,
                     struct tenon_state **state, uint32_t *needs, struct tenon_error *err)
{
    if (!request->values[0])
        return TENON_OK;
    if (strcmp(request->values[0], "true") != 0)
        return refuse(err, TENON_EINVAL, "`wary` must be true");

    *needs = TENON_NEEDS_LOGITS | TENON_NEEDS_LOGPROB | TENON_NEEDS_VERDICTS;
    return clone_state(&(struct tenon_state){.allowed = (const uint32_t *)strategy}, state, err);
}

static void end(struct tenon_state *state)
{
    free(state);
}

static int32_t adjust(struct tenon_state *state, float *logits, struct tenon_edit *edit,
                      struct tenon_error *err)
{
    static const uint32_t a = 'a';
    static const float ban = -INFINITY;

    (void)err;
    edit->allowed = state->allowed;
    edit->n_biases = state->bans_a;
    edit->biased = &a;
    edit->biases = &ban;

    if (state->n_tokens == 1)
        logits['c'] += 200;
    if (state->n_tokens == 2)
        edit->forced = 'f';
    return TENON_OK;
}

static int32_t accept(struct tenon_state *state, uint32_t token, float logprob,
                      struct tenon_verdict *verdict, struct tenon_error *err)
{
    (void)err;
    state->n_tokens++;

    if (token == 'a' && !state->bans_a) {
        verdict->kind = TENON_ROLL_BACK;
        verdict->n_tokens = 1;
        verdict->note = NOTE;
    } else if (state->n_tokens >= N_TOKENS) {
        verdict->kind = TENON_STOP;
        verdict->reason = logprob < 0 ? "enough" : "no_logprob";
    }
    return TENON_OK;
}

static void wind_back(struct tenon_state *state, uint32_t n_tokens)
{
    state->n_tokens -= n_tokens;
}

static void recall(struct tenon_state *state, uint64_t note)
{
    state->bans_a = note == NOTE;
}

static const void *extension(const char *id)
{
    static const char *const fields[] = {"wary", NULL};
    static const struct tenon_processor processor = {
        .size = TENON_PROCESSOR_SIZE,
        .fields = fields,
        .open = open_strategy,
        .close = close_strategy,
        .begin = begin,
        .end = end,
        .adjust = adjust,
        .accept = accept,
        .wind_back = wind_back,
        .clone = clone_state,
        .recall = recall,
    };

    return strcmp(id, TENON_PROCESSOR_ID) == 0 ? &processor : NULL;
}

const struct tenon_plugin *tenon_plugin_entry(const struct tenon_host *host,
                                              struct tenon_error *err)
{
    static const char *const features[] = {TENON_PROCESSOR_ID, NULL};
    static const struct tenon_plugin plugin = {
        .size = TENON_PLUGIN_SIZE,
        .abi = TENON_ABI_MAJOR,
        .kind = TENON_KIND_LOGIT_PROCESSOR,
        .name = "wary",
        .version = "1.0",
        .features = features,
        .extension = extension,
    };

    (void)host, (void)err;
    return &plugin;
}
