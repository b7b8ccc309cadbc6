/* notify.h: the daemon's state, told to a service manager that has set NOTIFY_SOCKET. */
#ifndef CLI_NOTIFY_H
#define CLI_NOTIFY_H

#include "base/error.h"

struct event_base;
struct notifier;

enum notify_state { NOTIFY_STARTING, NOTIFY_READY, NOTIFY_RELOADING, NOTIFY_STOPPING };

/* *out is NULL if there is no manager. The watchdog is fed from the loop, so it bites if that
 * stalls. Before any thread starts, since it takes the manager's variables out of the environment.
 */
int notifier_new(struct event_base *base, struct notifier **out, struct tenon_error *err);

/* These two take NULL. */
void notifier_free(struct notifier *notifier);
void notifier_set(struct notifier *notifier, enum notify_state state);

#endif
