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

/* Each is called from the loop. */
struct child_handler {
    void (*on_effect)(void *context, struct message *effect);

    /* The child is freed by then. `last` is its status as it left it. */
    void (*on_end)(void *context, const struct child_end *end, const struct engine_status *last);
    void *context;
};

/* The engine dies with this process, however that ends. */
int child_start(struct event_base *base, const struct child_handler *handler, struct child **out,
                struct tenon_error *err);

pid_t child_pid(const struct child *child);

/* A copy, in which every text ends. */
void child_read_status(const struct child *child, struct engine_status *status);

void child_send(struct child *child, const struct message *command);

/* Gives it a copy of the socket of a peer that has called its engine, or sets errno. */
bool child_pass_caller(const struct child *child, int fd);

/* Closes its input, which tells it to stop, and kills it if it has not within the grace. It does
 * not wait: on_end() follows. A later call can shorten the grace. */
void child_stop(struct child *child, unsigned grace_ms);

/* Fills in all but `called`, which it reads, from a status that waitpid() gave. */
void child_describe_end(int wait_status, struct child_end *end);

#endif
