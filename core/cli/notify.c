#include "cli/notify.h"

#include "base/clock.h"

#include <event2/event.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { US_PER_S = 1000000, MIN_BEAT_GAP_US = 1000, MAX_BEAT_GAP_US = 10 * US_PER_S };

struct notifier {
    int fd;
    struct sockaddr_un address;
    socklen_t address_len;
    struct event *beat;
    bool has_watchdog;
    enum notify_state state;
};

static void send_text(const struct notifier *notifier, const char *text)
{
    (void)sendto(notifier->fd, text, strlen(text), MSG_NOSIGNAL,
                 (const struct sockaddr *)&notifier->address, notifier->address_len);
}

/* A download takes longer than any fixed time to start in. */
static void beat(evutil_socket_t fd, short what, void *context)
{
    const struct notifier *notifier = context;

    (void)fd;
    (void)what;
    if (notifier->has_watchdog)
        send_text(notifier, "WATCHDOG=1");
    if (notifier->state == NOTIFY_STARTING || notifier->state == NOTIFY_RELOADING)
        send_text(notifier, "EXTEND_TIMEOUT_USEC=60000000");
}

/* Or 0. */
static uint64_t watchdog_us(void)
{
    const char *limit = getenv("WATCHDOG_USEC");
    const char *pid = getenv("WATCHDOG_PID");

    return limit && (!pid || strtol(pid, NULL, 10) == getpid()) ? strtoull(limit, NULL, 10) : 0;
}

static int open_socket(struct notifier *notifier, const char *path, struct tenon_error *err)
{
    size_t len = strlen(path);

    if ((path[0] != '/' && path[0] != '@') || len >= sizeof notifier->address.sun_path)
        return fail(err, TENON_EINVAL, "NOTIFY_SOCKET is not the address of a Unix socket: %s",
                    path);

    notifier->address.sun_family = AF_UNIX;
    notifier->address_len = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + len);
    memcpy(notifier->address.sun_path, path, len);
    if (path[0] == '@')
        notifier->address.sun_path[0] = '\0';

    notifier->fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    return notifier->fd >= 0 ? TENON_OK : fail_errno(err, "cannot reach the service manager");
}

int notifier_new(struct event_base *base, struct notifier **out, struct tenon_error *err)
{
    const char *path = getenv("NOTIFY_SOCKET");
    uint64_t limit_us = watchdog_us();
    uint64_t gap_us =
        limit_us > 0 ? MIN(MAX(limit_us / 3, MIN_BEAT_GAP_US), MAX_BEAT_GAP_US) : MAX_BEAT_GAP_US;
    struct timeval gap = {(time_t)(gap_us / US_PER_S), (long)(gap_us % US_PER_S)};

    *out = NULL;
    if (!path || !path[0])
        return TENON_OK;

    struct notifier *notifier = calloc(1, sizeof *notifier);
    if (!notifier)
        return fail_memory(err);

    notifier->fd = -1;
    notifier->has_watchdog = limit_us > 0;
    notifier->beat = event_new(base, -1, EV_PERSIST, beat, notifier);

    int status = notifier->beat ? open_socket(notifier, path, err) : fail_memory(err);
    if (status != TENON_OK) {
        notifier_free(notifier);
        return status;
    }

    unsetenv("NOTIFY_SOCKET");
    unsetenv("WATCHDOG_USEC");
    unsetenv("WATCHDOG_PID");
    evtimer_add(notifier->beat, &gap);
    *out = notifier;
    return TENON_OK;
}

void notifier_free(struct notifier *notifier)
{
    if (!notifier)
        return;

    if (notifier->beat)
        event_free(notifier->beat);
    if (notifier->fd >= 0)
        close(notifier->fd);
    free(notifier);
}

void notifier_set(struct notifier *notifier, enum notify_state state)
{
    char text[64];

    if (!notifier || notifier->state == state || notifier->state == NOTIFY_STOPPING)
        return;

    notifier->state = state;
    if (state == NOTIFY_RELOADING) {
        snprintf(text, sizeof text, "RELOADING=1\nMONOTONIC_USEC=%ju",
                 (uintmax_t)(clock_now_ns() / 1000));
        send_text(notifier, text);
    } else {
        send_text(notifier, state == NOTIFY_READY ? "READY=1" : "STOPPING=1");
    }
}
