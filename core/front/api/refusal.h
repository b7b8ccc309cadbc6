/* refusal.h: the replies to requests that never reach a route. */
#ifndef FRONT_API_REFUSAL_H
#define FRONT_API_REFUSAL_H

#include "front/api/http.h"

enum refusal {
    REFUSAL_SYNTAX,
    REFUSAL_SLOW,
    REFUSAL_BODY,
    REFUSAL_EXPECTATION,
    REFUSAL_METHOD,
    REFUSAL_MEMORY,
    REFUSAL_RECEIVED,
    REFUSAL_CONNECTIONS,
};

/* REFUSAL_SYNTAX for a status that none has. */
enum refusal refusal_of_status(long status);

/* Appends the whole reply, which closes the connection. */
void refusal_write(struct buf *out, enum refusal refusal, const struct http_limits *limits,
                   const struct http_handler *handler);

#endif
