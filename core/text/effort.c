#include "text/effort.h"

#include <string.h>

enum { LOW = 2, MEDIUM = 3, HIGH = 4 };

static const char *const names[N_EFFORTS] = {"none", "minimal", "low", "medium",
                                             "high", "xhigh",   "max"};

static bool may_have(const struct jinja_template *template, int level)
{
    return level >= 0 && level < N_EFFORTS &&
           ((level >= LOW && level <= HIGH) || jinja_has_literal(template, names[level]));
}

size_t effort_candidates(const struct jinja_template *template, const char *effort,
                         const char *out[N_EFFORTS + 1])
{
    size_t n_found = 0;
    int wanted = 0;

    while (wanted < N_EFFORTS && strcmp(names[wanted], effort) != 0)
        wanted++;

    if (wanted == N_EFFORTS) {
        if (jinja_has_literal(template, effort))
            out[n_found++] = effort;
        wanted = MEDIUM;
    }

    /* Of two that are equally near, the less extreme is the safer guess. */
    int inward = wanted <= MEDIUM ? 1 : -1;
    for (int distance = 0; distance < N_EFFORTS; distance++) {
        if (may_have(template, wanted + inward * distance))
            out[n_found++] = names[wanted + inward * distance];
        if (distance > 0 && may_have(template, wanted - inward * distance))
            out[n_found++] = names[wanted - inward * distance];
    }
    return n_found;
}
