/* routes.h: what the table of routes points to. Each takes the call, and sees that it ends. */
#ifndef FRONT_API_ROUTES_H
#define FRONT_API_ROUTES_H

#include "front/api/call.h"

void route_tokenize(struct call *call);
void route_detokenize(struct call *call);

void route_chat_completions(struct call *call);
void route_completions(struct call *call);

#endif
