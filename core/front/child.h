/* child.h: an engine's process, as the front sees it. Main thread only. */
#ifndef FRONT_CHILD_H
#define FRONT_CHILD_H

#include "engine/channel.h"
#include "engine/status.h"

#include <sys/types.h>

struct child;

struct child_end {
    bool clean;                /* it exited with status 0 */
    char reason[16];           /* the signal's name, or "exit" */
    char description[1280];    /* how it ended, and in which plugin, for people */
    struct call_record called; /* the plugin that it was calling */
};

struct child_handler {
    void (*on_effect)(void *context, struct message *effect);   /* must not stop the child */
    void (*on_end)(void *context, const struct child_end *end); /* the child is freed by then */
    void *context;
};

/* The engine dies with this process, however that ends. */
int child_start(struct event_base *base, const struct child_handler *handler, struct child **out,
                struct tenon_error *err);

pid_t child_pid(const struct child *child);

/* A copy, in which every text ends. */
void child_read_status(const struct child *child, struct engine_status *status);

void child_send(struct child *child, const struct message *command);

/* For one that has said that it will exit: kills it if it has not soon. on_end() follows either
 * way. */
void child_expect_end(struct child *child);

/* Asks it to stop, blocks until it has or until the grace is over and it is killed, and frees it.
 */
void child_stop(struct child *child, unsigned grace_ms, struct child_end *end);

/* Fills in all but `called`, which it reads, from a status that waitpid() gave. */
void child_describe_end(int wait_status, struct child_end *end);

#endif
