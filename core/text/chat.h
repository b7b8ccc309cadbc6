/* chat.h: a conversation to a prompt, through the model's own template. Safe on many threads at
 * once. */
#ifndef TEXT_CHAT_H
#define TEXT_CHAT_H

#include "base/json.h"
#include "text/tokenizer.h"

struct chat_template;
struct tool_format;

/* Borrowed by chat_encode. Messages are in transformers' form: objects with a role and, as a rule,
 * a string as content. */
struct chat {
    const json_t *messages;
    const json_t *tools;     /* or NULL */
    const json_t *variables; /* more for the template, such as enable_thinking, or NULL */
    bool add_generation_prompt;
    bool continue_final_message; /* the prompt ends inside the last message */
    const char *effort; /* the template gets the nearest `reasoning_effort` that it has; or NULL */
};

/* Compiles the file at `path`, or with NULL the tokenizer's own template. A model that has none
 * gives TENON_ENOTFOUND. The tokenizer must outlive the template. */
int chat_template_new(const struct tokenizer *tokenizer, const char *path,
                      struct chat_template **out, struct tenon_error *err);
void chat_template_free(struct chat_template *chat_template);

/* Of the template for requests without tools. */
const char *chat_template_source(const struct chat_template *chat_template);

/* Whether the text is anywhere in the template's source. */
bool chat_template_mentions(const struct chat_template *chat_template, const char *text);

/* How the template writes a call, or NULL if it writes none, or in a way that we do not know. */
const struct tool_format *chat_template_tool_format(const struct chat_template *chat_template);

/* Fills an empty `out` with the prompt's ids, and `boundaries`, unless it is NULL, as
 * boundaries_find does. Only the template's own text can become control tokens. A conversation
 * that the template refuses is TENON_EINVAL, with the template's message. System messages that it
 * refuses, or would leave out for being late, are first folded into their neighbours, and so are
 * user messages that break its order of turns. */
int chat_encode(const struct chat_template *chat_template, const struct chat *chat,
                struct tokens *out, struct tokens *boundaries, struct tenon_error *err);

#endif
