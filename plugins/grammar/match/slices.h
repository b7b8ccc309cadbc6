/* slices.h: the vocabulary, cut up so that most masks need to look at few tokens.
 *
 * A token is in the first slice whose alphabet holds all of its characters. Where a state takes
 * any n characters of an alphabet, as within a string, a ready mask stands for that slice's tokens
 * up to that length. Only what remains is tried, along a trie. Read-only once built.
 */
#ifndef GRAMMAR_SLICES_H
#define GRAMMAR_SLICES_H

#include "grammar/regular/expr.h"

#include <tenon/strategy.h>

enum { N_SLICES = N_REACHES + 1 }; /* the last has no alphabet, and holds the rest */

extern const struct alphabet slice_alphabets[N_REACHES];

struct trie_node {
    uint8_t byte;
    uint8_t longest; /* in characters, of the tokens here and below */
    uint16_t n_children;
    uint32_t children; /* they lie together, in order */
    uint32_t token;    /* or TENON_NO_TOKEN */
};

struct spelled_token {
    const uint8_t *bytes;
    uint32_t len;
    uint32_t id;
    uint8_t slice;
    uint8_t n_characters;
};

struct twin {
    uint32_t token;
    uint32_t in_trie; /* the token with the same bytes */
};

struct slices {
    const struct tenon_vocabulary *vocabulary;
    uint32_t n_words;

    VECTOR(struct trie_node) trie; /* node i is the root of slice i */
    VECTOR(struct twin) twins;
    VECTOR(struct spelled_token) sorted; /* while building */
    uint32_t *masks;                     /* [N_REACHES][MAX_REACH][n_words] */
};

/* Clear it either way. */
int32_t slices_init(struct slices *slices, const struct tenon_vocabulary *vocabulary,
                    struct tenon_error *err);
void slices_clear(struct slices *slices);

/* The slice's tokens that have from 1 to n characters. */
static inline uint32_t *slices_mask(const struct slices *slices, uint32_t slice, uint32_t n)
{
    return slices->masks + ((size_t)slice * MAX_REACH + n - 1) * slices->n_words;
}

/* *len is 0 for a token that cannot be part of a text. */
const uint8_t *slices_bytes(const struct slices *slices, uint32_t token, uint32_t *len);

/* The token with these bytes, or TENON_NO_TOKEN. */
uint32_t slices_find(const struct slices *slices, const uint8_t *bytes, uint32_t len);

static inline void mask_allow(uint32_t *mask, uint32_t token)
{
    mask[token / 32] |= 1U << token % 32;
}

#endif
