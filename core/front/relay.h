/* relay.h: one engine's events. It passes on the engine's notices, and sees that each operation
 * gets its terminal event even if the engine never sends it. Loop thread only.
 */
#ifndef FRONT_RELAY_H
#define FRONT_RELAY_H

#include "base/buf.h"
#include "events/events.h"

/* Zeroed, but for the first two. */
struct relay {
    struct events *events;
    const char *model;

    struct operation loading;
    struct operation resolution;
    struct operation preparation;
    json_t *sessions; /* the numbers of those that are open, by their text; or NULL */

    /* What the notices have told. */
    struct buf library; /* the backend's path */
    struct buf backend; /* its name */
    struct buf device;
    struct buf passed_over;
    struct buf degraded;
};

void relay_clear(struct relay *relay);

/* Also for the front's own notices about this engine. */
void relay_notice(struct relay *relay, struct notice notice);

/* Emits that kind of event for each session that is open. */
void relay_tell_sessions(struct relay *relay, enum event_kind kind, const char *reason);

/* Ends what is under way: as cancelled if that is the error's status, and otherwise as failed. */
void relay_fail(struct relay *relay, const struct tenon_error *err);

/* The plugin's name in a library's path, which is the `len` bytes at the result. */
const char *relay_plugin_name(const char *library, size_t *len);

#endif
