#include "child.h"

#include "common/error.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { EXIT_WAIT_MS = 1000, EXIT_POLL_MS = 2 };

/* In a group of its own, so that what the shell starts can be ended with it. */
static int spawn(pid_t *pid, const char *command, int fd)
{
    const char *const arguments[] = {"sh", "-c", command, NULL};
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t all;

    sigfillset(&all);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGDEF);
    posix_spawn_file_actions_init(&actions);

    int error = posix_spawn_file_actions_adddup2(&actions, fd, STDIN_FILENO);
    if (error == 0)
        error = posix_spawn_file_actions_adddup2(&actions, fd, STDOUT_FILENO);
    if (error == 0)
        error =
            posix_spawn(pid, "/bin/sh", &actions, &attributes, (char *const *)arguments, environ);

    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return error;
}

int32_t child_start(struct child *child, const char *command, int timeout_ms,
                    struct tenon_error *err)
{
    int ends[2];

    /* Not pipes, since writing to one that has closed would raise SIGPIPE in the host. */
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return fail(err, TENON_EIO, "cannot start the command: %s", strerror(errno));

    *child = (struct child){.fd = ends[0], .timeout_ms = timeout_ms};

    int error = spawn(&child->pid, command, ends[1]);
    close(ends[1]);
    if (error == 0)
        return TENON_OK;

    close(ends[0]);
    return fail(err, TENON_EIO, "cannot start the command: %s", strerror(error));
}

/* Returns its wait status. */
static int reap(struct child *child)
{
    int status = 0;

    shutdown(child->fd, SHUT_RDWR);
    for (int waited_ms = 0; child->pid > 0; waited_ms += EXIT_POLL_MS) {
        if (waitpid(child->pid, &status, WNOHANG) != 0)
            child->pid = 0;
        else if (waited_ms == EXIT_WAIT_MS)
            kill(-child->pid, SIGKILL);
        else
            poll(NULL, 0, EXIT_POLL_MS);
    }
    return status;
}

void child_stop(struct child *child)
{
    reap(child);
    close(child->fd);
}

static int32_t report_end(struct child *child, struct tenon_error *err)
{
    int status = reap(child);

    if (WIFSIGNALED(status))
        return fail(err, TENON_EIO, "its command ended by signal %d, with no answer",
                    WTERMSIG(status));
    return fail(err, TENON_EIO, "its command exited with status %d, with no answer",
                WEXITSTATUS(status));
}

static int64_t now_ms(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

int32_t child_ask(struct child *child, const char *line, size_t len, char answer[MAX_ANSWER_BYTES],
                  struct tenon_error *err)
{
    int64_t deadline_ms = now_ms() + child->timeout_ms;
    size_t n_read = 0;

    while (n_read == 0 || !memchr(answer, '\n', n_read)) {
        struct pollfd ready = {child->fd, len > 0 ? POLLOUT : POLLIN, 0};
        int64_t left_ms = deadline_ms - now_ms();

        if (n_read == MAX_ANSWER_BYTES - 1)
            return fail(err, TENON_ELIMIT, "an answer is longer than %zu bytes", n_read);
        if (left_ms <= 0)
            return fail(err, TENON_EIO,
                        "its command gave no answer in %d ms: does it flush each line?",
                        child->timeout_ms);
        if (poll(&ready, 1, (int)left_ms) <= 0)
            continue;

        ssize_t n = len > 0 ? send(child->fd, line, len, MSG_DONTWAIT | MSG_NOSIGNAL)
                            : recv(child->fd, answer + n_read, MAX_ANSWER_BYTES - 1 - n_read, 0);

        if (n < 0 && (errno == EINTR || errno == EAGAIN))
            continue;
        if (n <= 0)
            return report_end(child, err);

        if (len > 0) {
            line += n;
            len -= (size_t)n;
        } else {
            n_read += (size_t)n;
        }
    }

    answer[n_read] = '\0';
    return TENON_OK;
}
