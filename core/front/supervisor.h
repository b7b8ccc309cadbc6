/* supervisor.h: the configuration in force, and its models. Loop thread only.
 *
 * A reload changes both, so keep nothing from here past the current callback without a reference.
 */
#ifndef FRONT_SUPERVISOR_H
#define FRONT_SUPERVISOR_H

#include "front/served.h"

struct supervisor;

/* Takes a reference to the configuration. Nothing loads until supervisor_start(). */
int supervisor_new(struct event_base *base, struct events *events, struct config *config,
                   struct supervisor **out, struct tenon_error *err);
void supervisor_free(struct supervisor *supervisor);

/* on_state is called whenever a model's state has changed. */
int supervisor_start(struct supervisor *supervisor,
                     void (*on_state)(void *context, struct served *served), void *context,
                     struct tenon_error *err);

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
