#include "base/tokens.h"

#include "base/array.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

void tokens_free(struct tokens *tokens)
{
    free(tokens->ids);
    *tokens = (struct tokens){0};
}

bool tokens_append(struct tokens *tokens, const uint32_t *ids, size_t len)
{
    if (len == 0)
        return true;
    if (!array_reserve(tokens->ids, tokens->capacity, tokens->len + len))
        return false;

    memcpy(tokens->ids + tokens->len, ids, len * sizeof *ids);
    tokens->len += len;
    return true;
}

bool tokens_push(struct tokens *tokens, uint32_t id)
{
    return tokens_append(tokens, &id, 1);
}

bool tokens_contain(const struct tokens *tokens, uint32_t id)
{
    for (size_t i = 0; i < tokens->len; i++) {
        if (tokens->ids[i] == id)
            return true;
    }
    return false;
}

uint32_t tokens_highest(const struct tokens *tokens)
{
    enum { LANES = 16 }; /* a fixed count, which compilers turn into vectors */
    uint32_t highest[LANES] = {0};
    size_t i = 0;

    for (; i + LANES <= tokens->len; i += LANES) {
        for (size_t lane = 0; lane < LANES; lane++)
            highest[lane] = MAX(highest[lane], tokens->ids[i + lane]);
    }

    for (; i < tokens->len; i++)
        highest[0] = MAX(highest[0], tokens->ids[i]);
    for (size_t lane = 1; lane < LANES; lane++)
        highest[0] = MAX(highest[0], highest[lane]);
    return highest[0];
}
