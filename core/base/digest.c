#include "base/digest.h"

#include <string.h>
#include <xxhash.h>

struct digest digest_chain(struct digest before, const void *bytes, size_t len)
{
    XXH128_hash_t own = XXH3_128bits_withSeed(bytes, len, before.low);
    uint64_t joined[] = {before.low, before.high, own.low64, own.high64};
    XXH128_hash_t hash = XXH3_128bits_withSeed(joined, sizeof joined, before.high);

    return (struct digest){hash.low64, hash.high64};
}

struct digest digest_chain_text(struct digest before, const char *text)
{
    return digest_chain(before, text, strlen(text));
}
