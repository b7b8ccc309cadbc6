/* live.h: a planner that ticks by the real clock, on real workers. Loop thread only. */
#ifndef REPLAY_LIVE_H
#define REPLAY_LIVE_H

#include "config/config.h"

struct event_base;
struct live;

/* Borrows the configuration. If the planner fails, it fills *failure and ends the loop. */
int live_new(struct event_base *base, const struct config *config, struct tenon_error *failure,
             struct live **out);
void live_free(struct live *live);

/* The targets, and what was last seen, in Prometheus's format. */
void live_write_metrics(const struct live *live, struct buf *out);

#endif
