/* child.h: a process that answers each line with a line. */
#ifndef PLANNERS_CHILD_H
#define PLANNERS_CHILD_H

#include <tenon/plugin.h>

#include <sys/types.h>

enum { MAX_ANSWER_BYTES = 4096 };

struct child {
    pid_t pid; /* 0 once it has been waited for */
    int fd;    /* its standard input and output */
    int timeout_ms;
};

/* The shell runs the command. Its standard error is ours. */
int32_t child_start(struct child *child, const char *command, int timeout_ms,
                    struct tenon_error *err);

/* Closes its input, and kills it if it is still there a second later. */
void child_stop(struct child *child);

/* The answer ends in NUL. */
int32_t child_ask(struct child *child, const char *line, size_t len, char answer[MAX_ANSWER_BYTES],
                  struct tenon_error *err);

#endif
