/* wire.h: JSON values, written straight into a reply.
 *
 * Replies are not built as trees: there is one for each token, and jansson prints a float with the
 * digits of a double.
 */
#ifndef FRONT_API_WIRE_H
#define FRONT_API_WIRE_H

#include "base/json.h"
#include "text/tokenizer.h"

/* Bytes that are not UTF-8 become U+FFFD. */
void wire_string(struct buf *out, const char *bytes, size_t len);
void wire_text(struct buf *out, const char *text); /* null for NULL */

/* In ASCII, on one line. A NULL value marks out as failed. */
void wire_json(struct buf *out, const json_t *value);

/* With the digits to read the same float back. What is not finite is -9999.0, as OpenAI has it. */
void wire_logprob(struct buf *out, float logprob);

void wire_ids(struct buf *out, const struct tokens *tokens);

/* A token's text, or for one that is not whole characters its bytes, as in "bytes:\xe2\x80". */
void wire_token(struct buf *out, const struct tokenizer *tokenizer, uint32_t id);

/* The same as a list of numbers. */
void wire_token_bytes(struct buf *out, const struct tokenizer *tokenizer, uint32_t id);

/* A comma, unless this is the first item of a list or an object. */
void wire_comma(struct buf *out);

/* A named server-sent event. Its data is an object with that `type`, and the members between. */
void wire_open_event(struct buf *out, const char *type);
void wire_close_event(struct buf *out);

#endif
