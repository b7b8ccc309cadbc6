/* api.h: the HTTP server, with all of its routes. Loop thread only. */
#ifndef FRONT_API_H
#define FRONT_API_H

#include "front/supervisor.h"

struct api;

/* Listens on every configured address, and logs "listening on URL" for each. */
int api_new(struct event_base *base, struct supervisor *supervisor, struct api **out,
            struct tenon_error *err);

/* Stops listening, and refuses new requests. Calls on_done from the loop when the open ones have
 * ended. */
void api_drain(struct api *api, void (*on_done)(void *context), void *context);

/* Stops listening, and ends each open request with an error that says that the server is stopping.
 * Calls on_done from the loop once those replies are sent, or after a short while at most. */
void api_stop(struct api *api, void (*on_done)(void *context), void *context);

/* Before the supervisor is freed. */
void api_free(struct api *api);

#endif
