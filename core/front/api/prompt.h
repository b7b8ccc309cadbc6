/* prompt.h: a request's prompts as token ids. Any thread. */
#ifndef FRONT_API_PROMPT_H
#define FRONT_API_PROMPT_H

#include "front/api/field.h"
#include "front/served.h"
#include "sched/params.h"

struct prompt {
    struct tokens tokens;
    struct tokens boundaries; /* as in struct submit */
    struct buf text;          /* only if it is to be echoed */
    enum thinking thinking;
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

/* The same for a prompt that asks for what lies between two strings. It adds to the stop tokens. */
void prompt_encode_infill(struct field prefix, struct field suffix,
                          const struct tokenizer *tokenizer, bool add_bos, struct tokens *out,
                          struct tokens *stop_tokens);

/* Where a prompt leaves the model, going by the think tokens in its last turn. */
enum thinking prompt_thinking(const struct tokens *prompt, const struct served_text *text);

#endif
