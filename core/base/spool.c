#include "base/spool.h"

#include "base/buf.h"
#include "base/clock.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

struct spool {
    int fd;
    int eager_fd; /* the same file where a write does not wait, or -1 */
    bool is_socket;
    size_t max_queued_bytes;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool has_thread;
    struct buf queue;
    size_t n_held_bytes; /* taken from the queue by the thread, and not yet all written */
};

static int open_eager(int fd, const struct stat *file)
{
    char path[32];

    if (!S_ISFIFO(file->st_mode) && !S_ISCHR(file->st_mode))
        return fd;

    /* Opening it anew gives flags of our own. Another user's pipe or terminal refuses. */
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    return open(path, O_WRONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
}

struct spool *spool_new(int fd, size_t max_queued_bytes)
{
    struct spool *spool = calloc(1, sizeof *spool);
    struct stat file = {0};

    if (!spool)
        return NULL;

    spool->fd = fd;
    spool->eager_fd = fstat(fd, &file) == 0 ? open_eager(fd, &file) : -1;
    spool->is_socket = S_ISSOCK(file.st_mode);
    spool->max_queued_bytes = max_queued_bytes;
    pthread_mutex_init(&spool->lock, NULL);
    pthread_cond_init(&spool->changed, NULL);
    return spool;
}

/* In whole lines of PIPE_BUF at most, which another process's lines cannot split. */
static void write_patiently(int fd, const char *bytes, size_t len)
{
    while (len > 0) {
        const char *line_end = len > PIPE_BUF ? memrchr(bytes, '\n', PIPE_BUF) : NULL;
        ssize_t n_written = write(fd, bytes, line_end ? (size_t)(line_end + 1 - bytes) : len);

        if (n_written >= 0) {
            bytes += n_written;
            len -= (size_t)n_written;
        } else if (errno == EAGAIN) {
            poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, -1);
        } else if (errno != EINTR) {
            return;
        }
    }
}

static _Noreturn void *drain(void *context)
{
    struct spool *spool = context;

    pthread_mutex_lock(&spool->lock);
    for (;;) {
        while (spool->queue.len == 0)
            pthread_cond_wait(&spool->changed, &spool->lock);

        struct buf held = spool->queue;

        spool->queue = (struct buf){0};
        spool->n_held_bytes = held.len;
        pthread_mutex_unlock(&spool->lock);

        write_patiently(spool->fd, held.data, held.len);
        buf_free(&held);

        pthread_mutex_lock(&spool->lock);
        spool->n_held_bytes = 0;
        pthread_cond_broadcast(&spool->changed);
    }
}

static bool start_thread(struct spool *spool)
{
    pthread_t thread;
    sigset_t all;
    sigset_t before;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    spool->has_thread = pthread_create(&thread, NULL, drain, spool) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);

    if (spool->has_thread)
        pthread_detach(thread);
    return spool->has_thread;
}

static bool enqueue(struct spool *spool, const char *bytes, size_t len)
{
    if (spool->queue.len + spool->n_held_bytes >= spool->max_queued_bytes ||
        (!spool->has_thread && !start_thread(spool)))
        return false;

    spool->queue.failed = false;
    buf_append(&spool->queue, bytes, len);
    pthread_cond_broadcast(&spool->changed);
    return !spool->queue.failed;
}

/* How many bytes went, or -1 if waiting would not help. */
static ssize_t write_eagerly(const struct spool *spool, const char *bytes, size_t len)
{
    if (spool->eager_fd < 0 || spool->queue.len + spool->n_held_bytes > 0)
        return 0;

    ssize_t n_written = spool->is_socket
                            ? send(spool->eager_fd, bytes, len, MSG_DONTWAIT | MSG_NOSIGNAL)
                            : write(spool->eager_fd, bytes, len);

    return n_written < 0 && (errno == EAGAIN || errno == EINTR) ? 0 : n_written;
}

/* Not everything goes through the thread, or a crash would take its own last lines with it. */
bool spool_write(struct spool *spool, const char *bytes, size_t len)
{
    pthread_mutex_lock(&spool->lock);

    ssize_t n_written = write_eagerly(spool, bytes, len);
    bool is_kept = n_written >= 0;

    if (is_kept && (size_t)n_written < len)
        is_kept = enqueue(spool, bytes + n_written, len - (size_t)n_written);

    pthread_mutex_unlock(&spool->lock);
    return is_kept;
}

void spool_flush(struct spool *spool, unsigned timeout_ms)
{
    uint64_t deadline_ns = clock_now_ns() + timeout_ms * NS_PER_MS;
    struct timespec deadline = {(time_t)(deadline_ns / NS_PER_S), (long)(deadline_ns % NS_PER_S)};

    pthread_mutex_lock(&spool->lock);
    while (spool->queue.len + spool->n_held_bytes > 0 &&
           pthread_cond_clockwait(&spool->changed, &spool->lock, CLOCK_MONOTONIC, &deadline) == 0)
        continue;
    pthread_mutex_unlock(&spool->lock);
}
