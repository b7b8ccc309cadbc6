/* tokenizer.h: text to token ids and back, and what else a model's tokenizer files say.
 *
 * An open tokenizer never changes, so any number of threads may use it at once.
 */
#ifndef TEXT_TOKENIZER_H
#define TEXT_TOKENIZER_H

#include "base/buf.h"
#include "base/tokens.h"
#include "text/span.h"

struct tokenizer;

struct tokenizer_info {
    uint32_t n_tokens; /* the model may have more rows than this */
    uint32_t bos;      /* or TOKEN_NONE */
    uint32_t eos;
    bool add_bos;             /* raw text prompts begin with bos */
    bool strip_leading_space; /* encoding puts a space before the text, and decoding drops it */
    struct tokens end_tokens; /* eos, and the end-of-turn tokens that the files name */

    const char *chat_template;      /* or NULL */
    const char *tool_chat_template; /* a separate one for requests with tools, or NULL */
};

/* path is a GGUF file, which may hold only a vocabulary, or a Hugging Face folder. */
int tokenizer_open(const char *path, struct tokenizer **out, struct tenon_error *err);
void tokenizer_free(struct tokenizer *tokenizer);

/* Encoding a word takes about 40 times its bytes, and for SentencePiece all text between added
 * tokens is one word. Call it before the tokenizer is shared. */
void tokenizer_limit_words(struct tokenizer *tokenizer, uint32_t max_mib);

const struct tokenizer_info *tokenizer_info(const struct tokenizer *tokenizer);

/* Appends the ids for text, which must be valid UTF-8, and adds no BOS. Spans decide only where an
 * added token may match: the text between matches is tokenized whole. With no spans, all match. */
int tokenizer_encode(const struct tokenizer *tokenizer, const char *text, size_t len,
                     const struct span *spans, size_t n_spans, struct tokens *out,
                     struct tenon_error *err);

/* Turns each of `places`, which are rising offsets between a text's characters, into the number of
 * the text's ids that lie before it. White space just before a place is left out, since its ids
 * depend on what follows. Text that the vocabulary cannot spell makes later places inexact. */
int tokenizer_locate(const struct tokenizer *tokenizer, const char *text, const uint32_t *ids,
                     size_t n_ids, size_t *places, size_t n_places, struct tenon_error *err);

/* The bytes that a token stands for, followed by a NUL. They need not be whole characters. A
 * special token gives its spelling, and an id past the vocabulary gives none. */
const char *tokenizer_bytes(const struct tokenizer *tokenizer, uint32_t id, size_t *len);

/* The one token that is spelled so, or TOKEN_NONE. */
uint32_t tokenizer_find(const struct tokenizer *tokenizer, const char *spelling);

/* Whether it is a control token, which is left out of generated text. */
bool tokenizer_is_special(const struct tokenizer *tokenizer, uint32_t id);

/* Appends the text of a whole sequence as valid UTF-8, special tokens included. */
void tokenizer_decode(const struct tokenizer *tokenizer, const uint32_t *ids, size_t n_ids,
                      struct buf *out);

#endif
