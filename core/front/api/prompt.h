/* prompt.h: a request's prompts as token ids. Any thread. */
#ifndef FRONT_API_PROMPT_H
#define FRONT_API_PROMPT_H

#include "front/api/field.h"
#include "front/served.h"
#include "sched/params.h"

struct prompt {
    struct tokens tokens;
    struct buf text; /* only if it is to be echoed */
};

/* A zeroed list is empty. */
struct prompt_list {
    struct prompt *items;
    size_t len;
    size_t capacity;
};

/* Adds an empty prompt, or sets the problem and returns NULL. */
struct prompt *prompt_list_add(struct prompt_list *list, struct problem *problem);
void prompt_list_free(struct prompt_list *list);

/* Encodes a string in which special tokens count. With add_bos, a model that wants a BOS gets one,
 * unless the text brings its own. `out` must be empty. */
void prompt_encode_text(struct field field, const struct tokenizer *tokenizer, bool add_bos,
                        struct tokens *out);

/* Renders and tokenizes a conversation into an empty `out`, unless there is a problem already. */
void prompt_encode_chat(const struct chat *chat, const struct served_text *text,
                        struct problem *problem, struct tokens *out);

/* Where a prompt leaves the model, going by the think tokens in its last turn. */
enum thinking prompt_thinking(const struct tokens *prompt, const struct served_text *text);

#endif
