/* terms.h: what a request asks of the penalties plugin. */
#ifndef LOGITS_TERMS_H
#define LOGITS_TERMS_H

#include "dry.h"

enum term {
    TERM_PRESENCE,
    TERM_FREQUENCY,
    TERM_REPETITION,
    TERM_REPEAT,
    TERM_REPEAT_LAST_N,
    TERM_LOGIT_BIAS,
    TERM_ALLOWED,
    TERM_DRY_MULTIPLIER,
    TERM_DRY_BASE,
    TERM_DRY_ALLOWED_LENGTH,
    TERM_DRY_LAST_N,
    TERM_DRY_BREAKERS,
    TERM_TOP_N_SIGMA,
    N_TERMS,
};

/* As request fields and as settings. It ends in NULL. */
extern const char *const TERM_NAMES[N_TERMS + 1];

struct bias {
    uint32_t token;
    float amount;
};

/* They never change, so a state shares them with its clones. */
struct terms {
    uint32_t n_holders;
    float presence;
    float frequency;
    float repetition;
    uint32_t repetition_last_n;
    float top_n_sigma;   /* 0 turns it off */
    struct stack biases; /* of struct bias, with each token once */
    uint32_t *allowed;   /* a mask, or NULL */
    struct dry dry;
};

/* Reads one text, or NULL, for each term. Leaves *out NULL if they would change nothing. */
int32_t terms_new(const char *const *texts, uint32_t n_tokens, struct tally *scratch,
                  struct terms **out, struct tenon_error *err);
void terms_unref(struct terms *terms);

#endif
