/* added.h: added tokens, which are found in a text by their spelling before it is split. */
#ifndef TEXT_TOKENIZER_ADDED_H
#define TEXT_TOKENIZER_ADDED_H

#include "base/arena.h"
#include "base/tokens.h"
#include "text/tokenizer/passage.h"

struct added_token {
    const char *text; /* valid UTF-8 */
    size_t len;
    uint32_t id;
    enum origin least_origin; /* each byte of a match has this origin, or a more trusted one */
    bool lstrip;              /* takes the white space before it */
    bool rstrip;              /* and after it */
    bool single_word;         /* matches only apart from letters and digits */
};

/* A zeroed set is empty. */
struct added_set {
    struct added_token *tokens; /* sorted by text, once finished */
    size_t n_tokens;
    size_t capacity;
    bool first_bytes[256];
    struct arena arena;
};

/* A walk over a passage. Set the first two fields, and zero the rest. */
struct added_search {
    const struct added_set *set;
    const struct passage *passage;

    size_t at;         /* where the next match may start */
    size_t taken;      /* where the next plain text starts */
    size_t spaces_end; /* of the last white space that rstrip took */
};

void added_free(struct added_set *set);

/* Copies the token and its text. False when memory runs out. */
bool added_add(struct added_set *set, const struct added_token *token);
void added_finish(struct added_set *set);

/* Gives the plain text before the next match, which is the leftmost and then the longest, and
 * returns its id. At the end, gives the rest of the text and returns TOKEN_NONE. */
uint32_t added_next(struct added_search *search, struct passage *before);

/* Whether text holds only white space and space marks. */
bool added_is_blank(const char *text, size_t len);

#endif
