/* bpe.h: a word to tokens, by joining the best pair of neighbours until none will join. */
#ifndef TEXT_TOKENIZER_BPE_H
#define TEXT_TOKENIZER_BPE_H

#include "text/tokenizer/vocab.h"

enum {
    BPE_DIRECT_CHARACTERS = 0x180, /* holds the byte-level alphabet */
    BPE_MAX_WORD_BYTES = 1 << 30,
};

struct bpe {
    const struct vocab *vocab;

    /* Pairs are ranked by a list of merges, kept in an open-addressed table, */
    struct bpe_merge *merges;
    size_t n_slots;
    uint32_t n_merges;

    /* or, as in SentencePiece, by the score of the piece that they make. [n_tokens], or NULL. */
    uint32_t *ranks;

    bool ignore_merges; /* a word that is a token is taken whole */
    bool fuse_unknown;  /* a run of unknown characters is one token */
    uint32_t unknown;   /* with TOKEN_NONE, unknown characters are dropped */
    size_t max_word_bytes;

    uint32_t character_ids[BPE_DIRECT_CHARACTERS];
    uint32_t byte_ids[256];
};

/* One thread's working memory. A zeroed one is ready. */
struct bpe_scratch {
    struct bpe_symbol *symbols;
    size_t n_symbols;
    size_t symbols_capacity;

    uint64_t *heap;
    size_t heap_len;
    size_t heap_capacity;
};

void bpe_free(struct bpe *bpe);
void bpe_scratch_free(struct bpe_scratch *scratch);

/* Makes room for a list of merges, which are then added best first. */
int bpe_reserve_merges(struct bpe *bpe, size_t n_merges, struct tenon_error *err);
int bpe_add_merge(struct bpe *bpe, const char *left, size_t left_len, const char *right,
                  size_t right_len, struct tenon_error *err);

/* The same for a merge written as "left right". */
int bpe_add_merge_line(struct bpe *bpe, const char *line, size_t len, struct tenon_error *err);

/* Makes room for the scores of the whole vocabulary. */
int bpe_reserve_scores(struct bpe *bpe, struct tenon_error *err);
void bpe_set_score(struct bpe *bpe, uint32_t id, float score);

/* Call once the vocabulary is finished. */
void bpe_finish(struct bpe *bpe);

/* Appends the ids for a word of valid UTF-8, spelled as pieces are. O(len log len). */
int bpe_encode(const struct bpe *bpe, struct bpe_scratch *scratch, const char *word, size_t len,
               struct tokens *out, struct tenon_error *err);

#endif
