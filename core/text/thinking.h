/* thinking.h: the markers between which a model reasons before it answers. Any thread. */
#ifndef TEXT_THINKING_H
#define TEXT_THINKING_H

#include "text/chat.h"
#include "text/vocabulary.h"

struct think_markers {
    const char *start;
    const char *end;
};

/* The pair that the template mentions, or else one that the vocabulary has as tokens, or else NULL.
 * The template may be NULL. */
const struct think_markers *thinking_find_markers(const struct tokenizer *tokenizer,
                                                  const struct chat_template *chat_template);

/* Sets think_start and think_end, if each marker is one token. */
void thinking_mark_vocabulary(struct vocabulary *vocabulary, const struct tokenizer *tokenizer,
                              const struct chat_template *chat_template);

#endif
