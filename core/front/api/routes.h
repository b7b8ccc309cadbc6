/* routes.h: what the table of routes points to. Each takes the call, and sees that it ends. */
#ifndef FRONT_API_ROUTES_H
#define FRONT_API_ROUTES_H

#include "front/api/call.h"

void route_tokenize(struct call *call);
void route_detokenize(struct call *call);
void route_tokenizer_info(struct call *call);
void route_render_chat(struct call *call);
void route_render_completions(struct call *call);

void route_chat_completions(struct call *call);
void route_completions(struct call *call);
void route_responses(struct call *call);
void route_messages(struct call *call);
void route_count_tokens(struct call *call);

#endif
