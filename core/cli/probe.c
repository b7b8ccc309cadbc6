#include "cli/probe.h"

#include "base/file.h"
#include "front/child.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

enum { USUAL_SECONDS = 30, MAX_REPORT_BYTES = 1 << 20 };

void probe_set_text(json_t *report, const char *key, const char *text)
{
    json_object_set_new(report, key, jsonx_text(text));
}

static _Noreturn void be_child(void (*fill)(const void *, json_t *), const void *context,
                               unsigned max_seconds, int fd)
{
    json_t *report = json_object();

    dup2(STDERR_FILENO, STDOUT_FILENO);
    alarm(max_seconds);
    fill(context, report);
    _exit(json_dumpfd(report, fd, JSON_COMPACT) == 0 ? 0 : 1);
}

static int collect(pid_t pid, int fd, unsigned max_seconds, json_t **report,
                   struct tenon_error *err)
{
    struct child_end end = {0};
    struct buf text = {0};
    int wait_status = 0;
    int status = file_read_fd(fd, "a probe's report", MAX_REPORT_BYTES, &text, err);

    if (status != TENON_OK)
        kill(pid, SIGKILL);
    waitpid(pid, &wait_status, 0);
    child_describe_end(wait_status, &end);

    if (WIFSIGNALED(wait_status) && WTERMSIG(wait_status) == SIGALRM)
        status = fail(err, TENON_EINTERNAL, "the process that tried it hung for %u s", max_seconds);
    else if (status == TENON_OK && (!end.clean || text.len == 0))
        status = fail(err, TENON_EINTERNAL, "the process that tried it %s", end.description);
    else if (status == TENON_OK)
        status = jsonx_parse(text.data, text.len, report, err);

    buf_free(&text);
    return status;
}

int probe_run_within(void (*fill)(const void *context, json_t *report), const void *context,
                     unsigned max_seconds, json_t **report, struct tenon_error *err)
{
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) != 0)
        return fail_errno(err, "cannot make a pipe");

    fflush(stdout);
    signal(SIGCHLD, SIG_DFL);
    pid_t pid = fork();
    if (pid == 0)
        be_child(fill, context, max_seconds, ends[1]);

    int status = pid < 0 ? fail_errno(err, "cannot start a process") : TENON_OK;
    close(ends[1]);
    if (status == TENON_OK)
        status = collect(pid, ends[0], max_seconds, report, err);
    close(ends[0]);
    return status;
}

int probe_run(void (*fill)(const void *context, json_t *report), const void *context,
              json_t **report, struct tenon_error *err)
{
    return probe_run_within(fill, context, USUAL_SECONDS, report, err);
}
