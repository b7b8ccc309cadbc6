/* pairs.h: a short list of named texts, which owns them. A zeroed list is empty. */
#ifndef BASE_PAIRS_H
#define BASE_PAIRS_H

#include <stdbool.h>
#include <stddef.h>

struct pair {
    char *name;
    char *text;
};

struct pairs {
    struct pair *items;
    size_t len;
    size_t capacity;
};

void pairs_free(struct pairs *pairs);

/* Each copies, and replaces a text of the same name. False when memory runs out. */
bool pairs_set(struct pairs *pairs, const char *name, const char *text);
bool pairs_set_all(struct pairs *pairs, const struct pairs *more);

/* NULL if it is not there. */
const char *pairs_get(const struct pairs *pairs, const char *name);

#endif
