#include "front/api/sampling_fields.h"

#include "base/array.h"
#include "base/clock.h"
#include "front/api/unique.h"

#include <math.h>
#include <string.h>

enum {
    MAX_TEMPERATURE = 100,
    MAX_LENGTH_PENALTY = 10,
    MAX_STOP_STRINGS = 256,
    MAX_STOP_BYTES = 64 << 10, /* of all the strings together */
    MAX_STOP_TOKENS = 1024,
    MAX_FIELD_BYTES = 16 << 20, /* of one that goes to plugins */
    MAX_COPIED_BYTES = 256 << 20,
};

/* Dividing by less than this could overflow a logit, and picks the likeliest token anyway. */
#define MIN_TEMPERATURE 1e-6

/* What plugins may take, with the names that OpenAI, vLLM, SGLang and llama.cpp give it. */
static const struct unsupported_field well_known[] = {
    {"frequency_penalty", "0"},
    {"presence_penalty", "0"},
    {"repetition_penalty", "1"},
    {"repeat_penalty", "1"},
    {"dry_multiplier", "0"},
    {"typical_p", "1"},
    {"mirostat", "0"},
    {"xtc_probability", "0"},
    {"top_n_sigma", "-1"},
    {"logit_bias", NULL},
    {"allowed_token_ids", NULL},
    {"bad_words", NULL},
    {"thinking_budget", "-1"},

    {"response_format", "{\"type\":\"text\"}"},
    {"structure", NULL},
    {"grammar", NULL},
    {"json_schema", NULL},
    {"regex", NULL},
    {"ebnf", NULL},
    {"guided_json", NULL},
    {"guided_regex", NULL},
    {"guided_choice", NULL},
    {"guided_grammar", NULL},
    {"structural_tag", NULL},
    {"structured_outputs", NULL},
};

static const struct unsupported_field unsupported[] = {
    {"lora", NULL},
    {"lora_path", NULL},

    {"truncate_prompt_tokens", NULL},
    {"include_stop_str_in_output", "false"},
    {"skip_special_tokens", "true"},
};

static bool is_empty(const json_t *value)
{
    return (json_is_string(value) && json_string_length(value) == 0) ||
           (json_is_array(value) && json_array_size(value) == 0) ||
           (json_is_object(value) && json_object_size(value) == 0);
}

static bool equals_json(struct field field, const char *text)
{
    const json_t *value = field.value;
    json_t *other;

    if (jsonx_load(text, strlen(text), JSON_DECODE_ANY, &other, NULL) == TENON_ENOMEM)
        problem_set_memory(field.problem);

    bool equal = json_is_number(value) && json_is_number(other)
                     ? json_number_value(value) == json_number_value(other)
                     : json_equal(value, other);

    json_decref(other);
    return equal;
}

static bool is_neutral(struct field field, const char *neutral)
{
    return !field.value || is_empty(field.value) || (neutral && equals_json(field, neutral));
}

void sampling_fields_refuse(const struct field *body, const struct unsupported_field *fields,
                            size_t n_fields)
{
    for (size_t i = 0; i < n_fields; i++) {
        struct field field = field_member(body, fields[i].key);
        const char *neutral = fields[i].neutral;

        if (is_neutral(field, neutral))
            continue;

        if (neutral)
            field_fail(field, PROBLEM_UNSUPPORTED, "is not supported, except as %s", neutral);
        else
            field_fail(field, PROBLEM_UNSUPPORTED, "is not supported");
    }
}

bool sampling_fields_is_taken(const struct served_text *text, const char *name)
{
    return text_list_has(&text->strategy_fields, name);
}

/* A value that was built here may share its parts, so its text can be far larger than the body. */
static int append_within_limit(const char *bytes, size_t len, void *context)
{
    struct buf *text = context;

    buf_append(text, bytes, len);
    return text->len > MAX_FIELD_BYTES ? -1 : 0;
}

void sampling_fields_pass(struct params *params, const char *name, const json_t *value,
                          const char *key, struct problem *problem)
{
    const size_t flags = JSON_COMPACT | JSON_ENCODE_ANY;
    struct buf text = {0};
    bool is_whole = value && json_dump_callback(value, append_within_limit, &text, flags) == 0;

    if (text.len > MAX_FIELD_BYTES)
        problem_set(problem, PROBLEM_INVALID, key, "`%s` may come to at most %d MiB of JSON", key,
                    MAX_FIELD_BYTES >> 20);
    else if (!is_whole || text.failed || !pairs_set(&params->fields, name, buf_text(&text)))
        problem_set_memory(problem);
    buf_free(&text);
}

void sampling_fields_check_copies(const struct params *params, size_t n_choices,
                                  struct problem *problem)
{
    uint64_t n_bytes = 0;

    for (size_t i = 0; i < params->fields.len; i++)
        n_bytes += strlen(params->fields.items[i].text);

    if (n_bytes * n_choices > MAX_COPIED_BYTES)
        problem_set(problem, PROBLEM_INVALID, "n",
                    "the request's schemas, tools and other fields for plugins have %ju bytes, "
                    "which for %zu choices is more than %d MiB: ask for fewer choices at once",
                    (uintmax_t)n_bytes, n_choices, MAX_COPIED_BYTES >> 20);
}

/* A request with fields waits for the engine to accept them, so those that ask for nothing stay. */
static bool asks_for_nothing(const char *name, struct field field)
{
    for (size_t i = 0; i < COUNT(well_known); i++) {
        if (strcmp(well_known[i].key, name) == 0)
            return is_neutral(field, well_known[i].neutral);
    }
    return !field.value;
}

static void read_strategy_fields(const struct served_text *text, const struct field *body,
                                 struct params *params)
{
    for (size_t i = 0; i < COUNT(well_known); i++) {
        if (!sampling_fields_is_taken(text, well_known[i].key))
            sampling_fields_refuse(body, &well_known[i], 1);
    }

    for (size_t i = 0; i < text->strategy_fields.len; i++) {
        const char *name = text->strategy_fields.items[i];
        struct field field = field_member(body, name);

        if (!asks_for_nothing(name, field))
            sampling_fields_pass(params, name, field.value, name, body->problem);
    }
}

uint32_t sampling_fields_read_count(struct field field, uint32_t min, uint32_t fallback)
{
    int64_t count = field_integer(field, min, INT64_MAX, fallback);

    return count < UINT32_MAX ? (uint32_t)count : UINT32_MAX;
}

static uint64_t read_seed(struct field field)
{
    double real = json_real_value(field.value);

    if (!field.value)
        return unique_number();

    /* The upper half of the unsigned seeds arrives as reals. */
    if (real >= 0x1p63)
        return (uint64_t)fmod(real, 0x1p64);
    return (uint64_t)field_integer(field, INT64_MIN, INT64_MAX, 0);
}

static struct sampling read_sampling(const struct field *body, const struct model_info *info)
{
    double temperature =
        field_number(field_member(body, "temperature"), 0, MAX_TEMPERATURE, info->temperature);
    int64_t top_k = field_integer(field_member(body, "top_k"), -1, INT64_MAX, info->top_k);
    struct sampling sampling = {
        .temperature = temperature < MIN_TEMPERATURE ? 0 : (float)temperature,
        .top_k = top_k > 0 && top_k < info->n_vocab ? (uint32_t)top_k : 0,
    };

    sampling.top_p = (float)field_number(field_member(body, "top_p"), 0, 1, info->top_p);
    sampling.min_p = (float)field_number(field_member(body, "min_p"), 0, 1, info->min_p);
    sampling.seed = read_seed(field_member(body, "seed"));
    return sampling;
}

/* The operator's limit stands, and a request may only shorten it. */
static uint64_t read_deadline_ns(struct field field, uint32_t limit_ms, uint64_t arrived_ns)
{
    uint64_t timeout_ms = sampling_fields_read_count(field, 1, 0);

    if (limit_ms > 0 && (timeout_ms == 0 || timeout_ms > limit_ms))
        timeout_ms = limit_ms;
    return timeout_ms > 0 ? arrived_ns + timeout_ms * NS_PER_MS : 0;
}

/* The time to a first token tells whether a prompt was cached, so keys share no pages. */
static struct digest read_salt(struct field field, struct digest salt)
{
    const json_t *text = field_string(field);

    return text ? digest_chain(salt, json_string_value(text), json_string_length(text)) : salt;
}

void sampling_fields_read_beams(const struct field *body, uint32_t n, struct params *params)
{
    struct field penalty = field_member(body, "length_penalty");
    bool searches = field_bool(field_member(body, "use_beam_search"), false);

    params->n_beams = searches ? n : 0;
    params->length_penalty =
        (float)field_number(penalty, -MAX_LENGTH_PENALTY, MAX_LENGTH_PENALTY, 1);

    if (params->n_beams > MAX_BEAMS)
        field_fail(field_member(body, "n"), PROBLEM_INVALID, "may be at most %d in a beam search",
                   MAX_BEAMS);
    if (!searches && params->length_penalty != 1)
        field_fail(penalty, PROBLEM_INVALID, "needs `use_beam_search`");
}

void sampling_fields_read(const struct call *call, const struct field *body, struct params *params)
{
    static const char *const priorities[] = {PRIORITY_NAMES, NULL};
    struct field stop_tokens = field_member(body, "stop_token_ids");

    sampling_fields_refuse(body, unsupported, COUNT(unsupported));
    read_strategy_fields(call->text, body, params);

    params->sampling = read_sampling(body, call->text->info);
    params->min_tokens = sampling_fields_read_count(field_member(body, "min_tokens"), 0, 0);
    params->ignore_eos = field_bool(field_member(body, "ignore_eos"), false);

    params->deadline_ns = read_deadline_ns(field_member(body, "timeout_ms"),
                                           call->text->request_timeout_ms, call->arrived_ns);
    params->salt = read_salt(field_member(body, "cache_salt"), call->cache_scope);

    params->priority = field_choice(field_member(body, "priority"), priorities, PRIORITY_NORMAL);
    if (params->priority > call->max_priority)
        params->priority = call->max_priority;

    if (json_array_size(stop_tokens.value) > MAX_STOP_TOKENS)
        field_fail(stop_tokens, PROBLEM_INVALID, "may hold at most %d ids", MAX_STOP_TOKENS);
    field_token_ids(stop_tokens, call->text->info->n_vocab, &params->stop_tokens);
}

void sampling_fields_read_stop(struct field field, struct stop_list *out)
{
    bool is_list = json_is_array(field.value);
    size_t n_strings = is_list ? json_array_size(field.value) : field.value != NULL;
    size_t n_bytes = 0;

    if (n_strings > MAX_STOP_STRINGS)
        field_fail(field, PROBLEM_INVALID, "may hold at most %d strings", MAX_STOP_STRINGS);

    for (size_t i = 0; i < n_strings && field_ok(field); i++) {
        const json_t *stop = field_string(is_list ? field_item(&field, i) : field);

        n_bytes += json_string_length(stop);
        if (n_bytes > MAX_STOP_BYTES)
            field_fail(field, PROBLEM_INVALID, "may hold at most %d bytes", MAX_STOP_BYTES);
        else if (stop && !stop_list_add(out, json_string_value(stop), json_string_length(stop)))
            problem_set_memory(field.problem);
    }
}
