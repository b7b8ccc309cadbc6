/* store.h: earlier outputs, kept apart by scope. The oldest outputs and the idlest scopes go first.
 */
#ifndef DRAFTERS_STORE_H
#define DRAFTERS_STORE_H

#include "ngrams.h"

enum { STORE_MAX_SCOPES = 16 };

/* One scope's outputs, with TENON_NO_TOKEN after each. */
struct shelf {
    uint64_t scope[2];
    uint64_t last_use;
    uint32_t *tokens; /* [max_tokens], or NULL for a free shelf */
    uint32_t len;
    struct ngrams index;
};

/* A zeroed store is empty, and keeps nothing until max_tokens is set. */
struct store {
    uint32_t max_tokens; /* for each scope */
    uint64_t n_uses;
    struct shelf shelves[STORE_MAX_SCOPES];
};

/* It keeps what it has room and memory for. */
void store_add(struct store *store, const uint64_t scope[2], struct text output);

/* NULL if the scope has nothing stored. Valid until the next store_add(). */
const struct shelf *store_find(struct store *store, const uint64_t scope[2]);

void store_clear(struct store *store);

#endif
