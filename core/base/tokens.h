/* tokens.h: a growing list of token ids. A zeroed list is empty. */
#ifndef BASE_TOKENS_H
#define BASE_TOKENS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TOKEN_NONE UINT32_MAX

struct tokens {
    uint32_t *ids;
    size_t len;
    size_t capacity;
};

void tokens_free(struct tokens *tokens);

/* False when memory runs out. */
bool tokens_append(struct tokens *tokens, const uint32_t *ids, size_t len);
bool tokens_push(struct tokens *tokens, uint32_t id);

bool tokens_contain(const struct tokens *tokens, uint32_t id);

/* 0 for an empty list. */
uint32_t tokens_highest(const struct tokens *tokens);

#endif
