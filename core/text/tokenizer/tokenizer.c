/* tokenizer.c: opening a tokenizer, and ids to text. */
#include "base/array.h"
#include "base/file.h"
#include "base/utf8.h"
#include "text/tokenizer/parts.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_END_TOKENS = 256 };

/* Many files name only one of the tokens with which their model ends a turn. */
static const char *const end_spellings[] = {
    "</s>",
    "<end_of_turn>",
    "<turn|>",
    "<|END_OF_TURN_TOKEN|>",
    "<|EOT|>",
    "<|end_of_text|>",
    "<|end_of_turn|>",
    "<|endoftext|>",
    "<|end|>",
    "<|eom_id|>",
    "<|eot_id|>",
    "<|im_end|>",
    "<｜end▁of▁sentence｜>",
};

/* Gemma's vocabularies have a token for each of these tags, and learnt them as ordinary text. */
static const char HTML_NAMES[] =
    " a b bbox blockquote body caption code div em footer h1 h2 h3 h4 h5 h6 html i iframe img li s"
    " span strong sub sup table tbody td tfoot th thead tr u ul ";

/* Elsewhere <s> or <code> may be a marker, so the vocabulary must have an unmistakable tag too. */
static bool is_html(const struct tokenizer *tokenizer, const struct vocab_token *entry)
{
    char name[sizeof " blockquote "];

    if (!vocab_is_tag(entry) || entry->piece[0] != '<')
        return false;

    int skipped = entry->piece[1] == '/' ? 2 : 1;
    int len = snprintf(name, sizeof name, " %.*s ", entry->piece_len - skipped - 1,
                       entry->piece + skipped);

    return (size_t)len < sizeof name && strstr(HTML_NAMES, name) &&
           tokenizer_find(tokenizer, "<thead>") != TOKEN_NONE;
}

int tokenizer_add_token(struct tokenizer *tokenizer, struct added_set *set,
                        struct added_token token, bool special, struct tenon_error *err)
{
    struct vocab_token *entry = &tokenizer->vocab.tokens[token.id];

    if (utf8_valid_len(token.text, token.len) != token.len)
        return fail(err, TENON_EINVAL, "added token %u is not valid UTF-8", token.id);

    if (special)
        token.least_origin = ORIGIN_TEMPLATE;
    else if (added_is_blank(token.text, token.len) || is_html(tokenizer, entry))
        token.least_origin = ORIGIN_USER;
    else
        token.least_origin = ORIGIN_ASSISTANT;

    /* Where a marker may not match, merges must not build it either. A plain word that is also an
     * added token keeps its merges. */
    entry->special = special;
    entry->guarded = entry->guarded || special || vocab_is_tag(entry);

    return added_add(set, &token) ? TENON_OK : fail_memory(err);
}

int tokenizer_set_template(struct tokenizer *tokenizer, const char **template, const char *text,
                           struct tenon_error *err)
{
    if (text[0] != '\0' && !(*template = arena_copy(&tokenizer->arena, text, strlen(text))))
        return fail_memory(err);
    return TENON_OK;
}

int tokenizer_add_end_token(struct tokenizer *tokenizer, uint32_t id, struct tenon_error *err)
{
    struct tokens *ends = &tokenizer->info.end_tokens;

    if (id == TOKEN_NONE || tokens_contain(ends, id))
        return TENON_OK;
    if (ends->len == MAX_END_TOKENS)
        return fail(err, TENON_ELIMIT, "there are more than %d end tokens", MAX_END_TOKENS);
    return tokens_push(ends, id) ? TENON_OK : fail_memory(err);
}

static int finish(struct tokenizer *tokenizer, struct tenon_error *err)
{
    struct tokenizer_info *info = &tokenizer->info;
    int status = vocab_finish(&tokenizer->vocab, err);

    if (status != TENON_OK)
        return status;

    bpe_finish(&tokenizer->bpe);
    added_finish(&tokenizer->raw_added);
    added_finish(&tokenizer->normalized_added);

    info->n_tokens = (uint32_t)tokenizer->vocab.n_tokens;
    info->add_bos = info->add_bos && info->bos != TOKEN_NONE;
    status = tokenizer_add_end_token(tokenizer, info->eos, err);

    for (size_t i = 0; status == TENON_OK && i < COUNT(end_spellings); i++) {
        uint32_t id = tokenizer_find(tokenizer, end_spellings[i]);

        if (tokenizer_is_special(tokenizer, id))
            status = tokenizer_add_end_token(tokenizer, id, err);
    }
    return status;
}

int tokenizer_open(const char *path, struct tokenizer **out, struct tenon_error *err)
{
    struct tokenizer *tokenizer = calloc(1, sizeof *tokenizer);
    enum file_kind kind;

    *out = NULL;
    if (!tokenizer)
        return fail_memory(err);

    tokenizer->bpe.vocab = &tokenizer->vocab;
    tokenizer->bpe.unknown = TOKEN_NONE;
    tokenizer->bpe.max_word_bytes = BPE_MAX_WORD_BYTES;
    tokenizer->info.bos = TOKEN_NONE;
    tokenizer->info.eos = TOKEN_NONE;

    int status = file_classify(path, &kind, err);
    if (kind == FILE_FOLDER)
        status = tokenizer_load_folder(tokenizer, path, err);
    else if (status == TENON_OK)
        status = tokenizer_load_gguf(tokenizer, path, err);

    if (status == TENON_OK && (status = finish(tokenizer, err)) != TENON_OK)
        error_wrap(err, "%s", path);

    if (status == TENON_OK)
        *out = tokenizer;
    else
        tokenizer_free(tokenizer);
    return status;
}

void tokenizer_free(struct tokenizer *tokenizer)
{
    if (!tokenizer)
        return;

    added_free(&tokenizer->raw_added);
    normalizer_free(&tokenizer->normalizer);
    added_free(&tokenizer->normalized_added);
    splitter_free(&tokenizer->splitter);
    bpe_free(&tokenizer->bpe);
    vocab_free(&tokenizer->vocab);
    tokens_free(&tokenizer->info.end_tokens);
    arena_free(&tokenizer->arena);
    free(tokenizer);
}

void tokenizer_limit_words(struct tokenizer *tokenizer, uint32_t max_mib)
{
    ASSERT(max_mib <= BPE_MAX_WORD_BYTES >> 20);
    tokenizer->bpe.max_word_bytes = (size_t)max_mib << 20;
}

const struct tokenizer_info *tokenizer_info(const struct tokenizer *tokenizer)
{
    return &tokenizer->info;
}

const char *tokenizer_bytes(const struct tokenizer *tokenizer, uint32_t id, size_t *len)
{
    if (id >= tokenizer->vocab.n_tokens) {
        *len = 0;
        return "";
    }

    *len = tokenizer->vocab.tokens[id].bytes_len;
    return tokenizer->vocab.tokens[id].bytes;
}

uint32_t tokenizer_find(const struct tokenizer *tokenizer, const char *spelling)
{
    return vocab_find(&tokenizer->vocab, spelling, strlen(spelling));
}

bool tokenizer_is_special(const struct tokenizer *tokenizer, uint32_t id)
{
    return id < tokenizer->vocab.n_tokens && tokenizer->vocab.tokens[id].special;
}

void tokenizer_decode(const struct tokenizer *tokenizer, const uint32_t *ids, size_t n_ids,
                      struct buf *out)
{
    struct buf joined = {0};

    for (size_t i = 0; i < n_ids; i++) {
        size_t len;
        const char *bytes = tokenizer_bytes(tokenizer, ids[i], &len);

        buf_append(&joined, bytes, len);
    }

    const char *text = buf_text(&joined);
    size_t skipped = tokenizer->info.strip_leading_space && text[0] == ' ';

    utf8_append_repaired(out, text + skipped, joined.len - skipped);
    out->failed = out->failed || joined.failed;
    buf_free(&joined);
}
