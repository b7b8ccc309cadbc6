/* routes.h: the adapters' HTTP routes. Each takes the call, and sees that it ends. */
#ifndef FRONT_ADAPTERS_ROUTES_H
#define FRONT_ADAPTERS_ROUTES_H

#define PEER_ADAPTER_PATH "/peer/adapter"

struct call;

void route_adapter_load(struct call *call);
void route_adapter_activate(struct call *call);
void route_adapter_promote(struct call *call);

/* It takes no API key, since it checks the cluster's secret itself. */
void route_peer_adapter(struct call *call);

#endif
