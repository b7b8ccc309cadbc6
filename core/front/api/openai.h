/* openai.h: what OpenAI's chat completions and completions have in common. */
#ifndef FRONT_API_OPENAI_H
#define FRONT_API_OPENAI_H

#include "front/api/conversation.h"
#include "front/api/inference.h"

extern const struct dialect openai_dialect;

/* Reads all but the prompt, max_tokens and logprobs. */
void openai_read_common(struct inference *inference, const struct field *body);

/* Reads `messages`, and the fields that say how to render them. */
void openai_read_conversation(const struct field *body, struct conversation *out);

/* Opens an object with its id, model and time. The caller adds members, and then calls one of the
 * two below, which close it. */
void openai_open(struct buf *out, const struct inference *inference, const char *object);

/* With all the choices, and the usage. */
void openai_close_reply(struct buf *out, const struct inference *inference);

/* A chunk is opened with "data: " before it, and holds the one choice that write_choice writes. */
void openai_open_chunk(struct buf *out, const struct inference *inference, const char *object);
void openai_close_chunk(struct buf *out, struct choice *choice,
                        void (*write_choice)(struct buf *out, struct choice *choice));

/* Whether a choice's output is worth a chunk. Held-back text can leave nothing to say. */
bool openai_has_news(const struct choice *choice);

/* Closes a choice's object, with its token_ids and finish_reason. */
void openai_close_choice(struct buf *out, const struct choice *choice);

void openai_write_stream_end(struct buf *out, const struct inference *inference,
                             const char *object);

#endif
