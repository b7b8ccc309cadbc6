/* name.h: what the name of a key or a tensor says. */
#ifndef BASE_NAME_H
#define BASE_NAME_H

#include <stdbool.h>
#include <string.h>

static inline bool name_ends_with(const char *name, const char *ending)
{
    size_t len = strlen(name);

    return len >= strlen(ending) && strcmp(name + len - strlen(ending), ending) == 0;
}

#endif
