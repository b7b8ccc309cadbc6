/* report.h: how a model stands, for metrics and status. Asking neither wakes it nor keeps it awake.
 */
#ifndef FRONT_REPORT_H
#define FRONT_REPORT_H

#include "engine/status.h"
#include "front/served.h"

#include <sys/types.h>

/* Its texts are never NULL, and last until the current callback returns. */
struct served_report {
    const char *backend; /* the plugin's name; these four are empty while there is no engine */
    const char *library;
    const char *device;
    const char *why;      /* that backend was chosen, and each other was passed over */
    const char *degraded; /* what it serves without, or empty */
    pid_t pid;            /* or 0 */
    uint32_t context;

    uint32_t n_requests; /* that the front holds, with or without an engine */
    uint64_t n_crashes;

    /* Its texts end. `stats` are totals over every engine that the model has had, and the rest is
     * zero while it has none. */
    struct engine_status engine;
};

void served_report(const struct served *served, struct served_report *report);

#endif
