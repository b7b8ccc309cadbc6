#include "front/child.h"

#include "base/array.h"
#include "base/clock.h"
#include "base/descriptor.h"
#include "base/shortage.h"
#include "front/host.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { FIRST_SPARE_FD = 10, EXIT_CANNOT_RUN = 127, MAX_REAP_GAP_MS = 100, REAP_LIMIT_MS = 30000 };

struct child {
    pid_t pid;
    int socket_fd;
    int callers_fd;
    int status_fd; /* a struct engine_status that the engine maps */
    struct channel *channel;
    struct event *overdue;
    struct child_handler handler;

    uint64_t kill_ns; /* when it is due to be killed, or 0 */
    bool is_killed;   /* and now it is waited for */
    uint64_t waited_ms;
    struct tenon_error fault; /* in what it sent */
};

/* Between fork and exec, where only async-signal-safe calls are allowed. */
static _Noreturn void become_engine(pid_t front, int *fds)
{
    char *const arguments[] = {"tenon", ENGINE_ARGUMENT, NULL};
    sigset_t none;

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != front)
        _exit(EXIT_FAILURE);

    /* A terminal and a service manager signal the whole group, and the front decides what follows.
     */
    signal(SIGINT, SIG_IGN);
    signal(SIGTERM, SIG_IGN);
    signal(SIGHUP, SIG_IGN);
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);

    /* One may already have another's number. */
    for (int fd = ENGINE_SOCKET_FD; fd < ENGINE_END_FD; fd++)
        fds[fd] = fcntl(fds[fd], F_DUPFD_CLOEXEC, FIRST_SPARE_FD);
    for (int fd = ENGINE_SOCKET_FD; fd < ENGINE_END_FD; fd++) {
        if (dup2(fds[fd], fd) < 0)
            _exit(EXIT_CANNOT_RUN);
    }

    /* What a plugin prints must not land among the results on stdout. */
    dup2(STDERR_FILENO, STDOUT_FILENO);

    execv("/proc/self/exe", arguments);
    _exit(EXIT_CANNOT_RUN);
}

/* Signals wait meanwhile, or the copy would run the front's handlers. */
static pid_t fork_engine(int socket_fd, int status_fd, int callers_fd)
{
    int fds[ENGINE_END_FD] = {[ENGINE_SOCKET_FD] = socket_fd,
                              [ENGINE_STATUS_FD] = status_fd,
                              [ENGINE_CALLERS_FD] = callers_fd};
    pid_t front = getpid();
    sigset_t all;
    sigset_t before;

    /* If it was inherited as ignored, there would be no exit status to wait for. */
    signal(SIGCHLD, SIG_DFL);

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pid_t pid = fork();
    if (pid == 0)
        become_engine(front, fds);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return pid;
}

static void child_free(struct child *child)
{
    channel_free(child->channel);
    if (child->overdue)
        event_free(child->overdue);
    if (child->socket_fd >= 0)
        close(child->socket_fd);
    if (child->callers_fd >= 0)
        close(child->callers_fd);
    if (child->status_fd >= 0)
        close(child->status_fd);
    free(child);
}

void child_describe_end(int wait_status, struct child_end *end)
{
    const char *library = end->called.library;
    char how[128];

    end->clean = WIFEXITED(wait_status) && WEXITSTATUS(wait_status) == 0;
    if (WIFSIGNALED(wait_status)) {
        int number = WTERMSIG(wait_status);
        const char *name = sigabbrev_np(number);

        snprintf(end->reason, sizeof end->reason, "SIG%s", name ? name : "RT");
        snprintf(how, sizeof how, "was ended by %s (%s)", end->reason, strsignal(number));
    } else {
        snprintf(end->reason, sizeof end->reason, "exit");
        if (WEXITSTATUS(wait_status) == EXIT_NO_MEMORY)
            snprintf(how, sizeof how, "ran out of memory");
        else
            snprintf(how, sizeof how, "exited with status %d", WEXITSTATUS(wait_status));
    }

    snprintf(end->description, sizeof end->description, "%s%s%s", how,
             library[0] ? " while calling " : "", library);
}

/* Its memory is free once it can be waited for, which may take a driver long, or for ever. */
static void try_to_reap(struct child *child)
{
    struct child_handler handler = child->handler;
    struct child_end end = {0};
    struct engine_status last;
    int wait_status = SIGKILL;

    if (waitpid(child->pid, &wait_status, WNOHANG) == 0 && child->waited_ms < REAP_LIMIT_MS) {
        uint64_t gap_ms = MIN(child->waited_ms / 2 + 1, MAX_REAP_GAP_MS);

        child->waited_ms += gap_ms;
        host_poke_in(child->overdue, gap_ms);
        return;
    }

    child_read_status(child, &last);
    end.called = last.called;
    child_describe_end(wait_status, &end);
    if (child->fault.status != TENON_OK) {
        snprintf(end.reason, sizeof end.reason, "protocol");
        snprintf(end.description, sizeof end.description, "was killed because %s",
                 child->fault.message);
    }

    child_free(child);
    handler.on_end(handler.context, &end, &last);
}

static void on_message(void *context, struct message *message)
{
    const struct child *child = context;

    child->handler.on_effect(child->handler.context, message);
}

/* The kill changes nothing for a process that is already ending. */
static void on_close(void *context, const struct tenon_error *err)
{
    struct child *child = context;

    if (err)
        child->fault = *err;
    child->is_killed = true;
    kill(child->pid, SIGKILL);
    try_to_reap(child);
}

static void on_overdue(evutil_socket_t fd, short what, void *context)
{
    (void)fd;
    (void)what;
    on_close(context, NULL);
}

int child_start(struct event_base *base, const struct child_handler *handler, struct child **out,
                struct tenon_error *err)
{
    struct child *child = calloc(1, sizeof *child);
    struct channel_handler channel_handler = {on_message, on_close, child};
    int sockets[2] = {-1, -1};
    int callers[2] = {-1, -1};
    int status;

    if (!child)
        return fail_memory(err);
    child->handler = *handler;
    child->status_fd = memfd_create("tenon-engine-status", MFD_CLOEXEC);
    child->overdue = evtimer_new(base, on_overdue, child);

    if (!child->overdue || child->status_fd < 0 ||
        ftruncate(child->status_fd, sizeof(struct engine_status)) != 0 ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets) != 0 ||
        socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, callers) != 0)
        status = fail_errno(err, "cannot start an engine");
    else
        status = channel_new(base, sockets[0], &channel_handler, &child->channel, err);
    child->socket_fd = sockets[0];
    child->callers_fd = callers[0];

    if (status == TENON_OK &&
        (child->pid = fork_engine(sockets[1], child->status_fd, callers[1])) < 0)
        status = fail_errno(err, "cannot start an engine");
    if (sockets[1] >= 0)
        close(sockets[1]);
    if (callers[1] >= 0)
        close(callers[1]);

    if (status == TENON_OK)
        *out = child;
    else
        child_free(child);
    return status;
}

pid_t child_pid(const struct child *child)
{
    return child->pid;
}

void child_read_status(const struct child *child, struct engine_status *status)
{
    if (pread(child->status_fd, status, sizeof *status, 0) != sizeof *status)
        *status = (struct engine_status){0};

    status->called.library[sizeof status->called.library - 1] = '\0';
    for (size_t i = 0; i < COUNT(status->drafter_names); i++)
        status->drafter_names[i][sizeof status->drafter_names[i] - 1] = '\0';
}

void child_send(struct child *child, const struct message *command)
{
    channel_send(child->channel, command);
}

bool child_pass_caller(const struct child *child, int fd)
{
    return descriptor_send(child->callers_fd, fd);
}

void child_stop(struct child *child, unsigned grace_ms)
{
    uint64_t kill_ns = clock_now_ns() + grace_ms * NS_PER_MS;

    if (child->is_killed || (child->kill_ns != 0 && child->kill_ns <= kill_ns))
        return;

    child->kill_ns = kill_ns;
    if (grace_ms > 0)
        shutdown(child->socket_fd, SHUT_WR);
    host_poke_in(child->overdue, grace_ms);
}
