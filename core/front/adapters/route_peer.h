/* route_peer.h: the route by which other daemons get this one's adapters. */
#ifndef FRONT_ADAPTERS_ROUTE_PEER_H
#define FRONT_ADAPTERS_ROUTE_PEER_H

#include "front/api/call.h"

/* It takes no API key, since it checks the request's signature before anything else. */
void route_peer_adapter(struct call *call);

/* Ends a call of any of the adapters' routes. */
void route_adapter_fail(struct call *call, const struct tenon_error *err);

#endif
