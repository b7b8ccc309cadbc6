/* The watchdog plugin: rolls a looping output back and steers it elsewhere, or else stops it. */
#include "loops.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_ROLLBACKS = 16 };

struct tenon_strategy {
    const struct tenon_vocabulary *vocabulary;
    bool enabled; /* for requests that do not say */
    uint32_t max_rollbacks;
    uint32_t max_sentence; /* how far before a loop to look for the start of its sentence */
    struct loop_rules rules;
};

/* What one rollback left behind. */
struct ban {
    uint32_t position;
    uint32_t token;
};

struct tenon_state {
    const struct tenon_strategy *strategy;
    struct loop_rules rules;
    struct trail trail;
    struct stack settled; /* after each token: how many had been let go, whatever the bans */

    uint32_t n_bans;
    struct ban bans[MAX_ROLLBACKS];

    uint32_t biased[MAX_ROLLBACKS];
    float biases[MAX_ROLLBACKS];
};

static int32_t open_strategy(const struct tenon_host *host,
                             const struct tenon_vocabulary *vocabulary, struct tenon_strategy **out,
                             struct tenon_error *err)
{
    struct tenon_strategy read = {.vocabulary = vocabulary, .max_rollbacks = 2, .max_sentence = 64};
    struct reader reader = {.err = err};

    value_flag(value_of_setting(&reader, host, "enabled"), &read.enabled);
    value_count(value_of_setting(&reader, host, "max_rollbacks"), 0, MAX_ROLLBACKS,
                &read.max_rollbacks);
    value_count(value_of_setting(&reader, host, "max_sentence_tokens"), 0, MAX_SPAN,
                &read.max_sentence);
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

static void read_member(struct value field, const json_t *object, const char *key, uint32_t max,
                        uint32_t *out)
{
    const json_t *member = json_object_get(object, key);

    if (is_whole_number(member, 0, max))
        *out = (uint32_t)json_number_value(member);
    else if (member && !json_is_null(member))
        value_fail(field, "needs a whole number from 0 to %u as `%s`", max, key);
}

/* As in vLLM, a largest size of 0 turns it off, and a smallest size of 0 means 1. */
static bool read_sizes(struct value field, const json_t *object, struct loop_rules *rules)
{
    read_member(field, object, "min_pattern_size", MAX_PATTERN, &rules->min_pattern);
    read_member(field, object, "max_pattern_size", MAX_PATTERN, &rules->max_pattern);
    read_member(field, object, "min_count", MAX_SPAN, &rules->min_count);

    if (rules->max_pattern == 0)
        return false;
    if (rules->min_pattern == 0)
        rules->min_pattern = 1;
    if (!json_is_number(json_object_get(object, "min_pattern_size")) &&
        rules->min_pattern > rules->max_pattern)
        rules->min_pattern = rules->max_pattern;

    if (rules->min_count < 2)
        value_fail(field, "needs a `min_count` of at least 2");
    loop_rules_check(field.reader, rules);
    return true;
}

static void end(struct tenon_state *state)
{
    trail_clear(&state->trail);
    stack_clear(&state->settled);
    free(state);
}

static const char *const FIELDS[] = {"repetition_detection", NULL};

static int32_t begin(struct tenon_strategy *strategy, const struct tenon_request *request,
                     struct tenon_state **out, uint32_t *needs, struct tenon_error *err)
{
    struct reader reader = {.err = err};
    struct value field = {&reader, FIELDS[0], request->values[0]};
    struct loop_rules rules = strategy->rules;
    json_t *json = value_parse(field);
    bool enabled = json ? json_is_true(json) : strategy->enabled;

    if (json_is_object(json))
        enabled = read_sizes(field, json, &rules);
    else if (json && !json_is_boolean(json))
        value_fail(field, "must be an object, true or false");
    json_decref(json);

    if (reader.status != TENON_OK || !enabled)
        return reader.status;

    *out = malloc(sizeof **out);
    if (!*out)
        return fail_memory(err);

    **out = (struct tenon_state){strategy, rules, .trail.vocabulary = strategy->vocabulary};
    *needs = TENON_NEEDS_VERDICTS;
    return TENON_OK;
}

static int32_t adjust(struct tenon_state *state, float *logits, struct tenon_edit *edit,
                      struct tenon_error *err)
{
    (void)logits, (void)err;
    for (uint32_t i = 0; i < state->n_bans; i++) {
        if (state->bans[i].position == state->trail.tokens.len) {
            state->biased[edit->n_biases] = state->bans[i].token;
            state->biases[edit->n_biases++] = -DEMOTION;
        }
    }

    edit->biased = state->biased;
    edit->biases = state->biases;
    return TENON_OK;
}

/* The start of the sentence that a position is in, or the position itself if that is too far. */
static uint32_t sentence_start(const struct tenon_state *state, uint32_t position)
{
    for (uint32_t at = position; position - at <= state->strategy->max_sentence; at--) {
        if (at == 0 || trail_ends_sentence(&state->trail, at - 1))
            return at;
    }
    return position;
}

static uint32_t larger(uint32_t a, uint32_t b)
{
    return a > b ? a : b;
}

/* Text before a rollback's point may have been sent while the tokens that it took back were there.
 */
static uint32_t not_before_bans(const struct tenon_state *state, uint32_t position, uint32_t limit)
{
    for (uint32_t i = 0; i < state->n_bans; i++)
        position = larger(position, state->bans[i].position);
    return position < limit ? position : limit;
}

static int32_t accept(struct tenon_state *state, uint32_t token, float logprob,
                      struct tenon_verdict *verdict, struct tenon_error *err)
{
    const uint32_t *settled = state->settled.items;
    uint32_t n_settled = state->settled.len > 0 ? settled[state->settled.len - 1] : 0;
    bool may_roll_back = state->n_bans < state->strategy->max_rollbacks;
    uint32_t start;

    (void)logprob;
    if (!trail_push(&state->trail, token))
        return fail_memory(err);

    uint32_t len = state->trail.tokens.len;
    bool loops = trail_find_loop(&state->trail, &state->rules, &start);

    n_settled = larger(n_settled, sentence_start(state, start));
    if (!stack_push(&state->settled, &n_settled, 1, sizeof n_settled))
        return fail_memory(err);

    if (loops && may_roll_back) {
        uint32_t kept = not_before_bans(state, n_settled, len - 1);
        uint32_t banned = ((const uint32_t *)state->trail.tokens.items)[kept];

        verdict->kind = TENON_ROLL_BACK;
        verdict->n_tokens = len - kept;
        verdict->note = kept * (UINT64_C(1) << 32) + banned;
    } else if (loops) {
        verdict->kind = TENON_STOP;
        verdict->reason = "repetition";
    } else if (may_roll_back) {
        verdict->n_open = len - not_before_bans(state, n_settled, len);
    }
    return TENON_OK;
}

static void wind_back(struct tenon_state *state, uint32_t n_tokens)
{
    trail_wind_back(&state->trail, n_tokens);
    state->settled.len -= n_tokens;
}

static void recall(struct tenon_state *state, uint64_t note)
{
    if (state->n_bans < MAX_ROLLBACKS)
        state->bans[state->n_bans++] = (struct ban){(uint32_t)(note >> 32), (uint32_t)note};
}

static int32_t clone_state(const struct tenon_state *state, struct tenon_state **out,
                           struct tenon_error *err)
{
    struct tenon_state *copy = calloc(1, sizeof *copy);

    if (!copy)
        return fail_memory(err);

    copy->strategy = state->strategy;
    copy->rules = state->rules;
    copy->n_bans = state->n_bans;
    memcpy(copy->bans, state->bans, sizeof copy->bans);

    if (!trail_copy(&copy->trail, &state->trail) ||
        !stack_copy(&copy->settled, &state->settled, sizeof(uint32_t))) {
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
        .recall = recall,
    };

    return offer_to(host, "watchdog", TENON_KIND_LOGIT_PROCESSOR, &table, NULL, err);
}
