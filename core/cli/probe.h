/* probe.h: runs plugin code in a child, so that a crash or a hang is a finding and not our end. */
#ifndef CLI_PROBE_H
#define CLI_PROBE_H

#include "base/json.h"

/* Returns in *report the object that `fill` filled in. If the child dies, or takes more than half a
 * minute, it fails with TENON_EINTERNAL. Only for a process that has no other thread. */
int probe_run(void (*fill)(const void *context, json_t *report), const void *context,
              json_t **report, struct tenon_error *err);

/* The same with another limit. `fill` may start it afresh with alarm(). */
int probe_run_within(void (*fill)(const void *context, json_t *report), const void *context,
                     unsigned max_seconds, json_t **report, struct tenon_error *err);

/* Sets a member to text that may not be valid UTF-8. */
void probe_set_text(json_t *report, const char *key, const char *text);

#endif
