#include "base/pairs.h"

#include "base/array.h"

#include <stdlib.h>
#include <string.h>

void pairs_free(struct pairs *pairs)
{
    for (size_t i = 0; i < pairs->len; i++) {
        free(pairs->items[i].name);
        free(pairs->items[i].text);
    }
    free(pairs->items);
    *pairs = (struct pairs){0};
}

static struct pair *find(const struct pairs *pairs, const char *name)
{
    for (size_t i = 0; i < pairs->len; i++) {
        if (strcmp(pairs->items[i].name, name) == 0)
            return &pairs->items[i];
    }
    return NULL;
}

bool pairs_set(struct pairs *pairs, const char *name, const char *text)
{
    struct pair *old = find(pairs, name);
    struct pair pair = {strdup(name), strdup(text)};

    if (!pair.name || !pair.text ||
        !array_reserve(pairs->items, pairs->capacity, pairs->len + !old)) {
        free(pair.name);
        free(pair.text);
        return false;
    }

    if (old) {
        free(old->name);
        free(old->text);
        *old = pair;
    } else {
        pairs->items[pairs->len++] = pair;
    }
    return true;
}

bool pairs_set_all(struct pairs *pairs, const struct pairs *more)
{
    for (size_t i = 0; i < more->len; i++) {
        if (!pairs_set(pairs, more->items[i].name, more->items[i].text))
            return false;
    }
    return true;
}

const char *pairs_get(const struct pairs *pairs, const char *name)
{
    const struct pair *pair = find(pairs, name);

    return pair ? pair->text : NULL;
}
