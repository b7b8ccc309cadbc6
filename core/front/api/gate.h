/* gate.h: whether a call may take its route. */
#ifndef FRONT_API_GATE_H
#define FRONT_API_GATE_H

#include "base/signature.h"
#include "front/api/listener.h"
#include "front/api/route.h"

/* Notes in the call whose it is, and sets the problem if it may not pass. */
void gate_check(const struct config *config, struct call *call, enum access_level level,
                struct problem *problem);

/* Whether an open request would still pass as an admin's under these settings. */
bool gate_admits_admin(const struct config *config, const struct http_request *request);

/* Takes the body of a peer's call, and gives its signature. False, with the call's problem set,
 * unless it is signed with the cluster's secret. */
bool gate_admits_peer(struct call *call, struct signature *signature);

/* Fails with ERROR_BAD_SETTING if other machines could call without a key, and the settings do not
 * say that this is meant. */
int gate_check_listeners(const struct config *config, const struct listener_list *listeners,
                         struct tenon_error *err);

/* The same with no socket opened. It looks up no name, so it judges only IP addresses. */
int gate_check_addresses(const struct config *config, struct tenon_error *err);

#endif
