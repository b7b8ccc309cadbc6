#include "store.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <tenon/plugin.h>

static struct shelf *find(struct store *store, const uint64_t scope[2])
{
    for (struct shelf *shelf = store->shelves; shelf < store->shelves + STORE_MAX_SCOPES; shelf++) {
        if (shelf->tokens && memcmp(shelf->scope, scope, sizeof shelf->scope) == 0) {
            shelf->last_use = ++store->n_uses;
            return shelf;
        }
    }
    return NULL;
}

const struct shelf *store_find(struct store *store, const uint64_t scope[2])
{
    return find(store, scope);
}

static void shelf_clear(struct shelf *shelf)
{
    free(shelf->tokens);
    ngrams_clear(&shelf->index);
    *shelf = (struct shelf){0};
}

static struct shelf *replace_idlest(struct store *store, const uint64_t scope[2])
{
    struct shelf *idlest = store->shelves;

    for (int i = 1; i < STORE_MAX_SCOPES; i++) {
        if (store->shelves[i].last_use < idlest->last_use)
            idlest = &store->shelves[i];
    }

    shelf_clear(idlest);
    if (!(idlest->tokens = calloc(store->max_tokens, sizeof *idlest->tokens)))
        return NULL;

    memcpy(idlest->scope, scope, sizeof idlest->scope);
    idlest->last_use = ++store->n_uses;
    return idlest;
}

/* Dropping half at once pays for indexing the rest again. */
static void keep_last(struct shelf *shelf, uint32_t n_kept)
{
    memmove(shelf->tokens, shelf->tokens + shelf->len - n_kept, n_kept * sizeof *shelf->tokens);
    shelf->len = n_kept;
    ngrams_clear(&shelf->index);
}

void store_add(struct store *store, const uint64_t scope[2], struct text output)
{
    uint32_t half = store->max_tokens / 2;

    if (half < 2)
        return;

    struct shelf *shelf = find(store, scope);
    if (!shelf && !(shelf = replace_idlest(store, scope)))
        return;

    uint32_t len = MIN(output.len, half - 1);
    if (shelf->len + len + 1 > store->max_tokens)
        keep_last(shelf, half);

    memcpy(shelf->tokens + shelf->len, output.tokens, len * sizeof *shelf->tokens);
    shelf->len += len;
    shelf->tokens[shelf->len++] = TENON_NO_TOKEN;

    if (!ngrams_extend(&shelf->index, (struct text){shelf->tokens, shelf->len}))
        shelf_clear(shelf);
}

void store_clear(struct store *store)
{
    for (int i = 0; i < STORE_MAX_SCOPES; i++)
        shelf_clear(&store->shelves[i]);
}
