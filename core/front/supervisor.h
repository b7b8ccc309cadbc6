/* supervisor.h: the configuration in force, and its models. Loop thread only.
 *
 * A reload changes both, so keep nothing from here past the current callback without a reference.
 */
#ifndef FRONT_SUPERVISOR_H
#define FRONT_SUPERVISOR_H

#include "front/served.h"

#include <sys/queue.h>

struct supervisor;

/* Each is optional, but there is no reload without the first. */
struct supervisor_owner {
    /* Reads the settings again, and refuses those that the owner could not apply. */
    int (*read_config)(void *context, struct config **out, struct tenon_error *err);
    void (*on_commit)(void *context); /* supervisor_config() has changed */
    void (*on_change)(void *context); /* anything may have */
    void *context;
};

/* For one call, after the next change. Zeroed but for the first three. */
struct supervisor_watch {
    void (*on_change)(void *context);
    void *context;
    uint64_t due_ns; /* if not 0, it is called by then in any case */

    TAILQ_ENTRY(supervisor_watch) link;
    uint64_t round; /* 0 while it is not set */
};

/* Takes a reference to the configuration. Nothing loads until supervisor_start(). */
int supervisor_new(struct event_base *base, struct events *events, struct config *config,
                   struct supervisor **out, struct tenon_error *err);

/* Runs the loop until every engine has ended. No view or claim may be left. */
void supervisor_free(struct supervisor *supervisor);

void supervisor_start(struct supervisor *supervisor, const struct supervisor_owner *owner);

/* Until each model that loads at start is ready or has failed. */
bool supervisor_is_starting(const struct supervisor *supervisor);

/* Cancels loads and any reload. Requests that have not begun end with an error, and so does any
 * that is left at the deadline. A later call can bring that forward. */
void supervisor_drain(struct supervisor *supervisor, uint64_t deadline_ns);

/* Whether a peer may yet call for pages that some model holds. Only from the owner's on_change(),
 * which is called again soon if so. */
bool supervisor_awaits_peers(const struct supervisor *supervisor);

/* Fails at once if the settings cannot be read. Otherwise it takes the place of any reload that has
 * yet to commit. */
int supervisor_reload(struct supervisor *supervisor, struct tenon_error *err);

/* TENON_EBUSY, with `err` untouched, while a reload is under way, and then how the last one ended.
 */
int supervisor_check_reload(const struct supervisor *supervisor, struct tenon_error *err);

/* "added", "kept" or "replaced": what the last reload did to the model at that index. */
const char *supervisor_model_change(const struct supervisor *supervisor, size_t index);

void supervisor_watch(struct supervisor *supervisor, struct supervisor_watch *watch);
void supervisor_unwatch(struct supervisor *supervisor, struct supervisor_watch *watch);

struct config *supervisor_config(const struct supervisor *supervisor);
struct events *supervisor_events(const struct supervisor *supervisor);

/* In the order of the configuration. */
size_t supervisor_n_models(const struct supervisor *supervisor);
struct served *supervisor_model(const struct supervisor *supervisor, size_t index);

/* By its name or an alias, or NULL. */
struct served *supervisor_find(const struct supervisor *supervisor, const char *name);

/* Replaces the one before. NULL is none. */
void supervisor_observe(struct supervisor *supervisor, const struct served_observer *observer);

#endif
