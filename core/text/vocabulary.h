/* vocabulary.h: what an engine knows of tokens: the bytes that each adds to generated text. */
#ifndef TEXT_VOCABULARY_H
#define TEXT_VOCABULARY_H

#include "base/buf.h"
#include "base/tokens.h"

struct tokenizer;

/* A zeroed one is empty. */
struct vocabulary {
    struct buf bytes;
    struct tokens ends;       /* for each token, where its bytes end */
    struct tokens end_tokens; /* those that end a sequence */

    /* Two different tokens if the model thinks, and otherwise equal. */
    uint32_t think_start;
    uint32_t think_end;
};

/* Special tokens get no bytes. The end tokens are the tokenizer's and the model's together. */
int vocabulary_init(struct vocabulary *vocabulary, const struct tokenizer *tokenizer,
                    const struct tokens *model_end_tokens, struct tenon_error *err);
void vocabulary_clear(struct vocabulary *vocabulary);

/* An id past the vocabulary has no bytes. */
static inline const char *vocabulary_bytes(const struct vocabulary *vocabulary, uint32_t id,
                                           size_t *len)
{
    size_t start = id > 0 && id < vocabulary->ends.len ? vocabulary->ends.ids[id - 1] : 0;

    *len = id < vocabulary->ends.len ? vocabulary->ends.ids[id] - start : 0;
    return buf_text(&vocabulary->bytes) + start;
}

#endif
