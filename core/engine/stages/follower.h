/* follower.h: a stage after the first. It has no other work, so it blocks while it serves. */
#ifndef ENGINE_STAGES_FOLLOWER_H
#define ENGINE_STAGES_FOLLOWER_H

#include "engine/stages/stage.h"

struct follower;

/* On callers_fd the front passes the sockets of first stages that have called. */
int follower_new(const struct stage_host *host, int callers_fd, struct follower **out,
                 struct tenon_error *err);
void follower_free(struct follower *follower);

#endif
