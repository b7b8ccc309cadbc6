/* span.h: who wrote which part of a prompt, and so which added tokens may match there. */
#ifndef TEXT_SPAN_H
#define TEXT_SPAN_H

#include <stddef.h>

enum origin {
    ORIGIN_USER,      /* plain text: no added token that is a marker matches */
    ORIGIN_ASSISTANT, /* added tokens that are not special, such as <think>, match */
    ORIGIN_TEMPLATE,  /* every added token matches */
};

/* Spans cover a text from its start, in order. Each ends where the next begins. */
struct span {
    size_t end;
    enum origin origin;
};

#endif
