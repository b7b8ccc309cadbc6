/* call.h: brackets each call into a plugin, so that a crash can be laid at the right door.
 * Main thread only.
 */
#ifndef LOADER_CALL_H
#define LOADER_CALL_H

#include "base/error.h"

/* In memory that the front shares, so that it outlives the engine. */
struct call_record {
    char library[1024]; /* the path of the plugin that is being called, or empty */
};

void call_record_in(struct call_record *record);

/* Calls may nest, as when a drafter runs a model. */
void call_enter(const char *library);
void call_leave(void);

/* The same, around a call that can fail. */
void call_begin(const char *library, struct tenon_error *err);

/* Returns the status that the plugin gave, as one that we know. After a failure, err holds it with
 * a message, whatever the plugin left there. */
int call_end(int32_t status, struct tenon_error *err);

/* What call_end() does with the status, for a call on another thread. */
int call_check(int32_t status, struct tenon_error *err);

#endif
