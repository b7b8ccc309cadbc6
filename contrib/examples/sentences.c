/* A logit processor. With "max_sentences": 2 in a request, the model must end after two sentences.
 *
 *     cc -shared -fPIC $(pkg-config --cflags tenon) sentences.c -o sentences.so
 */
#include <tenon/processor.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct tenon_strategy {
    const uint8_t *flags;
    uint32_t end_token;
};

struct tenon_state {
    const struct tenon_strategy *strategy;
    uint32_t limit;
    uint32_t n_tokens;
    uint32_t n_ends;
    uint32_t ends[100]; /* n_tokens after each sentence, so that it can be wound back */
};

static int32_t refuse(struct tenon_error *err, int32_t status, const char *message)
{
    snprintf(err->message, sizeof err->message, "%s", message);
    return err->status = status;
}

static int32_t open_strategy(const struct tenon_host *host,
                             const struct tenon_vocabulary *vocabulary, struct tenon_strategy **out,
                             struct tenon_error *err)
{
    uint32_t token = 0;

    (void)host;
    while (token < vocabulary->n_tokens && !(vocabulary->flags[token] & TENON_TOKEN_END))
        token++;
    if (token == vocabulary->n_tokens)
        return refuse(err, TENON_EUNSUPPORTED, "the model has no end token");

    *out = malloc(sizeof **out);
    if (!*out)
        return refuse(err, TENON_ENOMEM, "out of memory");
    **out = (struct tenon_strategy){vocabulary->flags, token};
    return TENON_OK;
}

static void close_strategy(struct tenon_strategy *strategy)
{
    free(strategy);
}

static int32_t clone_state(const struct tenon_state *state, struct tenon_state **copy,
                           struct tenon_error *err)
{
    *copy = malloc(sizeof **copy);
    if (!*copy)
        return refuse(err, TENON_ENOMEM, "out of memory");
    **copy = *state;
    return TENON_OK;
}

static int32_t begin(struct tenon_strategy *strategy, const struct tenon_request *request,
                     struct tenon_state **state, uint32_t *needs, struct tenon_error *err)
{
    char *rest;

    if (!request->values[0])
        return TENON_OK; /* with no state, this request costs nothing more */

    long limit = strtol(request->values[0], &rest, 10);
    if (*rest || limit < 1 || limit > 100)
        return refuse(err, TENON_EINVAL, "`max_sentences` must be a whole number from 1 to 100");

    *needs = 0;
    return clone_state(&(struct tenon_state){.strategy = strategy, .limit = limit}, state, err);
}

static void end(struct tenon_state *state)
{
    free(state);
}

static int32_t adjust(struct tenon_state *state, float *logits, struct tenon_edit *edit,
                      struct tenon_error *err)
{
    (void)logits, (void)err;
    if (state->n_ends == state->limit)
        edit->forced = state->strategy->end_token;
    return TENON_OK;
}

static int32_t accept(struct tenon_state *state, uint32_t token, float logprob,
                      struct tenon_verdict *verdict, struct tenon_error *err)
{
    (void)logprob, (void)verdict, (void)err;
    state->n_tokens++;
    if (state->strategy->flags[token] & TENON_TOKEN_SENTENCE_END && state->n_ends < state->limit)
        state->ends[state->n_ends++] = state->n_tokens;
    return TENON_OK;
}

static void wind_back(struct tenon_state *state, uint32_t n_tokens)
{
    state->n_tokens -= n_tokens;
    while (state->n_ends > 0 && state->ends[state->n_ends - 1] > state->n_tokens)
        state->n_ends--;
}

static const void *extension(const char *id)
{
    static const char *const fields[] = {"max_sentences", NULL};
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
        .name = "sentences",
        .version = "1.0",
        .features = features,
        .extension = extension,
    };

    (void)host, (void)err;
    return &plugin;
}
