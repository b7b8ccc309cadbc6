/* dry.h: "don't repeat yourself" penalizes a token that would lengthen a repeated passage, by
 * multiplier * base ^ (the tokens repeated so far - allowed_length).
 */
#ifndef LOGITS_DRY_H
#define LOGITS_DRY_H

#include "common.h"
#include "tally.h"

enum { MAX_BREAKERS = 64, MAX_BREAKER_BYTES = 40 };

/* Text that a repeat does not reach across. */
struct breaker {
    uint32_t len;
    char bytes[MAX_BREAKER_BYTES];
};

struct dry {
    float multiplier; /* 0 turns it off */
    float base;
    uint32_t allowed_length;
    uint32_t last_n;
    uint32_t n_breakers;
    struct breaker breakers[MAX_BREAKERS];
};

/* Whether a breaker ends within the last of n_tokens. */
bool dry_breaks(const struct dry *dry, const struct tenon_vocabulary *vocabulary,
                const uint32_t *tokens, uint32_t n_tokens);

/* Tallies the penalty of each token that has one, given that n_unbroken tokens follow the last
 * breaker. The tally comes empty. False when memory runs out. */
bool dry_penalize(const struct dry *dry, const struct tenon_vocabulary *vocabulary,
                  const uint32_t *tokens, uint32_t n_tokens, uint32_t n_unbroken,
                  struct tally *penalties);

#endif
