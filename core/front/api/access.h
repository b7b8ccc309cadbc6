/* access.h: who may call, by API key, and from which web pages. */
#ifndef FRONT_API_ACCESS_H
#define FRONT_API_ACCESS_H

#include "base/digest.h"
#include "config/config.h"
#include "front/api/http.h"

/* The configured key that the request carries, or NULL. The time taken does not tell how close a
 * guess was. */
const struct api_key *access_find_key(const struct config *config,
                                      const struct http_request *request);

/* It follows the secret, since a name can pass to another key. The secret cannot be found from it.
 * NULL gives the scope that all share. */
struct digest access_cache_scope(const struct api_key *key);

/* Sets the CORS headers, if the request comes from one of the configured origins. */
void access_allow_origin(const struct config *config, struct http_request *request);

#endif
