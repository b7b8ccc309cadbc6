#include "model/hub/cache.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/json.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

enum { LOCK_PAUSE_MS = 50, MAX_REF_BYTES = 64 };

static int check_length(int len, struct tenon_error *err)
{
    if (len < 0 || len >= PATH_MAX)
        return fail(err, TENON_ELIMIT, "a path in the cache is too long; check HF_HOME");
    return TENON_OK;
}

int cache_path(const struct repo *repo, char path[PATH_MAX], struct tenon_error *err,
               const char *format, ...)
{
    int len = snprintf(path, PATH_MAX, "%s/%s/", repo->environment.cache, repo->folder);
    int status = check_length(len, err);
    va_list args;

    if (status != TENON_OK)
        return status;

    va_start(args, format);
    len += vsnprintf(path + len, PATH_MAX - (size_t)len, format, args);
    va_end(args);
    return check_length(len, err);
}

int cache_find(const struct repo *repo, const char *name, char path[PATH_MAX], int64_t *size_bytes,
               struct tenon_error *err)
{
    struct stat info;
    bool found;
    int status = cache_path(repo, path, err, "snapshots/%s/%s", repo->commit, name);

    *size_bytes = -1;
    if (status != TENON_OK || (status = file_probe(path, F_OK, &found, err)) != TENON_OK || !found)
        return status;
    if (stat(path, &info) != 0)
        return fail_errno(err, "cannot open %s", path);

    if (S_ISREG(info.st_mode))
        *size_bytes = info.st_size;
    return TENON_OK;
}

int cache_read_json(const char *path, json_t **out, struct tenon_error *err)
{
    bool is_readable;
    int status = file_probe(path, R_OK, &is_readable, err);

    *out = NULL;
    if (status == TENON_OK && is_readable)
        status = jsonx_read_object(path, out, err);
    return cache_is_breakdown(status) ? status : TENON_OK;
}

static int make_folders_for(const char *path, struct tenon_error *err)
{
    char folder[PATH_MAX];

    for (const char *end = strchr(path + 1, '/'); end; end = strchr(end + 1, '/')) {
        snprintf(folder, sizeof folder, "%.*s", (int)(end - path), path);
        if (file_is_directory(folder) || mkdir(folder, 0777) == 0)
            continue;

        /* Another pull may have made it just now. */
        if (errno != EEXIST || !file_is_directory(folder))
            return fail(err, TENON_EIO, "cannot create %s: %m; HF_HOME says where downloads go",
                        folder);
    }
    return TENON_OK;
}

int cache_open(const char *path, int *fd, struct tenon_error *err)
{
    int status = make_folders_for(path, err);

    if (status != TENON_OK)
        return status;

    *fd = open(path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC | O_NOFOLLOW, 0666);
    return *fd >= 0 ? TENON_OK : fail_errno(err, "cannot write %s", path);
}

static bool is_still_at(int fd, const char *path)
{
    struct stat held;
    struct stat named;

    return fstat(fd, &held) == 0 && stat(path, &named) == 0 && held.st_ino == named.st_ino;
}

int cache_lock(struct repo *repo, const char *hash, int *fd, struct tenon_error *err)
{
    char path[PATH_MAX];
    int len = snprintf(path, sizeof path, "%s/.locks/%s/%s.lock", repo->environment.cache,
                       repo->folder, hash);
    int status = check_length(len, err);

    /* Some releases of Python's filelock delete the file as they let go, so open it anew each
     * time. */
    while (status == TENON_OK && (status = cache_open(path, fd, err)) == TENON_OK) {
        if (flock(*fd, LOCK_EX | LOCK_NB) != 0) {
            if (errno != EWOULDBLOCK && errno != EINTR)
                status = fail_errno(err, "cannot lock %s", path);
        } else if (is_still_at(*fd, path)) {
            return TENON_OK;
        }

        close(*fd);
        if (status == TENON_OK)
            status = repo_pause(repo, LOCK_PAUSE_MS, err);
    }
    return status;
}

/* What others may be reading is written under this name, and then renamed. */
static int temporary_path(const struct repo *repo, char path[PATH_MAX], struct tenon_error *err)
{
    return cache_path(repo, path, err, ".new-%d-%" PRIu64, (int)gettid(), clock_now_ns());
}

static int put_in_place(const char *temporary, const char *path, struct tenon_error *err)
{
    int status = make_folders_for(path, err);

    if (status == TENON_OK && rename(temporary, path) != 0)
        status = fail_errno(err, "cannot write %s", path);
    if (status != TENON_OK)
        unlink(temporary);
    return status;
}

int cache_link(const struct repo *repo, const struct repo_file *file, struct tenon_error *err)
{
    char path[PATH_MAX];
    char temporary[PATH_MAX];
    struct buf target = {0};
    int status = cache_path(repo, path, err, "snapshots/%s/%s", repo->commit, file->name);

    if (status != TENON_OK || (status = temporary_path(repo, temporary, err)) != TENON_OK)
        return status;

    for (const char *at = strchr(file->name, '/'); at; at = strchr(at + 1, '/'))
        buf_append_text(&target, "../");
    buf_printf(&target, "../../blobs/%s", file->hash);

    if (target.failed)
        status = fail_memory(err);
    else if (symlink(target.data, temporary) != 0)
        status = fail_errno(err, "cannot make the link %s", path);
    else
        status = put_in_place(temporary, path, err);
    buf_free(&target);
    return status;
}

int cache_mark_absent(const struct repo *repo, const char *name, struct tenon_error *err)
{
    char path[PATH_MAX];
    int fd;
    int status = cache_path(repo, path, err, ".no_exist/%s/%s", repo->commit, name);

    if (status != TENON_OK)
        return status;
    if ((status = cache_open(path, &fd, err)) != TENON_OK)
        return errno == EACCES || errno == EPERM || errno == EROFS ? TENON_OK : status;

    close(fd);
    return TENON_OK;
}

int cache_expects(const struct repo *repo, const char *name, bool *is_expected,
                  struct tenon_error *err)
{
    char path[PATH_MAX];
    bool is_absent;
    json_t *tree;
    int status = cache_path(repo, path, err, ".no_exist/%s/%s", repo->commit, name);

    if (status != TENON_OK || (status = file_probe(path, F_OK, &is_absent, err)) != TENON_OK)
        return status;
    if (is_absent) {
        *is_expected = false;
        return TENON_OK;
    }

    if ((status = cache_path(repo, path, err, "trees/%s.json", repo->commit)) != TENON_OK ||
        (status = cache_read_json(path, &tree, err)) != TENON_OK)
        return status;

    if (json_integer_value(jsonx_get(tree, "format_version")) == 1)
        *is_expected = jsonx_get(jsonx_get(tree, "files"), name) != NULL;
    json_decref(tree);
    return TENON_OK;
}

int cache_read_ref(const struct repo *repo, char commit[SHA1_DIGITS + 1], struct tenon_error *err)
{
    char path[PATH_MAX];
    struct buf text = {0};
    bool is_readable = false;
    int status = cache_path(repo, path, err, "refs/main");

    if (status == TENON_OK && (status = file_probe(path, R_OK, &is_readable, err)) == TENON_OK &&
        is_readable)
        status = file_read(path, MAX_REF_BYTES, &text, err);

    buf_truncate(&text, strcspn(buf_text(&text), "\r\n"));
    if (status == TENON_OK && repo_is_hash(buf_text(&text), SHA1_DIGITS))
        memcpy(commit, buf_text(&text), SHA1_DIGITS + 1);
    else if (!cache_is_breakdown(status))
        status =
            fail(err, TENON_ENOTFOUND, "it is not in the cache in %s", repo->environment.cache);
    buf_free(&text);
    return status;
}

int cache_write_ref(const struct repo *repo, struct tenon_error *err)
{
    char commit[SHA1_DIGITS + 1];
    char path[PATH_MAX];
    char temporary[PATH_MAX];
    int fd;

    if (cache_read_ref(repo, commit, err) == TENON_OK && strcmp(commit, repo->commit) == 0)
        return TENON_OK;

    int status = cache_path(repo, path, err, "refs/main");

    if (status != TENON_OK || (status = temporary_path(repo, temporary, err)) != TENON_OK ||
        (status = cache_open(temporary, &fd, err)) != TENON_OK)
        return status;

    status = file_write_fd(fd, path, repo->commit, SHA1_DIGITS, err);
    close(fd);
    if (status == TENON_OK)
        return put_in_place(temporary, path, err);

    unlink(temporary);
    return status;
}

int cache_check_space(const struct repo *repo, uint64_t needed_bytes, struct tenon_error *err)
{
    char path[PATH_MAX];
    struct statvfs disk;
    int status = cache_path(repo, path, err, "blobs/");

    if (status != TENON_OK || (status = make_folders_for(path, err)) != TENON_OK)
        return status;

    /* Some network file systems report no size at all. */
    if (statvfs(path, &disk) != 0 || disk.f_blocks == 0)
        return TENON_OK;

    double free_bytes =
        (double)(geteuid() == 0 ? disk.f_bfree : disk.f_bavail) * (double)disk.f_frsize;

    if ((double)needed_bytes > free_bytes)
        return fail(err, TENON_EIO,
                    "not enough disk space: the download needs %.0f MB, but %s has %.0f MB free; "
                    "make room, or set HF_HOME to a folder on another disk",
                    (double)needed_bytes / 1e6, repo->environment.cache, free_bytes / 1e6);
    return TENON_OK;
}
