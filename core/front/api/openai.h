/* openai.h: what OpenAI's chat completions and completions have in common. */
#ifndef FRONT_API_OPENAI_H
#define FRONT_API_OPENAI_H

#include "front/api/dialogue.h"

extern const struct dialect openai_dialect;

/* Reads all but the prompt, max_tokens and logprobs. */
void openai_read_common(struct inference *inference, const struct field *body);

/* From a request for a chat completion. Initializes the dialogue, which the caller clears. */
void openai_read_dialogue(struct dialogue *dialogue, const struct served_text *text,
                          const struct field *body);

/* From a request for a completion: at most max_prompts. With `echo` they keep their text. */
void openai_read_prompts(const struct served_text *text, const struct field *body,
                         size_t max_prompts, struct prompt_list *out, struct tokens *stop_tokens);

/* Opens a reply with its id, model and time. The caller may add members before it is closed, with
 * all the choices and the usage. */
void openai_open(struct buf *out, const struct inference *inference, const char *object);
void openai_close_reply(struct buf *out, const struct inference *inference);

/* The same for a chunk of a stream, in which the caller opens `choices` and writes one. */
void openai_open_chunk(struct buf *out, const struct inference *inference, const char *object);
void openai_close_chunk(struct buf *out, const struct inference *inference);

/* Whether a choice's output is worth a chunk even with no text, which may be held back. */
bool openai_has_news(const struct choice *choice);

/* Closes a choice's object, with its token_ids and finish_reason. */
void openai_close_choice(struct buf *out, const struct choice *choice);

void openai_write_stream_end(struct buf *out, const struct inference *inference,
                             const char *object);

#endif
