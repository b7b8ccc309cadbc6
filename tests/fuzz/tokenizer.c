/* The target tokenizer: a folder's files or the part "model.gguf", and then the part "text". */
#include "fuzz.h"

#include "base/utf8.h"
#include "loader/lexicon.h"
#include "scratch.h"
#include "text/tokenizer.h"

static void check_places(const struct tokenizer *tokenizer, const struct buf *text,
                         const struct tokens *ids)
{
    struct tenon_error err = ERROR_INIT;
    size_t places[] = {utf8_valid_len(buf_text(text), text->len / 2), text->len};

    if (target_succeeds(tokenizer_locate(tokenizer, buf_text(text), ids->ids, ids->len, places,
                                         COUNT(places), &err),
                        &err))
        ASSERT(places[0] <= ids->len && places[1] <= ids->len);
    target_note(places, sizeof places);
}

static bool use_text(const struct tokenizer *tokenizer, const struct buf *text)
{
    const struct span spans[] = {
        {utf8_valid_len(buf_text(text), text->len / 2), ORIGIN_TEMPLATE},
        {text->len, ORIGIN_USER},
    };
    struct tenon_error err = ERROR_INIT;
    struct tokens ids = {0};
    struct buf decoded = {0};

    bool is_taken = target_succeeds(
        tokenizer_encode(tokenizer, buf_text(text), text->len, spans, COUNT(spans), &ids, &err),
        &err);
    if (is_taken) {
        ASSERT(ids.len == 0 || tokens_highest(&ids) < tokenizer_info(tokenizer)->n_tokens);
        tokenizer_decode(tokenizer, ids.ids, ids.len, &decoded);
        ASSERT(target_is_utf8(&decoded));
        target_note(ids.ids, ids.len * sizeof *ids.ids);
        target_note(decoded.data, decoded.len);
        check_places(tokenizer, text, &ids);
    }

    tokens_free(&ids);
    buf_free(&decoded);
    return is_taken;
}

static void use_vocabulary(const struct tokenizer *tokenizer)
{
    const struct tokenizer_info *info = tokenizer_info(tokenizer);
    struct tenon_error err = ERROR_INIT;
    struct vocabulary vocabulary = {0};
    struct tenon_vocabulary lexicon = {0};

    ASSERT(info->bos == TOKEN_NONE || info->bos < info->n_tokens);
    ASSERT(info->eos == TOKEN_NONE || info->eos < info->n_tokens);
    if (target_succeeds(vocabulary_init(&vocabulary, tokenizer, &(struct tokens){0}, &err), &err))
        target_succeeds(lexicon_init(&lexicon, &vocabulary, info->n_tokens + 1, &err), &err);

    target_note(vocabulary.bytes.data, vocabulary.bytes.len);
    target_note((uint32_t[]){info->bos, info->eos}, 2 * sizeof(uint32_t));
    if (info->chat_template)
        target_note(info->chat_template, strlen(info->chat_template));

    lexicon_clear(&lexicon);
    vocabulary_clear(&vocabulary);
}

bool fuzz_tokenizer(const struct input *input)
{
    static const char *const files[] = {
        "tokenizer.json",     "tokenizer_config.json", "special_tokens_map.json",
        "chat_template.json", "chat_template.jinja",   "config.json",
    };
    struct tenon_error err = ERROR_INIT;
    struct tokenizer *tokenizer;
    struct buf text = {0};

    for (size_t i = 0; i < COUNT(files); i++)
        scratch_copy(input, files[i]);

    struct path path = scratch_path(scratch_copy(input, "model.gguf") ? "model.gguf" : ".");
    if (!target_succeeds(tokenizer_open(path.text, &tokenizer, &err), &err))
        return false;

    use_vocabulary(tokenizer);
    input_text(input, "text", &text);
    bool is_taken = use_text(tokenizer, &text);

    buf_free(&text);
    tokenizer_free(tokenizer);
    return is_taken;
}
