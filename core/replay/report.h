/* report.h: a run's findings, for a program, a terminal or a browser. */
#ifndef REPLAY_REPORT_H
#define REPLAY_REPORT_H

#include "replay/replay.h"

/* All that the other forms show, as one flat object. NULL when memory runs out. */
json_t *report_new(const struct fleet_config *settings, const struct findings *findings);

/* A few aligned lines. */
void report_write_summary(const json_t *report, struct buf *out);

/* One page that needs no other file, and no script. */
void report_write_page(const json_t *report, const struct findings *findings, const char *title,
                       struct buf *out);

static inline double report_number(const json_t *report, const char *key)
{
    return json_number_value(json_object_get(report, key));
}

#endif
