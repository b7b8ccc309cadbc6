/* load_steps.c: the normalizer, pre-tokenizer, post-processor and decoder of a tokenizer.json. */
#include "base/array.h"
#include "text/tokenizer/fields.h"
#include "text/tokenizer/load.h"

#include <string.h>

enum { MAX_SEQUENCE_DEPTH = 8 };

struct step_type {
    const char *name;

    /* NULL if the step has no bearing on ids, or on the bytes that they stand for. */
    int (*read)(struct tokenizer *tokenizer, const json_t *step, struct tenon_error *err);
};

struct section {
    const char *key;
    const char *sequence_key; /* where a step of type Sequence lists its own */
    const struct step_type *types;
    size_t n_types;
};

/* Reads a member that holds one of `names`, as its index. */
static int read_choice(const json_t *step, const char *key, const char *const *names,
                       size_t n_names, size_t *index, struct tenon_error *err)
{
    const char *name = NULL;
    int status = field_get_text(step, key, &name, err);

    if (!name)
        return status;

    for (*index = 0; *index < n_names; ++*index) {
        if (strcmp(names[*index], name) == 0)
            return TENON_OK;
    }
    return fail(err, TENON_EUNSUPPORTED, "the %s \"%.80s\" is not supported", key, name);
}

static int read_pattern(const json_t *step, struct pattern **pattern, struct tenon_error *err)
{
    json_t *holder;
    json_t *source;
    int status = field_need(step, "pattern", JSON_OBJECT, &holder, err);

    if (status != TENON_OK)
        return status;

    bool literal = jsonx_get(holder, "String") != NULL;
    status = field_need(holder, literal ? "String" : "Regex", JSON_STRING, &source, err);
    if (status != TENON_OK)
        return status;
    return pattern_new(json_string_value(source), json_string_length(source), literal, pattern,
                       err);
}

static int read_nfc(struct tokenizer *tokenizer, const json_t *step, struct tenon_error *err)
{
    (void)step;
    return normalizer_add(&tokenizer->normalizer, NORMALIZER_NFC, NULL, "", err);
}

static int read_prepend(struct tokenizer *tokenizer, const json_t *step, struct tenon_error *err)
{
    json_t *value;
    int status = field_need(step, "prepend", JSON_STRING, &value, err);

    if (status != TENON_OK)
        return status;

    const char *text = json_string_value(value);
    if (strcmp(text, SPACE_MARK) == 0 || strcmp(text, " ") == 0)
        tokenizer->info.strip_leading_space = true;
    return normalizer_add(&tokenizer->normalizer, NORMALIZER_PREPEND, NULL, text, err);
}

static int read_replace(struct tokenizer *tokenizer, const json_t *step, struct tenon_error *err)
{
    struct pattern *pattern;
    json_t *value;
    int status;

    if ((status = field_need(step, "content", JSON_STRING, &value, err)) != TENON_OK ||
        (status = read_pattern(step, &pattern, err)) != TENON_OK)
        return status;

    const char *text = json_string_value(value);
    if (strcmp(text, SPACE_MARK) == 0)
        tokenizer->vocab.space_marks = true;
    return normalizer_add(&tokenizer->normalizer, NORMALIZER_REPLACE, pattern, text, err);
}

static int read_cut(const json_t *step, enum cut *cut, struct tenon_error *err)
{
    static const char *const names[] = {
        [CUT_ISOLATED] = "Isolated",
        [CUT_REMOVED] = "Removed",
        [CUT_CONTIGUOUS] = "Contiguous",
        [CUT_MERGED_WITH_PREVIOUS] = "MergedWithPrevious",
        [CUT_MERGED_WITH_NEXT] = "MergedWithNext",
    };
    size_t index = CUT_ISOLATED;
    int status = read_choice(step, "behavior", names, COUNT(names), &index, err);

    *cut = (enum cut)index;
    return status;
}

static int read_split(struct tokenizer *tokenizer, const json_t *step, struct tenon_error *err)
{
    struct splitter_step cut = {.kind = SPLITTER_CUT};
    int status;

    if ((status = read_cut(step, &cut.cut, err)) != TENON_OK ||
        (status = field_get_bool(step, "invert", &cut.invert, err)) != TENON_OK ||
        (status = read_pattern(step, &cut.pattern, err)) != TENON_OK)
        return status;
    return splitter_add(&tokenizer->splitter, &cut, err);
}

static int read_digits(struct tokenizer *tokenizer, const json_t *step, struct tenon_error *err)
{
    bool individual = false;
    int status = field_get_bool(step, "individual_digits", &individual, err);

    if (status != TENON_OK)
        return status;
    return splitter_add_cut(&tokenizer->splitter, individual ? "\\p{N}" : "\\p{N}+", CUT_ISOLATED,
                            err);
}

static int read_punctuation(struct tokenizer *tokenizer, const json_t *step,
                            struct tenon_error *err)
{
    enum cut cut;
    int status = read_cut(step, &cut, err);

    if (status != TENON_OK)
        return status;
    return splitter_add_cut(&tokenizer->splitter, "[\\p{P}$+<=>^`|~]", cut, err);
}

static int read_byte_level(struct tokenizer *tokenizer, const json_t *step, struct tenon_error *err)
{
    const struct splitter_step prefix = {.kind = SPLITTER_PREFIX, .prefix = " "};
    const struct splitter_step spell = {.kind = SPLITTER_SPELL_BYTES};
    struct splitter *splitter = &tokenizer->splitter;
    bool add_prefix = true;
    bool use_regex = true;
    int status;

    if (tokenizer->vocab.byte_level)
        return fail(err, TENON_EUNSUPPORTED, "using it twice is not supported");
    tokenizer->vocab.byte_level = true;

    if ((status = field_get_bool(step, "add_prefix_space", &add_prefix, err)) != TENON_OK ||
        (status = field_get_bool(step, "use_regex", &use_regex, err)) != TENON_OK)
        return status;

    if (add_prefix)
        status = splitter_add(splitter, &prefix, err);
    if (status == TENON_OK && use_regex)
        status = splitter_add_cut(splitter, SPLITTER_GPT2_WORDS, CUT_ISOLATED, err);
    return status == TENON_OK ? splitter_add(splitter, &spell, err) : status;
}

static int read_metaspace(struct tokenizer *tokenizer, const json_t *step, struct tenon_error *err)
{
    enum { ALWAYS, FIRST, NEVER };
    static const char *const schemes[] = {"always", "first", "never"};
    static const char *const marks[] = {SPACE_MARK};
    const struct splitter_step spell = {.kind = SPLITTER_SPELL_SPACES};
    struct splitter_step prefix = {.kind = SPLITTER_PREFIX, .prefix = SPACE_MARK};
    struct splitter *splitter = &tokenizer->splitter;
    bool add_prefix = true; /* the older form of the scheme */
    bool split = true;
    size_t scheme = ALWAYS;
    size_t mark;
    int status = read_choice(step, "prepend_scheme", schemes, COUNT(schemes), &scheme, err);

    if (status != TENON_OK ||
        (status = read_choice(step, "replacement", marks, COUNT(marks), &mark, err)) != TENON_OK ||
        (status = field_get_bool(step, "add_prefix_space", &add_prefix, err)) != TENON_OK ||
        (status = field_get_bool(step, "split", &split, err)) != TENON_OK)
        return status;

    tokenizer->vocab.space_marks = true;
    status = splitter_add(splitter, &spell, err);

    if (status == TENON_OK && add_prefix && scheme != NEVER) {
        tokenizer->info.strip_leading_space = true;
        prefix.first_only = scheme == FIRST;
        status = splitter_add(splitter, &prefix, err);
    }
    if (status == TENON_OK && split)
        status = splitter_add_cut(splitter, SPACE_MARK, CUT_MERGED_WITH_NEXT, err);
    return status;
}

static int set_bos(struct tokenizer *tokenizer, const json_t *id, struct tenon_error *err)
{
    if (!json_is_integer(id) || json_integer_value(id) < 0 ||
        (size_t)json_integer_value(id) >= tokenizer->vocab.n_tokens)
        return fail(err, TENON_EINVAL, "the token before the text has no id in the vocabulary");

    tokenizer->info.bos = (uint32_t)json_integer_value(id);
    tokenizer->info.add_bos = true;
    return TENON_OK;
}

/* A prompt is text to continue, so only what comes before the text matters. */
static int read_template(struct tokenizer *tokenizer, const json_t *step, struct tenon_error *err)
{
    json_t *single;
    int status = field_need(step, "single", JSON_ARRAY, &single, err);

    if (status != TENON_OK)
        return status;

    const char *name = jsonx_get_text(jsonx_get(json_array_get(single, 0), "SpecialToken"), "id");
    if (!name)
        return TENON_OK;

    const json_t *ids = jsonx_get(jsonx_get(jsonx_get(step, "special_tokens"), name), "ids");
    if (json_array_size(ids) > 1 || jsonx_get(json_array_get(single, 1), "SpecialToken"))
        return fail(err, TENON_EUNSUPPORTED,
                    "more than one token before the text is not supported");
    return set_bos(tokenizer, json_array_get(ids, 0), err);
}

static const struct step_type normalizers[] = {
    {"NFC", read_nfc},
    {"Prepend", read_prepend},
    {"Replace", read_replace},
};

static const struct step_type pre_tokenizers[] = {
    {"ByteLevel", read_byte_level},    {"Digits", read_digits}, {"Metaspace", read_metaspace},
    {"Punctuation", read_punctuation}, {"Split", read_split},
};

static const struct step_type post_processors[] = {
    {"ByteLevel", NULL},
    {"TemplateProcessing", read_template},
};

/* These undo the steps above, which is what the vocabulary's bytes already do. */
static const struct step_type decoders[] = {
    {"ByteFallback", NULL}, {"ByteLevel", NULL}, {"Fuse", NULL},
    {"Metaspace", NULL},    {"Replace", NULL},   {"Strip", NULL},
};

static const struct section sections[] = {
    [STEPS_NORMALIZER] = {"normalizer", "normalizers", normalizers, COUNT(normalizers)},
    [STEPS_PRE_TOKENIZER] = {"pre_tokenizer", "pretokenizers", pre_tokenizers,
                             COUNT(pre_tokenizers)},
    [STEPS_POST_PROCESSOR] = {"post_processor", "processors", post_processors,
                              COUNT(post_processors)},
    [STEPS_DECODER] = {"decoder", "decoders", decoders, COUNT(decoders)},
};

static int read_step(struct tokenizer *tokenizer, const struct section *section, const json_t *step,
                     unsigned depth, struct tenon_error *err)
{
    json_t *value;
    int status = field_need(step, "type", JSON_STRING, &value, err);

    if (status != TENON_OK)
        return status;

    const char *name = json_string_value(value);
    if (strcmp(name, "Sequence") == 0) {
        if (depth == MAX_SEQUENCE_DEPTH)
            return fail(err, TENON_ELIMIT, "sequences are more than %d deep", MAX_SEQUENCE_DEPTH);

        status = field_need(step, section->sequence_key, JSON_ARRAY, &value, err);
        for (size_t i = 0; status == TENON_OK && i < json_array_size(value); i++)
            status = read_step(tokenizer, section, json_array_get(value, i), depth + 1, err);
        return status;
    }

    for (size_t i = 0; i < section->n_types; i++) {
        const struct step_type *type = &section->types[i];

        if (strcmp(type->name, name) != 0)
            continue;
        if (type->read && type->read(tokenizer, step, err) != TENON_OK)
            return error_wrap(err, "%s", name);
        return TENON_OK;
    }
    return fail(err, TENON_EUNSUPPORTED, "the type \"%.80s\" is not supported", name);
}

int load_steps(struct tokenizer *tokenizer, const json_t *root, enum steps steps,
               struct tenon_error *err)
{
    const struct section *section = &sections[steps];
    json_t *step = NULL;
    int status = field_get(root, section->key, JSON_OBJECT, &step, err);

    if (step && read_step(tokenizer, section, step, 0, err) != TENON_OK)
        return error_wrap(err, "%s", section->key);
    return status;
}
