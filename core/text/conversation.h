/* conversation.h: a JSON array of messages, put into the shape that a chat template expects. */
#ifndef TEXT_CONVERSATION_H
#define TEXT_CONVERSATION_H

#include "base/json.h"

/* Which system messages are folded away: those after the first message, or all. */
enum folding { FOLD_LATE, FOLD_ALL };

bool conversation_role_is(const json_t *message, const char *role);
bool conversation_role_is_known(const json_t *message);

/* A copy as transformers hands it to a template: with no null members, and with reasoning under
 * each of its names. The role "developer" becomes "system" unless it is to be kept. */
int conversation_copy(const json_t *messages, bool keep_developer, json_t **out,
                      struct tenon_error *err);

/* Appends to the text of the last message of such a copy. */
int conversation_extend_last(json_t *messages, const char *suffix, struct tenon_error *err);

/* A new array with the suffix after the text of each system message. NULL if memory runs out. */
json_t *conversation_extend_system(const json_t *messages, const char *suffix, size_t *n_extended);

bool conversation_needs_folding(const json_t *messages, enum folding folding);

/* A new array in which each run of those system messages has joined the system or user message
 * before it, or else the user message after it, or else is a user message. NULL if memory runs out.
 */
json_t *conversation_fold(const json_t *messages, enum folding folding);

/* With FOLD_ALL, how many bytes of the first message's text come from the system messages that
 * opened the conversation. False if memory runs out. */
bool conversation_opening_len(const json_t *messages, size_t *len);

bool conversation_needs_joining(const json_t *messages);

/* A new array in which each user message has joined a user or tool message before it. NULL if
 * memory runs out. */
json_t *conversation_join(const json_t *messages);

#endif
