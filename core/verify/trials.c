#include "verify/trials.h"

#include "base/array.h"
#include "base/json.h"

#include <string.h>

enum { GUESSES_PER_FIELD = 2 };

/* For fields that clients are known to send. */
static const char *const USUAL_REQUESTS[] = {
    "{\"presence_penalty\":0.5,\"frequency_penalty\":0.25}",
    "{\"repetition_penalty\":1.3}",
    "{\"repeat_penalty\":1.3,\"repeat_last_n\":8}",
    "{\"logit_bias\":{\"5\":2.5,\"7\":-100}}",
    "{\"allowed_token_ids\":[10,46,97,98,99]}",
    ("{\"dry_multiplier\":0.8,\"dry_base\":1.5,\"dry_allowed_length\":1,\"dry_penalty_last_n\":-1,"
     "\"dry_sequence_breakers\":[\"\\n\",\"a.\"]}"),
    "{\"top_n_sigma\":1}",
    "{\"thinking_budget\":20}",
    "{\"thinking_budget\":20,\"thinking_steering\":true}",
    "{\"repetition_detection\":{\"min_pattern_size\":2,\"max_pattern_size\":16,\"min_count\":3}}",
    "{\"response_format\":{\"type\":\"json_object\"}}",
    ("{\"json_schema\":{\"type\":\"array\",\"minItems\":3,\"items\":{\"type\":\"object\","
     "\"properties\":{\"name\":{\"type\":\"string\",\"maxLength\":5},\"n\":{\"type\":\"integer\"}},"
     "\"required\":[\"name\",\"n\"],\"additionalProperties\":false}}}"),
    "{\"regex\":\"([a-c]+ the [0-9]{2,4}\\\\.){2,9}\"}",
    "{\"guided_choice\":[\"yes\",\"no\",\"not yet\"]}",
    "{\"grammar\":\"root ::= \\\"(\\\" root root? \\\")\\\" | [a-z]\"}",
};

static const char *const LIKELY_VALUES[] = {
    "true", "20", "3", "0.5", "\"the cat\"", "[\" the\",\"a\"]", "[46,97,98]", "{}",
};

static const char *const ODD_VALUES[] = {
    "false",        "0",      "-1",           "4294967296",
    "1e300",        "\"\"",   "\"\\u0000\"",  "[]",
    "[null]",       "[-1]",   "[4294967296]", "[[]]",
    "[[1]]",        "[\"\"]", "{\"\":null}",  "{\"4294967296\":1}",
    "{\"type\":7}",
};

/* Begins a request and ends it again. */
static int offer(struct subject *subject, const struct trial *trial, bool *acts,
                 struct tenon_error *err)
{
    uint32_t kind = subject->library->plugin->kind;
    uint32_t prompt[N_PROMPT];
    struct parcel parcel;
    const struct tenon_request *request = subject_request(subject, trial, 0, prompt, &parcel);
    struct tenon_rules *rules = NULL;
    struct tenon_state *state = NULL;
    uint32_t needs = 0;
    int32_t status;

    call_begin(subject->library->path, err);
    if (kind == TENON_KIND_GRAMMAR)
        status = subject->grammar.compile(subject->strategy, trial->values, &rules, err);
    else if (kind == TENON_KIND_DRAFTER)
        status = subject->drafter.begin(subject->strategy, request, &state, err);
    else
        status = subject->processor.begin(subject->strategy, request, &state, &needs, err);

    *acts = status == TENON_OK && (rules || state);
    if (*acts && kind == TENON_KIND_GRAMMAR)
        subject->grammar.free_rules(rules);
    else if (*acts && kind == TENON_KIND_DRAFTER)
        subject->drafter.end(state, prompt, request->n_prompt);
    else if (*acts)
        subject->processor.end(state);

    bool is_mute = !err->message[0];
    if (call_end(status, err) == TENON_OK)
        return TENON_OK;
    if (is_mute)
        return finding(err, "it refused %s with no message", trial->text);
    return error_wrap(err, "it refused %s", trial->text);
}

static bool is_refusal(int status)
{
    return status == TENON_EINVAL || status == TENON_EUNSUPPORTED || status == TENON_ELIMIT;
}

/* TENON_ENOTFOUND if it has a field that the plugin does not take. */
static int read_trial(struct subject *subject, const char *text, struct trial *trial,
                      struct tenon_error *err)
{
    json_t *object;
    const char *key;
    json_t *value;
    int status = jsonx_parse(text, strlen(text), &object, err);

    *trial = (struct trial){.text = text};
    if (status != TENON_OK)
        return error_wrap(err, "the request %s is not JSON", text);
    if (!json_is_object(object))
        status = fail(err, TENON_EINVAL, "the request %s is not a JSON object", text);

    json_object_foreach (object, key, value) {
        struct buf compact = {0};
        size_t i = 0;

        while (subject->fields[i] && strcmp(subject->fields[i], key) != 0)
            i++;
        jsonx_append(&compact, value);

        if (!subject->fields[i])
            status = fail(err, TENON_ENOTFOUND, "it takes no field named %s", key);
        else if (compact.failed)
            status = fail_memory(err);
        else if (!json_is_null(value))
            trial->values[i] = arena_copy(&subject->arena, compact.data, compact.len);
        buf_free(&compact);
    }
    json_decref(object);
    return status;
}

static int make_trial(struct subject *subject, size_t field, const char *value, struct trial *trial,
                      struct tenon_error *err)
{
    *trial = (struct trial){
        .text = arena_printf(&subject->arena, "{\"%s\":%s}", subject->fields[field], value),
    };
    trial->values[field] = value;
    return trial->text ? TENON_OK : fail_memory(err);
}

/* A guess that is refused was a bad guess, and no fault of the plugin's. */
static int keep_if_it_acts(struct subject *subject, const struct trial *trial,
                           struct tenon_error *err)
{
    bool acts;
    int status = offer(subject, trial, &acts, err);

    if (acts && subject->n_trials < MAX_TRIALS)
        subject->trials[subject->n_trials++] = *trial;
    return is_refusal(status) ? TENON_OK : status;
}

static int guess_values(struct subject *subject, size_t field, struct tenon_error *err)
{
    uint32_t enough = subject->n_trials + GUESSES_PER_FIELD;
    int status = TENON_OK;

    for (uint32_t i = 0; i < subject->n_trials; i++) {
        if (subject->trials[i].values[field])
            return TENON_OK;
    }

    for (size_t i = 0; status == TENON_OK && i < COUNT(LIKELY_VALUES); i++) {
        struct trial trial;

        status = make_trial(subject, field, LIKELY_VALUES[i], &trial, err);
        if (status == TENON_OK && subject->n_trials < enough)
            status = keep_if_it_acts(subject, &trial, err);
    }
    return status;
}

static int guess(struct subject *subject, struct tenon_error *err)
{
    struct trial trial = {.text = "{}"};
    int status = keep_if_it_acts(subject, &trial, err);

    for (size_t i = 0; status == TENON_OK && i < COUNT(USUAL_REQUESTS); i++) {
        if (read_trial(subject, USUAL_REQUESTS[i], &trial, err) == TENON_OK)
            status = keep_if_it_acts(subject, &trial, err);
    }
    for (size_t i = 0; status == TENON_OK && subject->fields[i]; i++)
        status = guess_values(subject, i, err);

    if (status == TENON_OK && subject->n_trials == 0)
        return finding(err, "it acts on no request that could be guessed: give one with --request");
    return status;
}

int trials_find(struct subject *subject, struct tenon_error *err)
{
    const struct text_list *given = &subject->options->requests;

    if (given->len == 0)
        return guess(subject, err);
    if (given->len > MAX_TRIALS)
        return fail(err, TENON_ELIMIT, "at most %d requests can be given", MAX_TRIALS);

    for (size_t i = 0; i < given->len; i++) {
        struct trial *trial = &subject->trials[subject->n_trials++];
        bool acts = false;

        if (read_trial(subject, given->items[i], trial, err) != TENON_OK ||
            offer(subject, trial, &acts, err) != TENON_OK)
            return error_status(err);
        if (!acts)
            return finding(err, "it does not act on the request %s", trial->text);
    }
    return TENON_OK;
}

int trials_check_odd_values(struct subject *subject, struct tenon_error *err)
{
    for (size_t field = 0; subject->fields[field]; field++) {
        for (size_t i = 0; i < COUNT(LIKELY_VALUES) + COUNT(ODD_VALUES); i++) {
            const char *value =
                i < COUNT(ODD_VALUES) ? ODD_VALUES[i] : LIKELY_VALUES[i - COUNT(ODD_VALUES)];
            struct trial trial;
            bool acts;
            int status = make_trial(subject, field, value, &trial, err);

            if (status == TENON_OK)
                status = offer(subject, &trial, &acts, err);
            if (status != TENON_OK && !is_refusal(status))
                return error_wrap(err, "a bad value must get TENON_EINVAL and a message");
        }
    }
    return TENON_OK;
}
