/* pattern.h: the regular expressions in tokenizer files, which are written for Oniguruma, on PCRE2.
 */
#ifndef TEXT_TOKENIZER_PATTERN_H
#define TEXT_TOKENIZER_PATTERN_H

#include "base/error.h"

#include <stdbool.h>
#include <stddef.h>

struct pattern;

/* One thread's working memory, for any number of patterns. */
struct matcher;

/* A walk over the matches in valid UTF-8. Set the first three fields, and zero the rest. */
struct pattern_search {
    const struct pattern *pattern;
    const char *text;
    size_t len;

    bool found;
    size_t start;
    size_t end;
};

/* Syntax that PCRE2 would read differently is rewritten, or else refused. */
int pattern_new(const char *source, size_t len, bool literal, struct pattern **out,
                struct tenon_error *err);
void pattern_free(struct pattern *pattern);

/* NULL when memory runs out. */
struct matcher *matcher_new(void);
void matcher_free(struct matcher *matcher);

/* Moves to the next match, or clears `found`. An empty match never touches the one before it. */
int pattern_next(struct pattern_search *search, struct matcher *matcher, struct tenon_error *err);

#endif
