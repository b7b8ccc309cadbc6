/* dialogue.h: the one conversation that every wire format is read into. Worker only.
 *
 * Its messages and tools have the form that chat templates are written for. A function that is
 * given a json_t takes it, and NULL there means that memory ran out. Faults go to the problem.
 */
#ifndef FRONT_API_DIALOGUE_H
#define FRONT_API_DIALOGUE_H

#include "front/api/inference.h"

struct dialogue {
    const struct served_text *text;
    struct problem *problem;
    const char *key; /* the field to blame for the messages */

    json_t *messages;
    json_t *variables; /* for the template */
    bool add_generation_prompt;
    bool continues; /* the last message */

    /* The assistant's message that is being put together, or NULL. */
    json_t *turn;
    struct buf turn_text;
    struct buf turn_reasoning;
    size_t n_argument_items; /* in all of the calls so far */

    json_t *tools;
    struct toolset callable;

    const char *effort;      /* or NULL */
    int64_t thinking_budget; /* negative for none */

    json_t *response_format; /* as chat completions have it, or NULL for text */
    const char *format_key;  /* the field to blame for that */
};

/* Reads chat_template_kwargs. */
void dialogue_init(struct dialogue *dialogue, const struct served_text *text,
                   const struct field *body, const char *key);
void dialogue_clear(struct dialogue *dialogue);

/* A string, or a list of text parts of any wire format, which are joined by line breaks. */
json_t *dialogue_read_text(struct field content);

/* The same for one part, as a new line of `text`. */
void dialogue_append_part(struct buf *text, struct field part);

/* Adds a message that is not the assistant's, and returns it. */
json_t *dialogue_add(struct dialogue *dialogue, const char *role, json_t *content);
void dialogue_add_result(struct dialogue *dialogue, struct field call_id, json_t *content);

/* These add to the assistant's turn, which lasts until another message or dialogue_end_turn(). The
 * arguments of a call are an object or its text. */
void dialogue_say(struct dialogue *dialogue, enum part_kind kind, json_t *text);
void dialogue_add_call(struct dialogue *dialogue, struct field id, json_t *name,
                       struct field arguments);
void dialogue_end_turn(struct dialogue *dialogue);

/* Gives the last message this string, if it is there. */
void dialogue_set_name(struct dialogue *dialogue, struct field name);

/* Each leaves alone what chat_template_kwargs has set. An effort turns thinking on or off. */
void dialogue_set_thinking(struct dialogue *dialogue, bool thinks);
void dialogue_set_effort(struct dialogue *dialogue, struct field effort);

/* `format` has a type, and beside it any schema, as Responses and Messages put it. */
void dialogue_set_format(struct dialogue *dialogue, struct field format, const char *key);

/* Renders and tokenizes into an empty `out`, unless there is a problem already. `boundaries` may be
 * NULL. */
void dialogue_encode(struct dialogue *dialogue, struct tokens *out, struct tokens *boundaries);

/* dialogue_tools.c */

/* `function` has a name, and may have a description and `strict`. namespace may be NULL. Returns
 * NULL after a problem. */
struct tool *dialogue_add_tool(struct dialogue *dialogue, const struct field *function,
                               struct field parameters, const char *namespace);

/* How the model spells a tool in a namespace, which may be NULL. */
json_t *dialogue_tool_name(const char *namespace, struct field name);

/* Adds the optional members that some templates read without looking. False if none was missing. */
bool dialogue_complete_tools(struct dialogue *dialogue);

/* With "none" the tools stay out of the prompt, so that the model does not try them. */
enum tool_mode { TOOLS_NONE, TOOLS_AUTO, TOOLS_REQUIRED };
void dialogue_set_tool_mode(struct dialogue *dialogue, struct field choice, enum tool_mode mode);

/* After the first of these, only the tools that they name may be called. */
void dialogue_allow_tool(struct dialogue *dialogue, struct field name, const char *namespace,
                         bool is_first);

/* `tool_choice` and `parallel_tool_calls`, as both of OpenAI's formats have them. */
void dialogue_read_tool_choice(struct dialogue *dialogue, const struct field *body);

/* dialogue_answer.c */

/* Makes it the inference's prompt, and sets how the answer is to be constrained and split. The
 * sampling fields must have been read. */
void dialogue_ask(struct dialogue *dialogue, struct inference *inference);

#endif
