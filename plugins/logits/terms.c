#include "terms.h"

#include "values.h"

#include <math.h>
#include <string.h>

enum {
    MAX_PRESENCE = 2, /* and frequency, as at OpenAI */
    MAX_OBJECT_BIAS = 100,
    MAX_LIST_BIAS = 1000000,
    MAX_FACTOR = 1000,
    LLAMA_CPP_LAST_N = 64,
};

const char *const TERM_NAMES[N_TERMS + 1] = {
    [TERM_PRESENCE] = "presence_penalty",
    [TERM_FREQUENCY] = "frequency_penalty",
    [TERM_REPETITION] = "repetition_penalty",
    [TERM_REPEAT] = "repeat_penalty",
    [TERM_REPEAT_LAST_N] = "repeat_last_n",
    [TERM_LOGIT_BIAS] = "logit_bias",
    [TERM_ALLOWED] = "allowed_token_ids",
    [TERM_DRY_MULTIPLIER] = "dry_multiplier",
    [TERM_DRY_BASE] = "dry_base",
    [TERM_DRY_ALLOWED_LENGTH] = "dry_allowed_length",
    [TERM_DRY_LAST_N] = "dry_penalty_last_n",
    [TERM_DRY_BREAKERS] = "dry_sequence_breakers",
    [TERM_TOP_N_SIGMA] = "top_n_sigma",
};

/* One penalty under two names, each with the reach that it has where it comes from. */
static void read_repetition(const struct value *values, struct terms *terms)
{
    float repeat = 1;

    terms->repetition = 1;
    value_number(values[TERM_REPETITION], 1.0 / MAX_FACTOR, MAX_FACTOR, &terms->repetition);
    value_number(values[TERM_REPEAT], 1.0 / MAX_FACTOR, MAX_FACTOR, &repeat);

    terms->repetition_last_n = terms->repetition == 1 ? LLAMA_CPP_LAST_N : UINT32_MAX;
    value_limit(values[TERM_REPEAT_LAST_N], &terms->repetition_last_n);

    if (terms->repetition == 1)
        terms->repetition = repeat;
    else if (repeat != 1 && repeat != terms->repetition)
        value_fail(values[TERM_REPEAT], "and `repetition_penalty` differ: give only one");

    if (terms->repetition_last_n == 0)
        terms->repetition = 1;
}

/* `id` is negative for what is no id at all. */
static bool check_id(struct value value, double id, uint32_t n_tokens)
{
    if (id < 0)
        value_fail(value, "must name tokens by their ids, which /tokenize gives");
    else if (id >= n_tokens)
        value_fail(value, "names token %.0f, but the ids end at %u", id, n_tokens - 1);
    return id >= 0 && id < n_tokens;
}

static double id_of_number(const json_t *json)
{
    return is_whole_number(json, 0, INFINITY) ? json_number_value(json) : -1;
}

static double id_of_key(const char *key)
{
    return key[0] && key[strspn(key, "0123456789")] == '\0' ? strtod(key, NULL) : -1;
}

static void add_bias(struct value value, uint32_t token, const json_t *amount, int limit,
                     struct tally *sums)
{
    if (json_is_false(amount))
        *tally_at(sums, token) = -INFINITY;
    else if (json_is_number(amount) && fabs(json_number_value(amount)) <= limit)
        *tally_at(sums, token) += (float)json_number_value(amount);
    else
        value_fail(value, "of token %u must be a number from %d to %d, or false", token, -limit,
                   limit);
}

static void sum_biases(struct value value, json_t *json, uint32_t n_tokens, struct tally *sums)
{
    const char *key;
    json_t *item;

    if (json && !json_is_object(json) && !json_is_array(json))
        value_fail(value, "must be an object of ids and biases, or a list of [id, bias]");

    json_object_foreach (json, key, item) {
        if (check_id(value, id_of_key(key), n_tokens))
            add_bias(value, (uint32_t)id_of_key(key), item, MAX_OBJECT_BIAS, sums);
    }

    for (size_t i = 0; i < json_array_size(json); i++) {
        const json_t *pair = json_array_get(json, i);
        double id = id_of_number(json_array_get(pair, 0));

        if (json_array_size(pair) != 2)
            value_fail(value, "must hold pairs of [id, bias], and item %zu is none", i);
        else if (check_id(value, id, n_tokens))
            add_bias(value, (uint32_t)id, json_array_get(pair, 1), MAX_LIST_BIAS, sums);
    }
}

static void read_allowed(struct value value, uint32_t n_tokens, struct terms *terms)
{
    json_t *json = value_parse(value);

    if (json && !json_is_array(json))
        value_fail(value, "must be a list of token ids");

    if (json_array_size(json) > 0) {
        terms->allowed = calloc(TENON_MASK_WORDS(n_tokens), sizeof *terms->allowed);
        if (!terms->allowed)
            value_fail_memory(value);
    }

    for (size_t i = 0; terms->allowed && i < json_array_size(json); i++) {
        double id = id_of_number(json_array_get(json, i));

        if (check_id(value, id, n_tokens))
            terms->allowed[(uint32_t)id / 32] |= UINT32_C(1) << (uint32_t)id % 32;
    }
    json_decref(json);
}

static bool leaves_a_token(const uint32_t *allowed, uint32_t n_tokens, const struct tally *sums)
{
    for (uint32_t token = 0; token < n_tokens; token++) {
        bool banned = sums->places[token] && isinf(sums->values[sums->places[token] - 1]);

        if (!banned && (!allowed || allowed[token / 32] >> token % 32 & 1))
            return true;
    }
    return false;
}

static void read_biases(struct value value, uint32_t n_tokens, struct tally *sums,
                        struct terms *terms)
{
    json_t *json = value_parse(value);

    tally_reset(sums);
    sum_biases(value, json, n_tokens, sums);
    json_decref(json);

    for (uint32_t i = 0; i < sums->len; i++) {
        struct bias bias = {sums->tokens[i], sums->values[i]};

        if (bias.amount != 0 && !stack_push(&terms->biases, &bias, 1, sizeof bias))
            value_fail_memory(value);
    }

    if (!leaves_a_token(terms->allowed, n_tokens, sums))
        value_fail(value, "bans every token that could be picked");
}

static void read_breakers(struct value value, struct dry *dry)
{
    static const struct breaker usual[] = {{1, "\n"}, {1, ":"}, {1, "\""}, {1, "*"}};
    json_t *json = value_parse(value);

    if (!json) {
        memcpy(dry->breakers, usual, sizeof usual);
        dry->n_breakers = COUNT(usual);
    } else if (!json_is_array(json) || json_array_size(json) > MAX_BREAKERS) {
        value_fail(value, "must be a list of at most %d strings", MAX_BREAKERS);
    }

    for (size_t i = 0; i < json_array_size(json) && i < MAX_BREAKERS; i++) {
        const json_t *text = json_array_get(json, i);
        size_t len = json_string_length(text);

        if (!json_is_string(text) || len > MAX_BREAKER_BYTES) {
            value_fail(value, "must hold strings of at most %d bytes", MAX_BREAKER_BYTES);
        } else if (len > 0) {
            memcpy(dry->breakers[dry->n_breakers].bytes, json_string_value(text), len);
            dry->breakers[dry->n_breakers++].len = (uint32_t)len;
        }
    }
    json_decref(json);
}

static void read_dry(const struct value *values, struct dry *dry)
{
    dry->base = 1.75f;
    dry->allowed_length = 2;
    dry->last_n = LLAMA_CPP_LAST_N;

    value_number(values[TERM_DRY_MULTIPLIER], 0, MAX_FACTOR, &dry->multiplier);
    value_number(values[TERM_DRY_BASE], 0, MAX_FACTOR, &dry->base);
    value_count(values[TERM_DRY_ALLOWED_LENGTH], 0, INT32_MAX, &dry->allowed_length);
    value_limit(values[TERM_DRY_LAST_N], &dry->last_n);
    read_breakers(values[TERM_DRY_BREAKERS], dry);

    if (dry->base < 1 || dry->last_n == 0)
        dry->multiplier = 0;
}

static bool are_neutral(const struct terms *terms)
{
    return terms->presence == 0 && terms->frequency == 0 && terms->repetition == 1 &&
           terms->top_n_sigma == 0 && terms->biases.len == 0 && !terms->allowed &&
           terms->dry.multiplier == 0;
}

int32_t terms_new(const char *const *texts, uint32_t n_tokens, struct tally *scratch,
                  struct terms **out, struct tenon_error *err)
{
    struct reader reader = {.err = err};
    struct value values[N_TERMS];
    struct terms *terms = calloc(1, sizeof *terms);

    *out = NULL;
    if (!terms)
        return fail_memory(err);
    terms->n_holders = 1;

    for (size_t i = 0; i < N_TERMS; i++)
        values[i] = (struct value){&reader, TERM_NAMES[i], texts[i]};

    value_number(values[TERM_PRESENCE], -MAX_PRESENCE, MAX_PRESENCE, &terms->presence);
    value_number(values[TERM_FREQUENCY], -MAX_PRESENCE, MAX_PRESENCE, &terms->frequency);
    read_repetition(values, terms);
    read_allowed(values[TERM_ALLOWED], n_tokens, terms);
    read_biases(values[TERM_LOGIT_BIAS], n_tokens, scratch, terms);
    read_dry(values, &terms->dry);

    value_number(values[TERM_TOP_N_SIGMA], -1, MAX_FACTOR, &terms->top_n_sigma);
    terms->top_n_sigma = fmaxf(terms->top_n_sigma, 0);

    if (reader.status == TENON_OK && !are_neutral(terms))
        *out = terms;
    else
        terms_unref(terms);
    return reader.status;
}

void terms_unref(struct terms *terms)
{
    if (!terms || --terms->n_holders > 0)
        return;

    stack_clear(&terms->biases);
    free(terms->allowed);
    free(terms);
}
