/* document.h: YAML as a small tree, with aliases and merge keys resolved.
 *
 * No message quotes the text, which may hold a secret.
 */
#ifndef CONFIG_DOCUMENT_H
#define CONFIG_DOCUMENT_H

#include "base/arena.h"

#include <stdbool.h>

enum node_kind { NODE_EMPTY, NODE_TEXT, NODE_LIST, NODE_MAP };

struct node {
    enum node_kind kind;
    const char *origin; /* "FILE:LINE", or "the command line" */
    const char *text;   /* never NULL */
    bool is_quoted;     /* so it is text even if it looks like a number */

    /* A list's items or a map's values, in order. */
    struct node *first;
    size_t len;

    /* In its parent. A key is text, and is unlike its siblings'. */
    const struct node *key;
    struct node *next;
};

#define COMMAND_LINE "the command line"

/* It comes with text copied from a web page, and YAML takes it for a letter. */
#define NO_BREAK_SPACE "\u00A0"

/* file is NULL for text from the command line. Text with no document gives an empty node. */
int document_parse(struct arena *arena, const char *file, const char *bytes, size_t len,
                   struct node **root, struct tenon_error *err);

#endif
