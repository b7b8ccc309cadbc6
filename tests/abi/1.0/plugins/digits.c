/* A grammar. With "digits": 6 in a request, the output is exactly six digits.
 *
 *     cc -shared -fPIC $(pkg-config --cflags tenon) digits.c -o digits.so
 */
#include <tenon/grammar.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct tenon_rules {
    const struct tenon_vocabulary *vocabulary;
    uint32_t n_digits;
};

struct tenon_state {
    const struct tenon_rules *rules;
    uint32_t n_tokens;
    uint32_t left[101]; /* the digits still to come, after each count of tokens */
};

static int32_t refuse(struct tenon_error *err, int32_t status, const char *message)
{
    snprintf(err->message, sizeof err->message, "%s", message);
    return err->status = status;
}

/* The vocabulary is all that it keeps for a model. */
static int32_t open_strategy(const struct tenon_host *host,
                             const struct tenon_vocabulary *vocabulary, struct tenon_strategy **out,
                             struct tenon_error *err)
{
    (void)host, (void)err;
    *out = (struct tenon_strategy *)vocabulary;
    return TENON_OK;
}

static void close_strategy(struct tenon_strategy *strategy)
{
    (void)strategy;
}

static int32_t compile(struct tenon_strategy *strategy, const char *const *values,
                       struct tenon_rules **rules, struct tenon_error *err)
{
    char *rest;

    if (!values[0])
        return TENON_OK;

    long n_digits = strtol(values[0], &rest, 10);
    if (*rest || n_digits < 1 || n_digits > 100)
        return refuse(err, TENON_EINVAL, "`digits` must be a whole number from 1 to 100");

    *rules = malloc(sizeof **rules);
    if (!*rules)
        return refuse(err, TENON_ENOMEM, "out of memory");
    **rules = (struct tenon_rules){(const struct tenon_vocabulary *)strategy, n_digits};
    return TENON_OK;
}

static void free_rules(struct tenon_rules *rules)
{
    free(rules);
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

static int32_t begin(struct tenon_rules *rules, struct tenon_state **state, struct tenon_error *err)
{
    return clone_state(&(struct tenon_state){.rules = rules, .left = {rules->n_digits}}, state,
                       err);
}

static void end(struct tenon_state *state)
{
    free(state);
}

/* The digits that a token adds, or 0 if it may not come next. */
static uint32_t digits_of(const struct tenon_state *state, uint32_t token)
{
    const struct tenon_vocabulary *vocabulary = state->rules->vocabulary;
    uint32_t len = vocabulary->offsets[token + 1] - vocabulary->offsets[token];

    for (uint32_t i = vocabulary->offsets[token]; i < vocabulary->offsets[token + 1]; i++) {
        if (vocabulary->bytes[i] < '0' || vocabulary->bytes[i] > '9')
            return 0;
    }
    return len <= state->left[state->n_tokens] ? len : 0;
}

static int32_t fill_mask(struct tenon_state *state, uint32_t *allowed, struct tenon_error *err)
{
    uint32_t n_tokens = state->rules->vocabulary->n_tokens;

    (void)err;
    memset(allowed, 0, TENON_MASK_WORDS(n_tokens) * sizeof *allowed);
    for (uint32_t token = 0; token < n_tokens; token++) {
        if (digits_of(state, token) > 0)
            allowed[token / 32] |= UINT32_C(1) << token % 32;
    }
    return TENON_OK;
}

static int32_t consume(struct tenon_state *state, uint32_t token, struct tenon_error *err)
{
    uint32_t n_digits = digits_of(state, token);

    if (n_digits == 0)
        return refuse(err, TENON_EINVAL, "that token is not allowed here");

    state->left[state->n_tokens + 1] = state->left[state->n_tokens] - n_digits;
    state->n_tokens++;
    return TENON_OK;
}

static void wind_back(struct tenon_state *state, uint32_t n_tokens)
{
    state->n_tokens -= n_tokens;
}

static int32_t can_stop(struct tenon_state *state)
{
    return state->left[state->n_tokens] == 0;
}

static const void *extension(const char *id)
{
    static const char *const fields[] = {"digits", NULL};
    static const struct tenon_grammar grammar = {
        .size = TENON_GRAMMAR_SIZE,
        .fields = fields,
        .open = open_strategy,
        .close = close_strategy,
        .compile = compile,
        .free_rules = free_rules,
        .begin = begin,
        .end = end,
        .fill_mask = fill_mask,
        .consume = consume,
        .wind_back = wind_back,
        .clone = clone_state,
        .can_stop = can_stop,
    };

    return strcmp(id, TENON_GRAMMAR_ID) == 0 ? &grammar : NULL;
}

const struct tenon_plugin *tenon_plugin_entry(const struct tenon_host *host,
                                              struct tenon_error *err)
{
    static const char *const features[] = {TENON_GRAMMAR_ID, NULL};
    static const struct tenon_plugin plugin = {
        .size = TENON_PLUGIN_SIZE,
        .abi = TENON_ABI_MAJOR,
        .kind = TENON_KIND_GRAMMAR,
        .name = "digits",
        .version = "1.0",
        .features = features,
        .extension = extension,
    };

    (void)host, (void)err;
    return &plugin;
}
