/* openai.h: what OpenAI's chat completions and completions have in common. */
#ifndef FRONT_API_OPENAI_H
#define FRONT_API_OPENAI_H

#include "front/api/inference.h"

extern const struct dialect openai_dialect;

/* Reads all but the prompt, max_tokens and logprobs. */
void openai_read_common(struct inference *inference, const struct field *body);

/* Encodes `messages` into an empty `out`, as the fields beside it say. tools may be NULL. */
void openai_encode_messages(const struct field *body, const struct served_text *text,
                            const json_t *tools, struct tokens *out);

/* Opens a reply with its id, model and time. The caller may add members before it is closed, with
 * all the choices and the usage. */
void openai_open(struct buf *out, const struct inference *inference, const char *object);
void openai_close_reply(struct buf *out, const struct inference *inference);

/* The same for a chunk of a stream, which holds the one choice that write_choice writes. */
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
