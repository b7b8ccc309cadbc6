#include "text/vocabulary.h"

#include "text/tokenizer.h"

int vocabulary_init(struct vocabulary *vocabulary, const struct tokenizer *tokenizer,
                    const struct tokens *model_end_tokens, struct tenon_error *err)
{
    const struct tokenizer_info *info = tokenizer_info(tokenizer);
    bool ok = tokens_append(&vocabulary->end_tokens, info->end_tokens.ids, info->end_tokens.len) &&
              tokens_append(&vocabulary->end_tokens, model_end_tokens->ids, model_end_tokens->len);

    for (uint32_t id = 0; ok && id < info->n_tokens; id++) {
        size_t len;
        const char *bytes = tokenizer_bytes(tokenizer, id, &len);

        if (!tokenizer_is_special(tokenizer, id))
            buf_append(&vocabulary->bytes, bytes, len);
        ok = vocabulary->bytes.len <= UINT32_MAX &&
             tokens_push(&vocabulary->ends, (uint32_t)vocabulary->bytes.len);
    }
    return ok && !vocabulary->bytes.failed ? TENON_OK : fail_memory(err);
}

void vocabulary_clear(struct vocabulary *vocabulary)
{
    buf_free(&vocabulary->bytes);
    tokens_free(&vocabulary->ends);
    tokens_free(&vocabulary->end_tokens);
}
