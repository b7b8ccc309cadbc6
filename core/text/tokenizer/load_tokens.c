/* load_tokens.c: the model and the added tokens of a tokenizer.json. */
#include "base/array.h"
#include "text/tokenizer/fields.h"
#include "text/tokenizer/load.h"

#include <string.h>

/* Old files give no type, and only the shape tells them apart. */
static const char *guess_type(const json_t *model)
{
    if (json_is_array(jsonx_get(model, "vocab")))
        return "Unigram";
    return jsonx_get(model, "max_input_chars_per_word") ? "WordPiece" : "BPE";
}

static int check_model(const json_t *model, struct tenon_error *err)
{
    static const char *const affixes[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    const char *type = guess_type(model);
    int status = field_get_text(model, "type", &type, err);

    if (status == TENON_OK && strcmp(type, "BPE") != 0)
        return fail(err, TENON_EUNSUPPORTED,
                    "the tokenizer \"%.80s\" is not supported; only BPE is", type);
    if (json_number_value(jsonx_get(model, "dropout")) != 0)
        return fail(err, TENON_EUNSUPPORTED, "BPE with dropout is not supported");

    for (size_t i = 0; status == TENON_OK && i < COUNT(affixes); i++) {
        const char *affix = "";

        status = field_get_text(model, affixes[i], &affix, err);
        if (affix[0] != '\0')
            return fail(err, TENON_EUNSUPPORTED, "BPE with %s is not supported", affixes[i]);
    }
    return status;
}

int load_pieces(struct tokenizer *tokenizer, const json_t *root, const struct bulk *bulk,
                struct tenon_error *err)
{
    struct vocab *vocab = &tokenizer->vocab;
    struct bpe *bpe = &tokenizer->bpe;
    const char *unknown = NULL;
    json_t *model;
    int status;

    if ((status = field_need(root, "model", JSON_OBJECT, &model, err)) != TENON_OK ||
        (status = check_model(model, err)) != TENON_OK ||
        (status = field_get_bool(model, "byte_fallback", &vocab->byte_pieces, err)) != TENON_OK ||
        (status = field_get_bool(model, "ignore_merges", &bpe->ignore_merges, err)) != TENON_OK ||
        (status = field_get_bool(model, "fuse_unk", &bpe->fuse_unknown, err)) != TENON_OK ||
        (status = field_get_text(model, "unk_token", &unknown, err)) != TENON_OK ||
        (status = bulk_read_vocab(bulk, vocab, err)) != TENON_OK)
        return status;

    if (unknown)
        bpe->unknown = vocab_find(vocab, unknown, strlen(unknown));
    return TENON_OK;
}

static int put(struct added_list *list, uint32_t id, const json_t *description,
               struct tenon_error *err)
{
    if (!array_reserve(list->by_id, list->capacity, (size_t)id + 1))
        return fail_memory(err);

    while (list->len <= id)
        list->by_id[list->len++] = NULL;
    list->by_id[id] = description;
    return TENON_OK;
}

int load_list_added(struct tokenizer *tokenizer, struct added_list *list, json_int_t id,
                    const json_t *description, struct tenon_error *err)
{
    struct vocab *vocab = &tokenizer->vocab;
    json_t *content;
    int status = field_need(description, "content", JSON_STRING, &content, err);

    if (status != TENON_OK)
        return status;
    if (id < 0 || id >= VOCAB_MAX_TOKENS)
        return fail(err, TENON_EINVAL, "\"%.80s\" has the id %lld, which is not from 0 to %d",
                    json_string_value(content), (long long)id, VOCAB_MAX_TOKENS - 1);

    /* As in the tokenizers library, a spelling that has an id keeps it. */
    const char *piece = json_string_value(content);
    uint32_t known = vocab_find(vocab, piece, json_string_length(content));
    if (known != TOKEN_NONE)
        return put(list, known, description, err);

    status = vocab_add(vocab, (uint32_t)id, piece, json_string_length(content), err);
    if (status != TENON_OK)
        return status;

    /* Merging knows only the model's own pieces. */
    vocab->tokens[id].verbatim = true;
    vocab->tokens[id].guarded = true;
    return put(list, (uint32_t)id, description, err);
}

int load_list_named(struct added_list *list, uint32_t id, const json_t *name,
                    struct tenon_error *err)
{
    return id < list->len && list->by_id[id] ? TENON_OK : put(list, id, name, err);
}

static int read_flags(const json_t *description, struct added_token *token, bool *special,
                      bool *normalized, struct tenon_error *err)
{
    int status;

    *special = json_is_string(description);
    if ((status = field_get_bool(description, "special", special, err)) != TENON_OK)
        return status;

    *normalized = !*special;
    if ((status = field_get_bool(description, "normalized", normalized, err)) != TENON_OK ||
        (status = field_get_bool(description, "lstrip", &token->lstrip, err)) != TENON_OK ||
        (status = field_get_bool(description, "rstrip", &token->rstrip, err)) != TENON_OK)
        return status;
    return field_get_bool(description, "single_word", &token->single_word, err);
}

static int add(struct tokenizer *tokenizer, uint32_t id, const json_t *description,
               struct matcher *matcher, struct normalizer_scratch *scratch, struct tenon_error *err)
{
    const struct vocab_token *entry = &tokenizer->vocab.tokens[id];
    struct passage spelling = {.text = entry->piece, .len = entry->piece_len};
    struct added_token token = {.id = id};
    bool special;
    bool normalized;
    int status = read_flags(description, &token, &special, &normalized, err);

    if (status == TENON_OK && normalized)
        status = normalizer_run(&tokenizer->normalizer, scratch, matcher, &spelling, err);
    if (status != TENON_OK)
        return error_wrap(err, "added token %u", id);

    struct added_set *set = normalized ? &tokenizer->normalized_added : &tokenizer->raw_added;
    token.text = spelling.text;
    token.len = spelling.len;
    return tokenizer_add_token(tokenizer, set, token, special, err);
}

int load_added(struct tokenizer *tokenizer, const struct added_list *list, struct tenon_error *err)
{
    struct normalizer_scratch scratch = {0};
    struct matcher *matcher = matcher_new();
    int status = matcher ? TENON_OK : fail_memory(err);

    for (uint32_t id = 0; status == TENON_OK && id < list->len; id++) {
        if (list->by_id[id])
            status = add(tokenizer, id, list->by_id[id], matcher, &scratch, err);
    }

    normalizer_scratch_free(&scratch);
    matcher_free(matcher);
    return status;
}
