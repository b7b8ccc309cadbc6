/* ngrams.h: finds where the end of one list of tokens occurs in another.
 *
 * It keeps hash chains, as LZ77 does, for runs of 8, 4 and 2 tokens. Adding a token and searching
 * both take bounded time, and a longer run's chain is tried first, so that a common pair of tokens
 * cannot hide a long match.
 */
#ifndef DRAFTERS_NGRAMS_H
#define DRAFTERS_NGRAMS_H

#include <stdbool.h>
#include <stdint.h>

/* Matches are measured up to this length. */
enum { NGRAMS_MAX_MATCH = 64 };

struct text {
    const uint32_t *tokens;
    uint32_t len;
};

/* A zeroed index is empty. It keeps no tokens: each call is given the text. */
struct ngrams {
    uint32_t *cells;   /* for each length of run: [capacity] heads, then [capacity] links */
    uint32_t capacity; /* 0, or a power of two */
    uint32_t len;      /* of the text, as far as it is indexed */
};

/* The `len` tokens before `next` are the match, and the text goes on at `next`. */
struct match {
    uint32_t next;
    uint32_t len;
};

/* Indexes what the text has gained. False when memory runs out, which leaves the index empty. */
bool ngrams_extend(struct ngrams *index, struct text text);

/* Forgets all but the first `len` tokens. */
void ngrams_truncate(struct ngrams *index, uint32_t len);
void ngrams_clear(struct ngrams *index);

/* The longest end of `query` that the text holds with a token after it, and the latest of equals.
 * Its length is 0 if there is none of two tokens or more. */
struct match ngrams_find(const struct ngrams *index, struct text text, struct text query);

/* How many tokens at the end of `query` equal those before `next` in the text. */
uint32_t ngrams_measure(struct text text, uint32_t next, struct text query);

#endif
