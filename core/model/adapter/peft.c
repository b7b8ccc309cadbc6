#include "model/adapter/peft.h"

#include "base/array.h"
#include "base/json.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

/* What peft takes when the setting is left out. */
enum { DEFAULT_RANK = 8, DEFAULT_ALPHA = 8 };

enum { MAX_PATTERNS = 4096, MAX_MATCH_STEPS = 20000 };

/* A number, unless one of the patterns gives a module another. The first that matches counts. */
struct by_module {
    const char *patterns_key;
    double usual;
    struct {
        pcre2_code *code;
        double value;
    } * patterns;
    size_t n_patterns;
};

struct peft_config {
    struct by_module rank;
    struct by_module alpha;
    bool is_rank_stabilized;
    pcre2_match_data *match;
    pcre2_match_context *limits;
};

static const struct {
    const char *key;
    const char *feature;
} REFUSED[] = {
    {"use_dora", "DoRA"},
    {"use_qalora", "QA-LoRA"},
    {"modules_to_save", "replacing whole modules"},
    {"trainable_token_indices", "retraining tokens' embeddings"},
    {"lora_bias", "a bias on the adapter"},
    {"layer_replication", "repeating layers"},
    {"target_parameters", "an adapter on bare parameters"},
    {"alora_invocation_tokens", "activated LoRA (aLoRA)"},
    {"invocation_string", "activated LoRA (aLoRA)"},
};

/* peft turns its variants on with keys named use_X or X_config. These leave plain LoRA. */
static const char *const FOLLOWED[] = {
    "use_rslora",   "runtime_config", "megatron_config", "loftq_config", "eva_config",
    "corda_config", "astra_config",   "lora_ga_config",  NULL,
};

/* The others, such as PiSSA, train against a base whose weights they have changed. */
static const char *const PLAIN_STARTS[] = {"gaussian", "eva", "orthogonal", NULL};

static bool is_among(const char *text, const char *const *list)
{
    while (*list && strcmp(*list, text) != 0)
        list++;
    return *list != NULL;
}

/* As Python sees it. */
static bool is_set(const json_t *value)
{
    return json_is_true(value) || json_number_value(value) != 0 || json_string_length(value) > 0 ||
           json_array_size(value) > 0 || json_object_size(value) > 0;
}

static bool names_variant(const char *key)
{
    const char *last_word = strrchr(key, '_');

    return (strncmp(key, "use_", 4) == 0 || (last_word && strcmp(last_word, "_config") == 0)) &&
           !is_among(key, FOLLOWED);
}

static int check_method(json_t *json, struct tenon_error *err)
{
    const char *method = jsonx_get_text(json, "peft_type");
    const char *bias = jsonx_get_text(json, "bias");
    const char *start = jsonx_get_text(json, "init_lora_weights");
    const char *key;
    json_t *value;

    if (!method)
        return fail(err, TENON_EINVAL, "peft_type is missing");
    if (strcmp(method, "LORA") != 0)
        return fail(err, TENON_EUNSUPPORTED, "peft_type is \"%.40s\", but only LORA is supported",
                    method);
    if (bias && strcmp(bias, "none") != 0)
        return fail(err, TENON_EUNSUPPORTED,
                    "bias is \"%.40s\", but retraining the model's biases is not supported", bias);
    if (start && !is_among(start, PLAIN_STARTS))
        return fail(
            err, TENON_EUNSUPPORTED,
            "init_lora_weights is \"%.40s\", which may change the model's own weights: save "
            "it as plain LoRA, with path_initial_model_for_weight_conversion",
            start);

    for (size_t i = 0; i < COUNT(REFUSED); i++) {
        if (is_set(jsonx_get(json, REFUSED[i].key)))
            return fail(err, TENON_EUNSUPPORTED, "%s is set, but %s is not supported",
                        REFUSED[i].key, REFUSED[i].feature);
    }

    json_object_foreach (json, key, value) {
        if (names_variant(key) && is_set(value))
            return fail(err, TENON_EUNSUPPORTED, "%.60s is set, but is not supported", key);
    }
    return TENON_OK;
}

/* A key is a regular expression for the whole name, or for all of it after some dot. */
static int add_pattern(struct by_module *setting, const char *key, const json_t *value,
                       struct tenon_error *err)
{
    struct buf whole = {0};
    PCRE2_SIZE offset;
    int problem = 0;

    if (!json_is_number(value))
        return fail(err, TENON_EINVAL, "%s: \"%.100s\" must be a number", setting->patterns_key,
                    key);

    buf_printf(&whole, "^(.*\\.)?(%s)$", key);
    if (whole.failed)
        return fail_memory(err);

    pcre2_code *code = pcre2_compile((PCRE2_SPTR)whole.data, whole.len, 0, &problem, &offset, NULL);
    buf_free(&whole);
    if (problem == PCRE2_ERROR_HEAP_FAILED)
        return fail_memory(err);
    if (!code)
        return fail(err, TENON_EINVAL, "%s: \"%.100s\" is not a regular expression",
                    setting->patterns_key, key);

    setting->patterns[setting->n_patterns].code = code;
    setting->patterns[setting->n_patterns++].value = json_number_value(value);
    return TENON_OK;
}

static int read_by_module(const json_t *json, const char *key, struct by_module *setting,
                          struct tenon_error *err)
{
    const json_t *usual = jsonx_get(json, key);
    json_t *patterns = jsonx_get(json, setting->patterns_key);
    const char *pattern;
    json_t *value;

    if (usual && !json_is_number(usual))
        return fail(err, TENON_EINVAL, "%s must be a number", key);
    if (usual)
        setting->usual = json_number_value(usual);

    if (patterns && (!json_is_object(patterns) || json_object_size(patterns) > MAX_PATTERNS))
        return fail(err, TENON_EINVAL, "%s must be an object with at most %d keys",
                    setting->patterns_key, MAX_PATTERNS);
    if (!(setting->patterns = calloc(json_object_size(patterns) + 1, sizeof *setting->patterns)))
        return fail_memory(err);

    json_object_foreach (patterns, pattern, value) {
        if (add_pattern(setting, pattern, value, err) != TENON_OK)
            return error_status(err);
    }
    return TENON_OK;
}

static int read_config(struct peft_config *config, json_t *json, struct tenon_error *err)
{
    int status;

    config->rank = (struct by_module){"rank_pattern", .usual = DEFAULT_RANK};
    config->alpha = (struct by_module){"alpha_pattern", .usual = DEFAULT_ALPHA};
    config->is_rank_stabilized = is_set(jsonx_get(json, "use_rslora"));
    config->match = pcre2_match_data_create(1, NULL);
    config->limits = pcre2_match_context_create(NULL);
    if (!config->match || !config->limits)
        return fail_memory(err);
    pcre2_set_match_limit(config->limits, MAX_MATCH_STEPS);

    if ((status = check_method(json, err)) != TENON_OK ||
        (status = read_by_module(json, "r", &config->rank, err)) != TENON_OK)
        return status;
    return read_by_module(json, "lora_alpha", &config->alpha, err);
}

int peft_config_new(const char *text, size_t len, struct peft_config **out, struct tenon_error *err)
{
    struct peft_config *config = calloc(1, sizeof *config);
    json_t *json = NULL;
    int status = config ? jsonx_parse(text, len, &json, err) : fail_memory(err);

    if (status == TENON_OK)
        status = read_config(config, json, err);
    json_decref(json);

    if (status != TENON_OK) {
        peft_config_free(config);
        return status;
    }
    *out = config;
    return TENON_OK;
}

static void clear_by_module(struct by_module *setting)
{
    for (size_t i = 0; i < setting->n_patterns; i++)
        pcre2_code_free(setting->patterns[i].code);
    free(setting->patterns);
}

void peft_config_free(struct peft_config *config)
{
    if (!config)
        return;

    clear_by_module(&config->rank);
    clear_by_module(&config->alpha);
    pcre2_match_data_free(config->match);
    pcre2_match_context_free(config->limits);
    free(config);
}

static int value_for(const struct peft_config *config, const struct by_module *setting,
                     const char *module, double *value, struct tenon_error *err)
{
    *value = setting->usual;

    for (size_t i = 0; i < setting->n_patterns; i++) {
        int result = pcre2_match(setting->patterns[i].code, (PCRE2_SPTR)module, strlen(module), 0,
                                 0, config->match, config->limits);

        if (result == PCRE2_ERROR_NOMATCH)
            continue;
        if (result == PCRE2_ERROR_NOMEMORY)
            return fail_memory(err);
        if (result < 0)
            return fail(err, TENON_ELIMIT, "key %zu of %s takes more than %d steps to match", i + 1,
                        setting->patterns_key, MAX_MATCH_STEPS);

        *value = setting->patterns[i].value;
        break;
    }
    return TENON_OK;
}

int peft_config_scale(const struct peft_config *config, const char *module, uint32_t rank,
                      double *scale, struct tenon_error *err)
{
    double stated_rank;
    double alpha;
    int status;

    if ((status = value_for(config, &config->rank, module, &stated_rank, err)) != TENON_OK ||
        (status = value_for(config, &config->alpha, module, &alpha, err)) != TENON_OK)
        return status;
    if (stated_rank != rank)
        return fail(err, TENON_EINVAL, "%s has rank %u, but adapter_config.json gives it %g",
                    module, rank, stated_rank);

    *scale = alpha / (config->is_rank_stabilized ? sqrt(rank) : rank);
    return TENON_OK;
}
