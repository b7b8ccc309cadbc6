#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { READ_BYTES = 65536 };

int file_read_fd(int fd, const char *name, size_t max_bytes, struct buf *out,
                 struct tenon_error *err)
{
    size_t start = out->len;

    for (;;) {
        char *space = buf_extend(out, READ_BYTES);
        if (!space)
            return fail_memory(err);

        ssize_t n = read(fd, space, READ_BYTES);
        buf_truncate(out, out->len - READ_BYTES + (n > 0 ? (size_t)n : 0));

        if (n == 0)
            return TENON_OK;
        if (n < 0 && errno != EINTR)
            return fail_errno(err, "cannot read %s", name);
        if (out->len - start > max_bytes)
            return fail(err, TENON_ELIMIT, "%s is larger than the limit of %zu bytes", name,
                        max_bytes);
    }
}

int file_read(const char *path, size_t max_bytes, struct buf *out, struct tenon_error *err)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);

    if (fd < 0)
        return fail_errno(err, "cannot open %s", path);

    int status = file_read_fd(fd, path, max_bytes, out, err);
    close(fd);
    return status;
}

int file_write_fd(int fd, const char *name, const void *bytes, size_t len, struct tenon_error *err)
{
    for (size_t at = 0; at < len;) {
        ssize_t n = write(fd, (const char *)bytes + at, len - at);

        if (n < 0 && errno != EINTR)
            return fail_errno(err, "cannot write %s", name);
        if (n > 0)
            at += (size_t)n;
    }
    return TENON_OK;
}

int file_classify(const char *path, enum file_kind *kind, struct tenon_error *err)
{
    struct stat info;

    *kind = FILE_ABSENT;
    if (stat(path, &info) == 0)
        *kind = S_ISDIR(info.st_mode) ? FILE_FOLDER : FILE_OTHER;
    else if (errno != ENOENT && errno != ENOTDIR)
        return fail_errno(err, "cannot open %s", path);
    return TENON_OK;
}

int file_probe(const char *path, int mode, bool *found, struct tenon_error *err)
{
    *found = access(path, mode) == 0;
    if (*found || errno == ENOENT || errno == ENOTDIR || errno == EACCES || errno == EPERM ||
        errno == ELOOP || errno == ENAMETOOLONG)
        return TENON_OK;
    return fail_errno(err, "cannot open %s", path);
}

bool file_exists(const char *path)
{
    struct stat info;

    return stat(path, &info) == 0;
}

bool file_is_directory(const char *path)
{
    struct stat info;

    return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

int file_make_folders(const char *path, struct tenon_error *err)
{
    char *partial = strdup(path);
    int status = partial ? TENON_OK : fail_memory(err);

    for (size_t end = 1; status == TENON_OK && path[end - 1]; end++) {
        if (path[end] != '/' && path[end] != '\0')
            continue;

        partial[end] = '\0';
        if (!file_is_directory(partial) && mkdir(partial, 0700) != 0 && !file_is_directory(partial))
            status = fail_errno(err, "cannot make the folder %s", partial);
        partial[end] = path[end];
    }

    free(partial);
    return status;
}

/* Cuts the path to the longest part of it that is not simply missing. */
static void cut_to_existing(char *path)
{
    struct stat info;
    char *slash;

    while (lstat(path, &info) != 0 && errno == ENOENT && (slash = strrchr(path, '/')))
        *slash = '\0';
}

/* By trying, since permissions do not tell of every file system that takes no files. */
int file_check_folder(const char *path, struct tenon_error *err)
{
    char *existing = file_join(path[0] == '/' ? "" : ".", path);
    struct buf trial = {0};

    if (!existing)
        return fail_memory(err);
    cut_to_existing(existing);
    buf_printf(&trial, "%s/.tenon-XXXXXX", existing);

    int status = trial.failed ? fail_memory(err) : TENON_OK;
    int fd = status == TENON_OK ? mkostemp(trial.data, O_CLOEXEC) : -1;

    if (fd >= 0) {
        unlink(trial.data);
        close(fd);
    } else if (status == TENON_OK) {
        status = fail_errno(err, "cannot make files in %s", existing[0] ? existing : "/");
    }

    buf_free(&trial);
    free(existing);
    return status;
}

char *file_join(const char *directory, const char *name)
{
    struct buf path = {0};

    buf_append_text(&path, directory);
    if (path.len > 0 && path.data[path.len - 1] != '/')
        buf_append_char(&path, '/');
    buf_append_text(&path, name);
    return buf_release(&path);
}
