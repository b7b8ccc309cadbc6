/* markup.h: how one model marks its reasoning and its calls, as strings of bytes. Any thread.
 *
 * A marker that is a special token adds no text to the output, and its spelling in ordinary tokens
 * is not the marker. So in these strings, and in what a parser is fed, it is one byte that UTF-8
 * never has: its stand-in.
 */
#ifndef TEXT_MARKUP_H
#define TEXT_MARKUP_H

#include "text/thinking.h"
#include "text/tool_format.h"

enum { FIRST_STAND_IN = 0xF8, MAX_STAND_INS = 2 + MAX_FORMAT_MARKERS, MAX_MARKUP_BYTES = 32 };

struct markup {
    const struct tool_format *format; /* NULL if it calls no tools in a way that we know */
    char pieces[N_CALL_PIECES][MAX_MARKUP_BYTES];
    char think_start[MAX_MARKUP_BYTES]; /* both empty if it does not think */
    char think_end[MAX_MARKUP_BYTES];

    uint32_t special_tokens[MAX_STAND_INS]; /* from FIRST_STAND_IN on */
    size_t n_special_tokens;
    uint32_t open_token;    /* CALL_OPEN as one token, or TOKEN_NONE */
    uint32_t prelude_token; /* or TOKEN_NONE */
};

/* With every marker as plain text. Either argument may be NULL. */
void markup_init(struct markup *markup, const struct tool_format *format,
                 const struct think_markers *think);

/* Gives a marker its stand-in. */
void markup_set_special(struct markup *markup, const char *marker, uint32_t token);

/* The two above, for a model. */
void markup_find(struct markup *markup, const struct tokenizer *tokenizer,
                 const struct chat_template *chat_template);

/* A token's stand-in, or 0. */
char markup_stand_in(const struct markup *markup, uint32_t token);

/* The token that a byte stands for, or TOKEN_NONE. */
uint32_t markup_token(const struct markup *markup, char byte);

#endif
