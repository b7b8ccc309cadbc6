/* recap.h: the few events that explain how each model stands, kept however old they get. */
#ifndef EVENTS_RECAP_H
#define EVENTS_RECAP_H

#include "base/json.h"
#include "events/kinds.h"

/* `recaps` is an object with a member for each model, and `record` is an event about that one. */
void recap_update(json_t *recaps, const char *model, enum event_kind kind, json_t *record);

/* An array of the events that chose the backend in use, or else of those of the latest try. NULL if
 * there has been none. Borrowed, as is the next. */
json_t *recap_backend_choice(const json_t *recaps, const char *model);

/* The latest progress event, while its operation lasts. */
json_t *recap_progress(const json_t *recaps, const char *model);

#endif
