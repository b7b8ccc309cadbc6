/* digest.h: 128-bit names for content. Fast, and hard to predict only if the chain begins at a
 * secret. */
#ifndef BASE_DIGEST_H
#define BASE_DIGEST_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct digest {
    uint64_t low;
    uint64_t high;
};

/* The name of `before` followed by these bytes. */
struct digest digest_chain(struct digest before, const void *bytes, size_t len);
struct digest digest_chain_text(struct digest before, const char *text);

static inline bool digest_equal(struct digest a, struct digest b)
{
    return a.low == b.low && a.high == b.high;
}

#endif
