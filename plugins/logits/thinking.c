/* The thinking plugin: ends a model's thinking at a budget and, with steering, at a good place and
 * as soon as it has nothing more to find.
 */
#include "loops.h"

#include <math.h>
#include <stdlib.h>

#define NO_BUDGET UINT32_MAX

enum { FENCE_TICKS = 3 };

/* The budget, under the names that vLLM and llama.cpp give it too. The first that is given counts.
 */
static const char *const FIELDS[] = {
    "thinking_steering",
    "thinking_budget",
    "thinking_token_budget",
    "reasoning_budget",
    "thinking_budget_tokens",
    "reasoning_budget_tokens",
    NULL,
};
enum { FIELD_STEERING, FIRST_BUDGET_FIELD, N_FIELDS = COUNT(FIELDS) - 1 };

struct tenon_strategy {
    const struct tenon_vocabulary *vocabulary;
    uint32_t budget;
    bool steers;
    uint32_t max_wait; /* for the end of a sentence */
    uint32_t max_word; /* and after that, for the end of a word */
    float confidence;
    uint32_t confident_run;
    uint32_t min_thought; /* before confidence counts */
    struct loop_rules rules;
};

/* Where things stand after a token. */
struct moment {
    uint32_t n_thought;
    uint32_t n_confident; /* in a row */
    uint32_t n_waited;    /* since it was time to close */
    uint8_t flags;        /* of the token */
    uint8_t n_ticks;      /* backticks in a row, up to a fence */
    bool in_fence;
    bool thinking;
    bool closing;
    bool has_closed;
};

struct tenon_state {
    const struct tenon_strategy *strategy;
    uint32_t budget;
    bool steers;
    struct stack moments; /* the start, and one for each token */
    struct trail trail;   /* only with steering */
    uint32_t biased[2];
};

static int32_t open_strategy(const struct tenon_host *host,
                             const struct tenon_vocabulary *vocabulary, struct tenon_strategy **out,
                             struct tenon_error *err)
{
    struct reader reader = {.err = err};
    struct tenon_strategy read = {
        .vocabulary = vocabulary,
        .budget = NO_BUDGET,
        .max_wait = 64,
        .max_word = 16,
        .confidence = 0.95f,
        .confident_run = 30,
        .min_thought = 400,
    };

    value_limit(value_of_setting(&reader, host, "budget"), &read.budget);
    value_flag(value_of_setting(&reader, host, "steering"), &read.steers);
    value_count(value_of_setting(&reader, host, "max_wait_tokens"), 0, INT32_MAX, &read.max_wait);
    value_count(value_of_setting(&reader, host, "max_word_tokens"), 0, INT32_MAX, &read.max_word);
    value_number(value_of_setting(&reader, host, "confidence"), 0, 1, &read.confidence);
    value_count(value_of_setting(&reader, host, "confident_tokens"), 1, INT32_MAX,
                &read.confident_run);
    value_count(value_of_setting(&reader, host, "min_thought_tokens"), 0, INT32_MAX,
                &read.min_thought);
    loop_rules_read(&reader, host, &read.rules);
    if (reader.status != TENON_OK)
        return reader.status;

    *out = malloc(sizeof **out);
    if (!*out)
        return fail_memory(err);
    **out = read;
    return TENON_OK;
}

static void close_strategy(struct tenon_strategy *strategy)
{
    free(strategy);
}

static void end(struct tenon_state *state)
{
    stack_clear(&state->moments);
    trail_clear(&state->trail);
    free(state);
}

static struct moment opening(const struct tenon_state *state, struct moment before)
{
    return (struct moment){
        .n_thought = before.n_thought,
        .flags = TENON_TOKEN_SENTENCE_END,
        .thinking = true,
        .closing = before.n_thought >= state->budget,
    };
}

static int32_t begin(struct tenon_strategy *strategy, const struct tenon_request *request,
                     struct tenon_state **out, uint32_t *needs, struct tenon_error *err)
{
    struct tenon_state asked = {strategy, strategy->budget, strategy->steers,
                                .trail.vocabulary = strategy->vocabulary};
    struct reader reader = {.err = err};
    struct moment start = {0};

    value_flag((struct value){&reader, FIELDS[FIELD_STEERING], request->values[FIELD_STEERING]},
               &asked.steers);
    for (size_t i = N_FIELDS - 1; i >= FIRST_BUDGET_FIELD; i--)
        value_limit((struct value){&reader, FIELDS[i], request->values[i]}, &asked.budget);

    if (reader.status != TENON_OK || strategy->vocabulary->think_end == TENON_NO_TOKEN ||
        (asked.budget == NO_BUDGET && !asked.steers))
        return reader.status;

    struct tenon_state *state = malloc(sizeof *state);
    if (!state)
        return fail_memory(err);
    *state = asked;

    if (request->in_thinking)
        start = opening(state, start);
    if (!stack_push(&state->moments, &start, 1, sizeof start)) {
        end(state);
        return fail_memory(err);
    }

    *needs = state->steers ? TENON_NEEDS_LOGITS | TENON_NEEDS_LOGPROB : 0;
    *out = state;
    return TENON_OK;
}

static struct moment last_moment(const struct tenon_state *state)
{
    return ((const struct moment *)state->moments.items)[state->moments.len - 1];
}

/* Only the next token shows whether a word has ended, so ask the model what that would be. */
static bool is_mid_word(const struct tenon_vocabulary *vocabulary, struct moment now,
                        const float *logits)
{
    uint32_t best = 0;

    if (!(now.flags & TENON_TOKEN_ENDS_IN_WORD))
        return false;

    for (uint32_t token = 1; token < vocabulary->n_tokens; token++)
        best = logits[token] > logits[best] ? token : best;
    return vocabulary->flags[best] & TENON_TOKEN_MID_WORD;
}

static bool is_place_to_close(const struct tenon_strategy *strategy, struct moment now,
                              const float *logits)
{
    if (now.flags & TENON_TOKEN_SENTENCE_END && !now.in_fence)
        return true;
    if (now.n_waited < strategy->max_wait)
        return false;

    return now.n_waited - strategy->max_wait >= strategy->max_word ||
           !is_mid_word(strategy->vocabulary, now, logits);
}

static int32_t adjust(struct tenon_state *state, float *logits, struct tenon_edit *edit,
                      struct tenon_error *err)
{
    static const float demotions[] = {-DEMOTION, -DEMOTION};
    const struct tenon_vocabulary *vocabulary = state->strategy->vocabulary;
    struct moment now = last_moment(state);

    (void)err;
    if (now.closing && (!state->steers || is_place_to_close(state->strategy, now, logits))) {
        edit->forced = vocabulary->think_end;
        return TENON_OK;
    }
    if (!state->steers)
        return TENON_OK;

    if (now.has_closed || (now.thinking && now.flags & TENON_TOKEN_ENDS_IN_WORD))
        state->biased[edit->n_biases++] = vocabulary->think_end;
    if (now.has_closed)
        state->biased[edit->n_biases++] = vocabulary->think_start;

    edit->biased = state->biased;
    edit->biases = demotions;
    return TENON_OK;
}

static void follow_fences(const struct tenon_vocabulary *vocabulary, uint32_t token,
                          struct moment *now)
{
    uint32_t len;
    const char *bytes = token_bytes(vocabulary, token, &len);

    for (uint32_t i = 0; i < len; i++) {
        if (bytes[i] != '`')
            now->n_ticks = 0;
        else if (now->n_ticks < FENCE_TICKS && ++now->n_ticks == FENCE_TICKS)
            now->in_fence = !now->in_fence;
    }
}

static bool has_nothing_to_add(const struct tenon_state *state, struct moment now)
{
    const struct tenon_strategy *strategy = state->strategy;
    uint32_t start;

    return (now.n_thought >= strategy->min_thought && now.n_confident >= strategy->confident_run) ||
           trail_find_loop(&state->trail, &strategy->rules, &start);
}

static struct moment after_thought(const struct tenon_state *state, struct moment now,
                                   uint32_t token, float logprob)
{
    const struct tenon_strategy *strategy = state->strategy;

    now.n_thought++;
    now.n_confident = logprob >= logf(strategy->confidence) ? now.n_confident + 1 : 0;
    now.flags = strategy->vocabulary->flags[token];
    follow_fences(strategy->vocabulary, token, &now);

    if (now.closing)
        now.n_waited++;
    else
        now.closing =
            now.n_thought >= state->budget || (state->steers && has_nothing_to_add(state, now));
    return now;
}

static int32_t accept(struct tenon_state *state, uint32_t token, float logprob,
                      struct tenon_verdict *verdict, struct tenon_error *err)
{
    const struct tenon_vocabulary *vocabulary = state->strategy->vocabulary;
    struct moment now = last_moment(state);

    (void)verdict;
    if (state->steers && !trail_push(&state->trail, token))
        return fail_memory(err);

    if (token == vocabulary->think_end)
        now = (struct moment){.n_thought = now.n_thought, .has_closed = true};
    else if (now.thinking)
        now = after_thought(state, now, token, logprob);
    else if (token == vocabulary->think_start)
        now = opening(state, now);

    return stack_push(&state->moments, &now, 1, sizeof now) ? TENON_OK : fail_memory(err);
}

static void wind_back(struct tenon_state *state, uint32_t n_tokens)
{
    state->moments.len -= n_tokens;
    if (state->steers)
        trail_wind_back(&state->trail, n_tokens);
}

static int32_t clone_state(const struct tenon_state *state, struct tenon_state **out,
                           struct tenon_error *err)
{
    struct tenon_state *copy = calloc(1, sizeof *copy);

    if (!copy)
        return fail_memory(err);

    copy->strategy = state->strategy;
    copy->budget = state->budget;
    copy->steers = state->steers;

    if (!stack_copy(&copy->moments, &state->moments, sizeof(struct moment)) ||
        !trail_copy(&copy->trail, &state->trail)) {
        end(copy);
        return fail_memory(err);
    }
    *out = copy;
    return TENON_OK;
}

const struct tenon_plugin *tenon_plugin_entry(const struct tenon_host *host,
                                              struct tenon_error *err)
{
    static const struct tenon_processor table = {
        .size = TENON_PROCESSOR_SIZE,
        .fields = FIELDS,
        .open = open_strategy,
        .close = close_strategy,
        .begin = begin,
        .end = end,
        .adjust = adjust,
        .accept = accept,
        .wind_back = wind_back,
        .clone = clone_state,
    };

    return offer_to(host, "thinking", TENON_KIND_LOGIT_PROCESSOR, &table, NULL, err);
}
