/* load_gguf.c: a tokenizer from the tokenizer.* keys of a GGUF file. */
#include "base/array.h"
#include "model/gguf.h"
#include "text/tokenizer/parts.h"
#include "text/tokenizer/presets.h"

#include <math.h>
#include <string.h>

#define KEY(name) "tokenizer.ggml." name

enum token_type {
    TYPE_UNDEFINED,
    TYPE_NORMAL,
    TYPE_UNKNOWN,
    TYPE_CONTROL,
    TYPE_USER_DEFINED,
    TYPE_UNUSED,
    TYPE_BYTE,
};

static int fail_missing(const char *key, struct tenon_error *err)
{
    return fail(err, TENON_EINVAL, "the file has no %s", key);
}

static int check_count(const struct tokenizer *tokenizer, const char *key, size_t count,
                       struct tenon_error *err)
{
    if (count != tokenizer->vocab.n_tokens)
        return fail(err, TENON_EINVAL, "%s has %zu items for %zu tokens", key, count,
                    tokenizer->vocab.n_tokens);
    return TENON_OK;
}

/* An absent key leaves *id as it was. */
static int read_id(const struct tokenizer *tokenizer, const struct gguf *gguf, const char *key,
                   uint32_t *id, struct tenon_error *err)
{
    int status = gguf_get_u32(gguf, key, id, err);

    if (status == TENON_OK && *id != TOKEN_NONE && *id >= tokenizer->vocab.n_tokens)
        return fail(err, TENON_EINVAL, "%s is %u, but there are %zu tokens", key, *id,
                    tokenizer->vocab.n_tokens);
    return status;
}

static int read_pieces(struct tokenizer *tokenizer, const struct gguf *gguf,
                       struct tenon_error *err)
{
    const struct gguf_string *pieces = NULL;
    size_t count = 0;
    int status = gguf_get_strings(gguf, KEY("tokens"), &pieces, &count, err);

    if (status == TENON_OK && count == 0)
        return fail_missing(KEY("tokens"), err);

    for (uint32_t id = 0; status == TENON_OK && id < count; id++)
        status = vocab_add(&tokenizer->vocab, id, pieces[id].text, pieces[id].len, err);
    return status;
}

/* SentencePiece finds runs of spaces once they are marks, and files spell them either way. */
static int add_blank_piece(struct tokenizer *tokenizer, struct added_token token,
                           struct tenon_error *err)
{
    struct buf text = {0};

    vocab_spell_spaces(&text, token.text, token.len);
    token.text = buf_text(&text);
    token.len = text.len;

    int status = text.failed ? fail_memory(err)
                             : tokenizer_add_token(tokenizer, &tokenizer->normalized_added, token,
                                                   false, err);
    buf_free(&text);
    return status;
}

static int apply_type(struct tokenizer *tokenizer, uint32_t id, int32_t type,
                      struct tenon_error *err)
{
    struct vocab_token *entry = &tokenizer->vocab.tokens[id];
    struct added_token token = {.text = entry->piece, .len = entry->piece_len, .id = id};

    switch (type) {
    case TYPE_UNDEFINED:
    case TYPE_NORMAL:
        return TENON_OK;

    case TYPE_UNKNOWN:
    case TYPE_CONTROL:
        if (type == TYPE_UNKNOWN && tokenizer->bpe.unknown == TOKEN_NONE)
            tokenizer->bpe.unknown = id;
        return tokenizer_add_token(tokenizer, &tokenizer->raw_added, token, true, err);

    case TYPE_USER_DEFINED:
        entry->verbatim = true;
        if (tokenizer->vocab.space_marks && added_is_blank(token.text, token.len))
            return add_blank_piece(tokenizer, token, err);
        return tokenizer_add_token(tokenizer, &tokenizer->raw_added, token, false, err);

    case TYPE_UNUSED:
    case TYPE_BYTE:
        entry->guarded = true;
        return TENON_OK;

    default:
        return fail(err, TENON_EINVAL, "%s gives token %u the unknown type %d", KEY("token_type"),
                    id, type);
    }
}

static int read_types(struct tokenizer *tokenizer, const struct gguf *gguf, struct tenon_error *err)
{
    const int32_t *types = NULL;
    size_t count = 0;
    int status = gguf_get_i32s(gguf, KEY("token_type"), &types, &count, err);

    if (status == TENON_OK && gguf_has(gguf, KEY("token_type")))
        status = check_count(tokenizer, KEY("token_type"), count, err);

    for (uint32_t id = 0; status == TENON_OK && id < count; id++)
        status = apply_type(tokenizer, id, types[id], err);
    return status;
}

/* Converters have typed such tokens as normal, though templates need them to match. */
static int make_special(struct tokenizer *tokenizer, uint32_t id, struct tenon_error *err)
{
    if (id == TOKEN_NONE)
        return TENON_OK;

    const struct vocab_token *entry = &tokenizer->vocab.tokens[id];
    struct added_token token = {.text = entry->piece, .len = entry->piece_len, .id = id};

    if (entry->special || entry->verbatim || !vocab_is_tag(entry))
        return TENON_OK;
    return tokenizer_add_token(tokenizer, &tokenizer->raw_added, token, true, err);
}

static int read_named_ids(struct tokenizer *tokenizer, const struct gguf *gguf,
                          struct tenon_error *err)
{
    uint32_t end_of_turn = TOKEN_NONE;
    uint32_t end_of_message = TOKEN_NONE;
    const struct {
        const char *key;
        uint32_t *id;
        bool ends;
    } named[] = {
        {KEY("bos_token_id"), &tokenizer->info.bos, false},
        {KEY("unknown_token_id"), &tokenizer->bpe.unknown, false},
        {KEY("eos_token_id"), &tokenizer->info.eos, true},
        {KEY("eot_token_id"), &end_of_turn, true},
        {KEY("eom_token_id"), &end_of_message, true},
    };
    int status = TENON_OK;

    for (size_t i = 0; status == TENON_OK && i < COUNT(named); i++) {
        if ((status = read_id(tokenizer, gguf, named[i].key, named[i].id, err)) == TENON_OK)
            status = make_special(tokenizer, *named[i].id, err);
        if (status == TENON_OK && named[i].ends)
            status = tokenizer_add_end_token(tokenizer, *named[i].id, err);
    }
    return status;
}

static int read_tokens(struct tokenizer *tokenizer, const struct gguf *gguf,
                       struct tenon_error *err)
{
    int status;

    if ((status = read_pieces(tokenizer, gguf, err)) != TENON_OK)
        return status;

    /* SentencePiece's own names, for the old files that give no ids. */
    if (tokenizer->vocab.space_marks) {
        tokenizer->info.bos = vocab_find(&tokenizer->vocab, "<s>", strlen("<s>"));
        tokenizer->info.eos = vocab_find(&tokenizer->vocab, "</s>", strlen("</s>"));
    }

    if ((status = read_types(tokenizer, gguf, err)) != TENON_OK)
        return status;
    return read_named_ids(tokenizer, gguf, err);
}

static int read_merges(struct tokenizer *tokenizer, const struct gguf *gguf,
                       struct tenon_error *err)
{
    const struct gguf_string *merges = NULL;
    size_t count = 0;
    int status = gguf_get_strings(gguf, KEY("merges"), &merges, &count, err);

    /* Some writers leave out an empty array. Without merges, there are only bytes to use. */
    if (status == TENON_OK && !gguf_has(gguf, KEY("merges")) &&
        tokenizer->vocab.n_tokens - tokenizer->raw_added.n_tokens > 256)
        return fail_missing(KEY("merges"), err);

    if (status == TENON_OK)
        status = bpe_reserve_merges(&tokenizer->bpe, count, err);
    for (size_t i = 0; status == TENON_OK && i < count; i++)
        status = bpe_add_merge_line(&tokenizer->bpe, merges[i].text, merges[i].len, err);
    return status;
}

static int read_scores(struct tokenizer *tokenizer, const struct gguf *gguf,
                       struct tenon_error *err)
{
    const float *scores = NULL;
    size_t count = 0;
    int status;

    if (!gguf_has(gguf, KEY("scores")))
        return fail_missing(KEY("scores"), err);

    if ((status = gguf_get_f32s(gguf, KEY("scores"), &scores, &count, err)) != TENON_OK ||
        (status = check_count(tokenizer, KEY("scores"), count, err)) != TENON_OK ||
        (status = bpe_reserve_scores(&tokenizer->bpe, err)) != TENON_OK)
        return status;

    for (uint32_t id = 0; id < count; id++) {
        if (isnan(scores[id]))
            return fail(err, TENON_EINVAL, "%s gives token %u NaN", KEY("scores"), id);
        bpe_set_score(&tokenizer->bpe, id, scores[id]);
    }
    return TENON_OK;
}

static int find_preset(const struct gguf *gguf, const struct preset **preset,
                       struct tenon_error *err)
{
    const char *architecture = "";
    const char *name = NULL;
    int status;

    if ((status = gguf_get_text(gguf, "general.architecture", &architecture, err)) != TENON_OK ||
        (status = gguf_get_text(gguf, KEY("pre"), &name, err)) != TENON_OK)
        return status;

    /* Files from before the key existed. Only here does the architecture settle it. */
    if (!name && strcmp(architecture, "gpt2") == 0)
        name = "gpt-2";

    if (!name)
        return fail(err, TENON_EUNSUPPORTED,
                    "the file has no %s to say how text is split; convert the model again",
                    KEY("pre"));
    if (!(*preset = preset_find(name)))
        return fail(err, TENON_EUNSUPPORTED, "the pre-tokenizer \"%.80s\" (%s) is not supported",
                    name, KEY("pre"));
    return TENON_OK;
}

static int set_up_byte_level(struct tokenizer *tokenizer, const struct gguf *gguf,
                             struct tenon_error *err)
{
    const struct splitter_step spell = {.kind = SPLITTER_SPELL_BYTES};
    const struct preset *preset = NULL;
    int status = find_preset(gguf, &preset, err);

    if (status != TENON_OK)
        return status;

    tokenizer->vocab.byte_level = true;
    tokenizer->bpe.ignore_merges = preset->ignore_merges;
    tokenizer->info.add_bos = preset->add_bos;

    if (preset->nfc)
        status = normalizer_add(&tokenizer->normalizer, NORMALIZER_NFC, NULL, "", err);
    for (size_t i = 0; status == TENON_OK && i < PRESET_MAX_PATTERNS && preset->patterns[i]; i++)
        status = splitter_add_cut(&tokenizer->splitter, preset->patterns[i], CUT_ISOLATED, err);

    return status == TENON_OK ? splitter_add(&tokenizer->splitter, &spell, err) : status;
}

static int set_up_space_marks(struct tokenizer *tokenizer, const struct gguf *gguf,
                              bool prefix_by_default, struct tenon_error *err)
{
    struct normalizer *normalizer = &tokenizer->normalizer;
    bool *prefix = &tokenizer->info.strip_leading_space;
    bool squeezes = false;
    struct pattern *space;
    int status;

    tokenizer->vocab.space_marks = true;
    tokenizer->vocab.byte_pieces = true;
    tokenizer->bpe.fuse_unknown = true;
    tokenizer->info.add_bos = true;
    *prefix = prefix_by_default;

    if ((status = gguf_get_bool(gguf, KEY("add_space_prefix"), prefix, err)) != TENON_OK ||
        (status = gguf_get_bool(gguf, KEY("remove_extra_whitespaces"), &squeezes, err)) != TENON_OK)
        return status;
    if (squeezes)
        return fail(err, TENON_EUNSUPPORTED, "%s is not supported",
                    KEY("remove_extra_whitespaces"));

    if (*prefix)
        status = normalizer_add(normalizer, NORMALIZER_PREPEND, NULL, SPACE_MARK, err);
    if (status == TENON_OK && (status = pattern_new(" ", 1, true, &space, err)) == TENON_OK)
        status = normalizer_add(normalizer, NORMALIZER_REPLACE, space, SPACE_MARK, err);
    return status;
}

static int set_up_llama(struct tokenizer *tokenizer, const struct gguf *gguf,
                        struct tenon_error *err)
{
    return set_up_space_marks(tokenizer, gguf, true, err);
}

static int set_up_gemma4(struct tokenizer *tokenizer, const struct gguf *gguf,
                         struct tenon_error *err)
{
    return set_up_space_marks(tokenizer, gguf, false, err);
}

static int read_template(struct tokenizer *tokenizer, const struct gguf *gguf, const char *key,
                         const char **template, struct tenon_error *err)
{
    const char *text = "";
    int status = gguf_get_text(gguf, key, &text, err);

    return status == TENON_OK ? tokenizer_set_template(tokenizer, template, text, err) : status;
}

static int read_chat_settings(struct tokenizer *tokenizer, const struct gguf *gguf,
                              struct tenon_error *err)
{
    struct tokenizer_info *info = &tokenizer->info;
    int status = gguf_get_bool(gguf, KEY("add_bos_token"), &info->add_bos, err);

    if (status == TENON_OK)
        status =
            read_template(tokenizer, gguf, "tokenizer.chat_template", &info->chat_template, err);
    if (status == TENON_OK)
        status = read_template(tokenizer, gguf, "tokenizer.chat_template.tool_use",
                               &info->tool_chat_template, err);
    return status;
}

typedef int stage_fn(struct tokenizer *tokenizer, const struct gguf *gguf, struct tenon_error *err);

/* The values of tokenizer.ggml.model. */
static const struct kind {
    const char *name;
    stage_fn *set_up;
    stage_fn *read_ranks;
} kinds[] = {
    {"gpt2", set_up_byte_level, read_merges},
    {"llama", set_up_llama, read_scores},
    {"gemma4", set_up_gemma4, read_merges},
};

static int load(struct tokenizer *tokenizer, const struct gguf *gguf, struct tenon_error *err)
{
    const struct kind *kind = kinds;
    const char *name = NULL;
    int status = gguf_get_text(gguf, KEY("model"), &name, err);

    if (status != TENON_OK)
        return status;
    if (!name)
        return fail_missing(KEY("model"), err);

    while (kind < kinds + COUNT(kinds) && strcmp(kind->name, name) != 0)
        kind++;
    if (kind == kinds + COUNT(kinds))
        return fail(err, TENON_EUNSUPPORTED,
                    "the tokenizer \"%.80s\" (%s) is not supported; only BPE is", name,
                    KEY("model"));

    stage_fn *const stages[] = {kind->set_up, read_tokens, kind->read_ranks, read_chat_settings};
    for (size_t i = 0; status == TENON_OK && i < COUNT(stages); i++)
        status = stages[i](tokenizer, gguf, err);
    return status;
}

int tokenizer_load_gguf(struct tokenizer *tokenizer, const char *path, struct tenon_error *err)
{
    struct gguf *gguf;
    int status = gguf_open(path, &gguf, err);

    if (status != TENON_OK)
        return status;

    if ((status = load(tokenizer, gguf, err)) != TENON_OK)
        error_wrap(err, "%s", path);
    gguf_free(gguf);
    return status;
}
