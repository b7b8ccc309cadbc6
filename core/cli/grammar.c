/* grammar.c: `tenon grammar`, which judges texts by the masks of the standard grammar plugin. */
#include "base/json.h"
#include "cli/cli.h"
#include "cli/resolve.h"
#include "loader/lexicon.h"
#include "loader/library.h"
#include "loader/strategy.h"
#include "text/tokenizer.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct judge {
    struct tokenizer *tokenizer;
    struct vocabulary vocabulary;
    struct tenon_vocabulary lexicon;
    struct strategy plugin;
    uint32_t byte_tokens[256];
    uint32_t *mask;
};

static int open_plugin(struct judge *judge, struct tenon_error *err)
{
    struct library *library;

    if (library_open_named(&(struct text_list){0}, "grammar", TENON_KIND_GRAMMAR, NULL, &library,
                           err) != TENON_OK)
        return error_wrap(err, "the grammar plugin");
    return strategy_take(library, &judge->lexicon, &judge->plugin, err);
}

static int judge_open(struct judge *judge, const char *source, struct tenon_error *err)
{
    char *path = NULL;
    int status = cli_resolve_model(source, false, &path, err);

    if (status == TENON_OK)
        status = tokenizer_open(path, &judge->tokenizer, err);
    free(path);
    if (status != TENON_OK)
        return status;

    uint32_t n_tokens = tokenizer_info(judge->tokenizer)->n_tokens;
    if (!(judge->mask = calloc(TENON_MASK_WORDS(n_tokens), sizeof *judge->mask)))
        return fail_memory(err);

    status = vocabulary_init(&judge->vocabulary, judge->tokenizer, &(struct tokens){0}, err);
    if (status == TENON_OK)
        status = lexicon_init(&judge->lexicon, &judge->vocabulary, n_tokens, err);
    if (status != TENON_OK)
        return status;

    memset(judge->byte_tokens, 0xFF, sizeof judge->byte_tokens);
    for (uint32_t id = 0; id < n_tokens; id++) {
        size_t len;
        const char *bytes = vocabulary_bytes(&judge->vocabulary, id, &len);

        if (len == 1)
            judge->byte_tokens[(uint8_t)bytes[0]] = id;
    }
    return open_plugin(judge, err);
}

static void judge_clear(struct judge *judge)
{
    strategy_clear(&judge->plugin);
    lexicon_clear(&judge->lexicon);
    vocabulary_clear(&judge->vocabulary);
    tokenizer_free(judge->tokenizer);
    free(judge->mask);
}

/* Tokens that add up to exactly this text. Where the tokenizer's do not, because it adds a space,
 * normalizes or finds a special token, single bytes stand in. */
static int spell(const struct judge *judge, const char *text, size_t len, struct tokens *spelled,
                 struct tenon_error *err)
{
    struct tokens ids = {0};
    int status = tokenizer_encode(judge->tokenizer, text, len, NULL, 0, &ids, err);
    bool has_room = true;
    size_t at = 0;

    for (size_t i = 0; i <= ids.len; i++) {
        size_t n = len - at;
        const char *bytes = i < ids.len ? tokenizer_bytes(judge->tokenizer, ids.ids[i], &n) : NULL;

        if (bytes && n <= len - at && memcmp(bytes, text + at, n) == 0 &&
            !(judge->lexicon.flags[ids.ids[i]] & (TENON_TOKEN_SPECIAL | TENON_TOKEN_END))) {
            has_room &= tokens_push(spelled, ids.ids[i]);
            at += n;
            continue;
        }

        n -= i == 0 && bytes && bytes[0] == ' ';
        for (; n > 0 && at < len; n--)
            has_room &= tokens_push(spelled, judge->byte_tokens[(uint8_t)text[at++]]);
    }

    tokens_free(&ids);
    return has_room ? status : fail_memory(err);
}

static int judge_text(struct judge *judge, struct tenon_rules *rules, const json_t *text,
                      bool *is_accepted, struct tenon_error *err)
{
    const struct tenon_grammar *grammar = &judge->plugin.grammar;
    struct tenon_state *state = NULL;
    struct tokens ids = {0};
    int status = spell(judge, json_string_value(text), json_string_length(text), &ids, err);

    if (status == TENON_OK)
        status = grammar->begin(rules, &state, err);

    *is_accepted = true;
    for (size_t i = 0; status == TENON_OK && *is_accepted && i < ids.len; i++) {
        uint32_t id = ids.ids[i];

        status = grammar->fill_mask(state, judge->mask, err);
        *is_accepted = id != TOKEN_NONE && judge->mask[id / 32] >> id % 32 & 1;
        if (status == TENON_OK && *is_accepted)
            status = grammar->consume(state, id, err);
    }

    if (state) {
        *is_accepted = *is_accepted && grammar->can_stop(state);
        grammar->end(state);
    }
    tokens_free(&ids);
    return status;
}

/* A line has `schema`, or any of the fields that a request can have. */
static int compile(struct judge *judge, const json_t *line, struct tenon_rules **rules,
                   struct tenon_error *err)
{
    const char *const *fields = judge->plugin.fields;
    struct buf texts[MAX_STRATEGY_FIELDS] = {0};
    const char *values[MAX_STRATEGY_FIELDS] = {0};
    int status = TENON_OK;

    for (size_t i = 0; fields[i]; i++) {
        const json_t *value = json_object_get(line, fields[i]);

        if (!value && strcmp(fields[i], "json_schema") == 0)
            value = json_object_get(line, "schema");
        if (!value)
            continue;

        jsonx_append(&texts[i], value);
        values[i] = buf_text(&texts[i]);
        if (texts[i].failed)
            status = fail_memory(err);
    }

    if (status == TENON_OK)
        status = judge->plugin.grammar.compile(judge->plugin.self, values, rules, err);
    if (status == TENON_OK && !*rules)
        status = fail(err, TENON_EINVAL, "the line has no `schema` and no other constraint");

    for (size_t i = 0; fields[i]; i++)
        buf_free(&texts[i]);
    return status;
}

static int judge_line(struct judge *judge, const json_t *line, struct buf *out,
                      struct tenon_error *err)
{
    const json_t *texts = json_object_get(line, "texts");
    struct tenon_rules *rules = NULL;
    size_t n_texts = 0;

    while (json_is_string(json_array_get(texts, n_texts)))
        n_texts++;
    if (texts && (!json_is_array(texts) || n_texts < json_array_size(texts)))
        return fail(err, TENON_EINVAL, "`texts` must be a list of strings");

    int status = compile(judge, line, &rules, err);

    buf_append_text(out, "{\"accepted\":[");
    for (size_t i = 0; status == TENON_OK && i < n_texts; i++) {
        bool is_accepted;

        status = judge_text(judge, rules, json_array_get(texts, i), &is_accepted, err);
        buf_printf(out, "%s%s", i > 0 ? "," : "", is_accepted ? "true" : "false");
    }
    buf_append_text(out, "]}");

    if (rules)
        judge->plugin.grammar.free_rules(rules);
    return status;
}

static int answer(struct judge *judge, const char *text, size_t len, struct tenon_error *err)
{
    struct tenon_error problem = ERROR_INIT;
    struct buf out = {0};
    json_t *line = NULL;

    if (jsonx_parse(text, len, &line, &problem) != TENON_OK ||
        judge_line(judge, line, &out, &problem) != TENON_OK) {
        json_t *reply = json_pack("{s:o}", "error", jsonx_text(problem.message));

        buf_free(&out);
        jsonx_append(&out, reply);
        json_decref(reply);
    }

    int status = out.failed ? fail_memory(err) : TENON_OK;
    if (status == TENON_OK && (puts(buf_text(&out)) < 0 || fflush(stdout) != 0))
        status = fail(err, TENON_EIO, "cannot write to standard output");

    json_decref(line);
    buf_free(&out);
    return status;
}

static int judge_input(const char *source, struct tenon_error *err)
{
    struct judge judge = {0};
    char *line = NULL;
    size_t capacity = 0;
    int status = judge_open(&judge, source, err);

    for (ssize_t len; status == TENON_OK && (len = getline(&line, &capacity, stdin)) >= 0;) {
        if (strspn(line, " \t\r\n") < (size_t)len)
            status = answer(&judge, line, len, err);
    }
    if (status == TENON_OK && !feof(stdin))
        status = fail(err, TENON_EIO, "cannot read standard input");

    free(line);
    judge_clear(&judge);
    return status;
}

static int run(int argc, char **argv)
{
    struct tenon_error err = ERROR_INIT;
    int status =
        cli_expect_model(&cli_grammar, argc, argv, "name one model; the lines come from stdin");

    if (status != OPTIONS_GO_ON)
        return status;
    return judge_input(argv[optind], &err) == TENON_OK ? EXIT_SUCCESS : cli_fail(&err);
}

const struct cli_command cli_grammar = {
    .name = "grammar",
    .arguments = "MODEL",
    .summary = "Say which texts a schema or a grammar lets the model write.",
    .options =
        "Each line of standard input is {\"schema\": ..., \"texts\": [...]}, and gets the line\n"
        "{\"accepted\": [...]} or {\"error\": \"...\"}. A request field such as `regex` or\n"
        "`grammar` can stand in place of `schema`.\n",
    .run = run,
};
