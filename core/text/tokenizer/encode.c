/* encode.c: text to ids. */
#include "base/utf8.h"
#include "text/tokenizer/parts.h"

#include <stdlib.h>
#include <string.h>

/* One call's working memory, so that the tokenizer itself never changes. */
struct encoder {
    const struct tokenizer *tokenizer;
    struct normalizer_scratch normalizer;
    struct splitter_run splitter;
    struct bpe_scratch bpe;
    struct tokens *out;
};

typedef int encode_fn(struct encoder *encoder, struct passage *passage, struct tenon_error *err);

static int encode_word(void *context, const char *word, size_t len, struct tenon_error *err)
{
    struct encoder *encoder = context;

    return bpe_encode(&encoder->tokenizer->bpe, &encoder->bpe, word, len, encoder->out, err);
}

/* Appends the set's tokens as they are found, and hands the text between them on. */
static int encode_added(struct encoder *encoder, const struct added_set *set,
                        const struct passage *passage, encode_fn *encode_between,
                        struct tenon_error *err)
{
    struct added_search search = {.set = set, .passage = passage};

    for (;;) {
        struct passage before;
        uint32_t id = added_next(&search, &before);
        int status = encode_between(encoder, &before, err);

        if (status != TENON_OK || id == TOKEN_NONE)
            return status;
        if (!tokens_push(encoder->out, id))
            return fail_memory(err);
    }
}

static int encode_normalized(struct encoder *encoder, struct passage *passage,
                             struct tenon_error *err)
{
    return splitter_split(&encoder->splitter, passage, err);
}

static int encode_raw(struct encoder *encoder, struct passage *passage, struct tenon_error *err)
{
    const struct tokenizer *tokenizer = encoder->tokenizer;
    int status = normalizer_run(&tokenizer->normalizer, &encoder->normalizer,
                                encoder->splitter.matcher, passage, err);

    if (status != TENON_OK)
        return status;
    return encode_added(encoder, &tokenizer->normalized_added, passage, encode_normalized, err);
}

/* An origin for each byte. What the spans leave uncovered is not trusted. */
static char *spread_origins(const struct span *spans, size_t n_spans, size_t len)
{
    char *origins = malloc(len);
    size_t at = 0;

    if (!origins)
        return NULL;

    for (size_t i = 0; i < n_spans; i++) {
        size_t end = spans[i].end < len ? spans[i].end : len;

        if (end > at) {
            memset(origins + at, (int)spans[i].origin, end - at);
            at = end;
        }
    }
    memset(origins + at, ORIGIN_USER, len - at);
    return origins;
}

int tokenizer_encode(const struct tokenizer *tokenizer, const char *text, size_t len,
                     const struct span *spans, size_t n_spans, struct tokens *out,
                     struct tenon_error *err)
{
    size_t valid_len = utf8_valid_len(text, len);
    size_t n_before = out->len;
    int status;

    if (len == 0)
        return TENON_OK;
    if (valid_len != len)
        return fail(err, TENON_EINVAL, "the text is not valid UTF-8, at byte %zu", valid_len);

    char *origins = n_spans > 0 ? spread_origins(spans, n_spans, len) : NULL;
    struct passage passage = {.text = text, .len = len, .origins = origins, .first = true};
    struct encoder encoder = {.tokenizer = tokenizer, .out = out};

    encoder.splitter = (struct splitter_run){
        .splitter = &tokenizer->splitter,
        .matcher = matcher_new(),
        .on_word = encode_word,
        .context = &encoder,
    };

    if (!encoder.splitter.matcher || (n_spans > 0 && !origins))
        status = fail_memory(err);
    else
        status = encode_added(&encoder, &tokenizer->raw_added, &passage, encode_raw, err);

    if (status != TENON_OK)
        out->len = n_before;

    bpe_scratch_free(&encoder.bpe);
    splitter_run_free(&encoder.splitter);
    normalizer_scratch_free(&encoder.normalizer);
    matcher_free(encoder.splitter.matcher);
    free(origins);
    return status;
}
