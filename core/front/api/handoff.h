/* handoff.h: kv_transfer_params, by which a router has one worker compute a prompt and another go
 * on from it, and the route by which the second calls the first. */
#ifndef FRONT_API_HANDOFF_H
#define FRONT_API_HANDOFF_H

#include "front/api/call.h"
#include "front/generation.h"

/* On a worker. A handoff that the settings do not allow is left out, with a warning, since the
 * answer is the same without it. Free its `source` either way. */
void handoff_read(const struct call *call, const struct field *body, struct handoff_request *out);

/* For a source: the member of its reply that the router passes on. */
void handoff_write(struct buf *out, const struct call *call, const struct handoff_request *handoff);

#endif
