/* vocab.h: each token's piece, which is its spelling in the file, and the bytes it stands for. */
#ifndef TEXT_TOKENIZER_VOCAB_H
#define TEXT_TOKENIZER_VOCAB_H

#include "base/arena.h"
#include "base/buf.h"
#include "base/tokens.h"

enum { VOCAB_MAX_TOKENS = 1 << 22, VOCAB_MAX_PIECE_BYTES = 4096 };

/* U+2581, which SentencePiece writes in place of a space. */
#define SPACE_MARK "\xE2\x96\x81"

struct vocab_token {
    const char *piece; /* NULL if no token has this id */
    const char *bytes;
    uint16_t piece_len;
    uint16_t bytes_len;
    bool special;
    bool verbatim; /* an added token, whose piece is not in the byte-level alphabet */
    bool guarded;  /* merging never yields it */
};

struct vocab {
    struct vocab_token *tokens;
    size_t n_tokens;
    size_t capacity;

    /* An open-addressed table from piece to id, at most half full. */
    struct vocab_slot *slots;
    size_t n_slots;
    size_t n_pieces;
    uint64_t seed;

    /* How pieces are spelled. */
    bool byte_level;  /* a printable character for each byte */
    bool space_marks; /* SPACE_MARK for a space */
    bool byte_pieces; /* <0x0A> for a byte */

    struct arena arena;
};

void vocab_free(struct vocab *vocab);

/* Ids may come in any order, but each only once. Of two equal pieces, the first is the one found.
 */
int vocab_add(struct vocab *vocab, uint32_t id, const char *piece, size_t len,
              struct tenon_error *err);

/* Works out each token's bytes, once all are added and flagged. */
int vocab_finish(struct vocab *vocab, struct tenon_error *err);

/* The id, or TOKEN_NONE. */
uint32_t vocab_find(const struct vocab *vocab, const char *piece, size_t len);

/* Whether it is spelled like <think> or [INST]. */
bool vocab_is_tag(const struct vocab_token *token);

/* Appends bytes as the byte-level alphabet spells them. */
void vocab_spell_bytes(struct buf *out, const char *bytes, size_t len);

/* Appends text with SPACE_MARK in place of each space. */
void vocab_spell_spaces(struct buf *out, const char *text, size_t len);

#endif
