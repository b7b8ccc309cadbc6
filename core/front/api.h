/* api.h: the HTTP server, with all of its routes. Loop thread only. */
#ifndef FRONT_API_H
#define FRONT_API_H

#include "front/supervisor.h"

struct api;

/* Listens on every configured address, and logs "listening on URL" for each. */
int api_new(struct event_base *base, struct supervisor *supervisor, struct api **out,
            struct tenon_error *err);

/* For a reload: whether it could serve under those settings, and that they are now in force. */
int api_check_config(const struct api *api, const struct config *config, struct tenon_error *err);
void api_follow_config(struct api *api);

/* Goes on listening, but refuses new requests, other than those of peers that call an engine. */
void api_refuse(struct api *api);

/* Stops listening, and refuses new requests. Calls on_done from the loop when the open ones have
 * ended. */
void api_drain(struct api *api, void (*on_done)(void *context), void *context);

/* Stops listening, and ends each open request with an error that says that the server is stopping.
 * Calls on_done from the loop once those replies are sent, or after a short while at most. */
void api_stop(struct api *api, void (*on_done)(void *context), void *context);

/* Before the supervisor is freed. */
void api_free(struct api *api);

#endif
