#include "inject.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/uio.h>

enum { MAX_CALLERS = 16, THINNING = 200 };

static struct injection unstarted;
static struct injection *injection = &unstarted;
static atomic_bool paused;
static _Atomic int64_t n_blocks;
static _Thread_local bool thinned __attribute__((tls_model("initial-exec")));

void inject_start(struct injection *shared)
{
    void *caller;

    backtrace(&caller, 1); /* its first call loads a library */
    injection = shared;
}

int64_t inject_count_blocks(void)
{
    return n_blocks;
}

bool inject_pause(bool is_paused)
{
    return atomic_exchange(&paused, is_paused);
}

void inject_thin(bool is_thinned)
{
    thinned = is_thinned;
}

static void describe_failure(const char *name)
{
    void *callers[MAX_CALLERS];
    int n_callers = backtrace(callers, MAX_CALLERS);
    size_t room = sizeof injection->failed;
    size_t len = (size_t)snprintf(injection->failed, room, "%s", name);

    for (int i = 0; i < n_callers && len < room; i++) {
        Dl_info found;

        if (dladdr(callers[i], &found))
            len += (size_t)snprintf(injection->failed + len, room - len, "\n%s %#tx",
                                    found.dli_fname, (char *)callers[i] - (char *)found.dli_fbase);
    }
}

static bool fails(const char *name, int code)
{
    if (paused || injection->countdown <= 0 || (thinned && injection->n_alike++ % THINNING != 0) ||
        --injection->countdown != 0)
        return false;

    describe_failure(name);

    /* By design, it aborts the process if it is denied anything. */
    if (strstr(injection->failed, "/libzmq.so")) {
        injection->failed[0] = '\0';
        return false;
    }

    errno = code;
    return true;
}

// NOLINTBEGIN(bugprone-macro-parentheses): they take types and lists of parameters

/* Defines the symbol under another name in C, since the headers may have the first as inline. */
#define REPLACE(type, name, parameters)                                                            \
    type replace_##name parameters __asm__(#name);                                                 \
    type replace_##name parameters

/* The C library's function, or a sanitizer's. */
#define ORIGINAL(name)                                                                             \
    ({                                                                                             \
        static void *_Atomic original;                                                             \
                                                                                                   \
        if (!original)                                                                             \
            original = dlsym(RTLD_NEXT, #name);                                                    \
        (__typeof__(&replace_##name))original;                                                     \
    })

#define FALLIBLE(type, name, parameters, arguments, failure, code)                                 \
    REPLACE(type, name, parameters)                                                                \
    {                                                                                              \
        return fails(#name, code) ? (failure) : ORIGINAL(name) arguments;                          \
    }

// NOLINTEND(bugprone-macro-parentheses)

/* Memory. */

REPLACE(void, free, (void *block))
{
    n_blocks -= block != NULL;
    ORIGINAL(free)(block);
}

/* dlsym() frees its last error, so the original free() has to be found before there is one. */
static void *count_block(void *block)
{
    static atomic_bool has_freed;

    if (!has_freed && !atomic_exchange(&has_freed, true))
        replace_free(NULL);

    n_blocks += block != NULL;
    return block;
}

REPLACE(void *, malloc, (size_t size))
{
    return fails("malloc", ENOMEM) ? NULL : count_block(ORIGINAL(malloc)(size));
}

REPLACE(void *, calloc, (size_t count, size_t size))
{
    return fails("calloc", ENOMEM) ? NULL : count_block(ORIGINAL(calloc)(count, size));
}

REPLACE(void *, aligned_alloc, (size_t alignment, size_t size))
{
    return fails("aligned_alloc", ENOMEM) ? NULL
                                          : count_block(ORIGINAL(aligned_alloc)(alignment, size));
}

REPLACE(void *, realloc, (void *block, size_t size))
{
    if (size > 0 && fails("realloc", ENOMEM))
        return NULL;

    void *moved = count_block(ORIGINAL(realloc)(block, size));
    n_blocks -= block && (moved || size == 0);
    return moved;
}

/* A sanitizer's own versions of these three would allocate unseen. */
REPLACE(void *, reallocarray, (void *block, size_t count, size_t size))
{
    if (!__builtin_mul_overflow(count, size, &size))
        return replace_realloc(block, size);

    errno = ENOMEM;
    return NULL;
}

REPLACE(char *, strndup, (const char *text, size_t max_len))
{
    size_t len = strnlen(text, max_len);
    char *copy = replace_calloc(len + 1, 1);

    return copy ? memcpy(copy, text, len) : NULL;
}

REPLACE(char *, strdup, (const char *text))
{
    return replace_strndup(text, strlen(text));
}

/* LeakSanitizer passes over the loader's own blocks, but knows them only by malloc()'s caller. */
REPLACE(const char *, __lsan_default_suppressions, (void))
{
    return "leak:ld-linux";
}

// clang-format off
FALLIBLE(void *, mmap, (void *at, size_t len, int access, int flags, int fd, off_t offset),
         (at, len, access, flags, fd, offset), MAP_FAILED, ENOMEM)

/* Files. */

FALLIBLE(FILE *, fopen, (const char *path, const char *mode), (path, mode), NULL, EIO)
FALLIBLE(DIR *, opendir, (const char *path), (path), NULL, EIO)
FALLIBLE(int, access, (const char *path, int mode), (path, mode), -1, EIO)
FALLIBLE(int, stat, (const char *path, struct stat *info), (path, info), -1, EIO)
FALLIBLE(int, lstat, (const char *path, struct stat *info), (path, info), -1, EIO)
FALLIBLE(int, fstat, (int fd, struct stat *info), (fd, info), -1, EIO)
FALLIBLE(int, fstatat, (int fd, const char *path, struct stat *info, int flags),
         (fd, path, info, flags), -1, EIO)
FALLIBLE(char *, realpath, (const char *path, char *out), (path, out), NULL, EIO)
FALLIBLE(ssize_t, read, (int fd, void *out, size_t len), (fd, out, len), -1, EIO)
FALLIBLE(ssize_t, readv, (int fd, const struct iovec *parts, int n), (fd, parts, n), -1, EIO)
FALLIBLE(ssize_t, pread, (int fd, void *out, size_t len, off_t at), (fd, out, len, at), -1, EIO)
FALLIBLE(ssize_t, write, (int fd, const void *bytes, size_t len), (fd, bytes, len), -1, EIO)
FALLIBLE(ssize_t, writev, (int fd, const struct iovec *parts, int n), (fd, parts, n), -1, EIO)
FALLIBLE(ssize_t, pwrite, (int fd, const void *bytes, size_t len, off_t at),
         (fd, bytes, len, at), -1, EIO)
FALLIBLE(int, ftruncate, (int fd, off_t len), (fd, len), -1, EIO)
FALLIBLE(int, fsync, (int fd), (fd), -1, EIO)
FALLIBLE(int, fdatasync, (int fd), (fd), -1, EIO)
FALLIBLE(int, flock, (int fd, int operation), (fd, operation), -1, EIO)
FALLIBLE(int, mkdir, (const char *path, mode_t mode), (path, mode), -1, EIO)
FALLIBLE(int, mkostemp, (char *pattern, int flags), (pattern, flags), -1, EIO)
FALLIBLE(int, rename, (const char *from, const char *to), (from, to), -1, EIO)
FALLIBLE(int, symlink, (const char *target, const char *path), (target, path), -1, EIO)
FALLIBLE(int, statvfs, (const char *path, struct statvfs *info), (path, info), -1, EIO)

/* Sockets, processes and threads. */

FALLIBLE(ssize_t, send, (int fd, const void *bytes, size_t len, int flags),
         (fd, bytes, len, flags), -1, ENOMEM)
FALLIBLE(ssize_t, recv, (int fd, void *out, size_t len, int flags),
         (fd, out, len, flags), -1, ENOMEM)
FALLIBLE(ssize_t, sendmsg, (int fd, const struct msghdr *message, int flags),
         (fd, message, flags), -1, ENOMEM)
FALLIBLE(ssize_t, recvmsg, (int fd, struct msghdr *message, int flags),
         (fd, message, flags), -1, ENOMEM)
FALLIBLE(int, connect, (int fd, const struct sockaddr *peer, socklen_t len),
         (fd, peer, len), -1, ENOMEM)
FALLIBLE(int, accept4, (int fd, struct sockaddr *peer, socklen_t *len, int flags),
         (fd, peer, len, flags), -1, ENOMEM)
FALLIBLE(int, socket, (int domain, int type, int protocol), (domain, type, protocol), -1, ENOMEM)
FALLIBLE(int, socketpair, (int domain, int type, int protocol, int *fds),
         (domain, type, protocol, fds), -1, ENOMEM)
FALLIBLE(int, eventfd, (unsigned count, int flags), (count, flags), -1, ENOMEM)
FALLIBLE(int, memfd_create, (const char *name, unsigned flags), (name, flags), -1, ENOMEM)
FALLIBLE(pid_t, fork, (void), (), -1, ENOMEM)
FALLIBLE(int, pthread_create,
         (pthread_t *id, const pthread_attr_t *attributes, void *(*run)(void *), void *context),
         (id, attributes, run, context), ENOMEM, ENOMEM)
// clang-format on

/* Only adding takes the kernel's memory. */
REPLACE(int, epoll_ctl, (int set, int operation, int fd, struct epoll_event *event))
{
    return operation == EPOLL_CTL_ADD && fails("epoll_ctl", ENOMEM)
               ? -1
               : ORIGINAL(epoll_ctl)(set, operation, fd, event);
}

static mode_t read_mode(int flags, va_list rest)
{
    return flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;
}

REPLACE(int, open, (const char *path, int flags, ...))
{
    va_list rest;

    va_start(rest, flags);
    mode_t mode = read_mode(flags, rest);
    va_end(rest);
    return fails("open", EIO) ? -1 : ORIGINAL(open)(path, flags, mode);
}

REPLACE(int, openat, (int fd, const char *path, int flags, ...))
{
    va_list rest;

    va_start(rest, flags);
    mode_t mode = read_mode(flags, rest);
    va_end(rest);
    return fails("openat", EIO) ? -1 : ORIGINAL(openat)(fd, path, flags, mode);
}
