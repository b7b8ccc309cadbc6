/* common.h: what the standard logit processors share. */
#ifndef LOGITS_COMMON_H
#define LOGITS_COMMON_H

#include "common/error.h"
#include "common/offer.h"
#include "stack.h"

#include <tenon/processor.h>

/* Taken from a logit in place of a ban. The token then has no weight at any temperature, yet can
 * still be picked where a grammar allows no other. */
#define DEMOTION 1e4f

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

static inline const char *token_bytes(const struct tenon_vocabulary *vocabulary, uint32_t token,
                                      uint32_t *len)
{
    *len = vocabulary->offsets[token + 1] - vocabulary->offsets[token];
    return vocabulary->bytes + vocabulary->offsets[token];
}

#endif
