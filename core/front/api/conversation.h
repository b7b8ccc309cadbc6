/* conversation.h: the one form that every wire format's messages are read into. Any thread. */
#ifndef FRONT_API_CONVERSATION_H
#define FRONT_API_CONVERSATION_H

#include "front/api/problem.h"
#include "front/served.h"

/* A zeroed conversation is empty. */
struct conversation {
    /* Owned. Each has a role (system, user, assistant or tool) and a string as content, and may
     * have name, tool_call_id, tool_calls and reasoning_content. */
    json_t *messages;
    json_t *variables;   /* owned, or NULL */
    const json_t *tools; /* borrowed, or NULL */
    bool add_generation_prompt;
    bool continue_final_message;
};

void conversation_clear(struct conversation *conversation);

/* Renders and tokenizes it into an empty `out`, unless there is a problem already. A system message
 * that the template has no place for becomes part of the user's turn beside it. */
void conversation_encode(const struct conversation *conversation, const struct served_text *text,
                         struct problem *problem, struct tokens *out);

#endif
