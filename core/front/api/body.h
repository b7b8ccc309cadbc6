/* body.h: JSON from a client, within limits on what it may take once parsed. Any thread. */
#ifndef FRONT_API_BODY_H
#define FRONT_API_BODY_H

#include "base/json.h"
#include "front/api/problem.h"

/* The arguments of a tool call are JSON in a string. Adds their items to *n_items, and sets the
 * problem and returns false if a request's are then too many. */
bool body_count_arguments(const char *json, size_t len, size_t *n_items, struct problem *problem);

/* The caller owns the result, which is an object unless the problem is set. */
json_t *body_parse(const struct buf *bytes, struct problem *problem);

#endif
