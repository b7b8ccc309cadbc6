/* admin.h: what the routes that observe the server keep between calls. Loop thread only. */
#ifndef FRONT_ADMIN_ADMIN_H
#define FRONT_ADMIN_ADMIN_H

#include "front/api/call.h"

/* Before the server listens and before any model loads. May set host->admin. */
int admin_start(struct call_host *host, struct tenon_error *err);

/* After a reload: cuts off the readers of events who are no longer admins. */
void admin_follow_config(struct call_host *host);

/* Ends the streams of events, which have no end of their own. */
void admin_drain(struct call_host *host);

/* After the last call has ended, also if admin_start() failed or was never called. */
void admin_clear(struct call_host *host);

#endif
