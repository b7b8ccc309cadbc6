/* passage.h: a stretch of the text being encoded, with who wrote each byte of it. */
#ifndef TEXT_TOKENIZER_PASSAGE_H
#define TEXT_TOKENIZER_PASSAGE_H

#include "text/span.h"

#include <stdbool.h>

struct passage {
    const char *text; /* valid UTF-8 */
    size_t len;
    const char *origins; /* an enum origin for each byte, or NULL if all are ORIGIN_TEMPLATE */
    bool first;          /* it begins the whole text */
};

static inline struct passage passage_slice(const struct passage *passage, size_t start, size_t end)
{
    return (struct passage){
        .text = passage->text + start,
        .len = end - start,
        .origins = passage->origins ? passage->origins + start : NULL,
        .first = passage->first && start == 0,
    };
}

static inline enum origin passage_origin(const struct passage *passage, size_t at)
{
    return passage->origins ? (enum origin)passage->origins[at] : ORIGIN_TEMPLATE;
}

#endif
