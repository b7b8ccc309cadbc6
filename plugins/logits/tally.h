/* tally.h: a number for each of some tokens, in the form that an edit takes. */
#ifndef LOGITS_TALLY_H
#define LOGITS_TALLY_H

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

struct tally {
    uint32_t len;
    uint32_t *tokens; /* [len], all different, in the order that they came */
    float *values;    /* [len] */
    uint32_t *places; /* [the vocabulary]: 1 + the token's index, or 0 */
};

/* Clear it either way. */
static inline bool tally_init(struct tally *tally, uint32_t n_tokens)
{
    *tally = (struct tally){
        .tokens = calloc(n_tokens, sizeof *tally->tokens),
        .values = calloc(n_tokens, sizeof *tally->values),
        .places = calloc(n_tokens, sizeof *tally->places),
    };
    return tally->tokens && tally->values && tally->places;
}

static inline void tally_clear(struct tally *tally)
{
    free(tally->tokens);
    free(tally->values);
    free(tally->places);
}

static inline void tally_reset(struct tally *tally)
{
    while (tally->len > 0)
        tally->places[tally->tokens[--tally->len]] = 0;
}

/* A token's number starts as 0. */
static inline float *tally_at(struct tally *tally, uint32_t token)
{
    if (tally->places[token] == 0) {
        tally->tokens[tally->len] = token;
        tally->values[tally->len] = 0;
        tally->places[token] = ++tally->len;
    }
    return &tally->values[tally->places[token] - 1];
}

#endif
