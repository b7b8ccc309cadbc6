#include "text/infill.h"

#include "base/array.h"

static const struct infill_format {
    const char *prefix;
    const char *suffix;
    const char *middle; /* NULL if the suffix comes first, so that the prefix just goes on */
} formats[] = {
    {"<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"},    /* Qwen, CodeGemma */
    {"<fim_prefix>", "<fim_suffix>", "<fim_middle>"},          /* StarCoder, Granite */
    {"<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"},    /* DeepSeek */
    {"<|code_prefix|>", "<|code_suffix|>", "<|code_middle|>"}, /* GLM */
    {"[PREFIX]", "[SUFFIX]", NULL},                            /* Codestral */
};

/* With these a model leaves the file that it was filling. */
static const char *const end_spellings[] = {
    "<|fim_pad|>", "<|file_sep|>", "<|repo_name|>", "<|file_separator|>", "<fim_pad>", "<file_sep>",
};

static const struct infill_format *find_format(const struct tokenizer *tokenizer)
{
    for (size_t i = 0; i < COUNT(formats); i++) {
        if (tokenizer_find(tokenizer, formats[i].prefix) != TOKEN_NONE &&
            tokenizer_find(tokenizer, formats[i].suffix) != TOKEN_NONE)
            return &formats[i];
    }
    return NULL;
}

static bool add_stop(struct tokens *stop_tokens, const struct tokenizer *tokenizer,
                     const char *spelling)
{
    uint32_t id = tokenizer_find(tokenizer, spelling);

    return id == TOKEN_NONE || tokens_contain(stop_tokens, id) || tokens_push(stop_tokens, id);
}

int infill_encode(const struct tokenizer *tokenizer, const char *prefix, size_t prefix_len,
                  const char *suffix, size_t suffix_len, struct tokens *out,
                  struct tokens *stop_tokens, struct tenon_error *err)
{
    const struct infill_format *format = find_format(tokenizer);
    struct span spans[3];
    struct buf text = {0};

    if (!format)
        return fail(err, TENON_EUNSUPPORTED, "the model has no tokens to fill in the middle");

    if (format->middle) {
        buf_append_text(&text, format->prefix);
        buf_append(&text, prefix, prefix_len);
    }
    buf_append_text(&text, format->suffix);
    spans[0] = (struct span){text.len, ORIGIN_TEMPLATE};

    buf_append(&text, suffix, suffix_len);
    spans[1] = (struct span){text.len, ORIGIN_USER};

    buf_append_text(&text, format->middle ? format->middle : format->prefix);
    if (!format->middle)
        buf_append(&text, prefix, prefix_len);
    spans[2] = (struct span){text.len, ORIGIN_TEMPLATE};

    bool ok = !text.failed && add_stop(stop_tokens, tokenizer, format->prefix) &&
              add_stop(stop_tokens, tokenizer, format->suffix);
    for (size_t i = 0; ok && i < COUNT(end_spellings); i++)
        ok = add_stop(stop_tokens, tokenizer, end_spellings[i]);

    int status =
        ok ? tokenizer_encode(tokenizer, text.data, text.len, spans, COUNT(spans), out, err)
           : fail_memory(err);
    buf_free(&text);
    return status;
}
