#include "model/source.h"

#include "base/array.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "model files are read as little-endian");

struct source {
    int fd;
    struct stat opened;
    char path[];
};

static const struct {
    const char *start;
    const char *problem;
} STAND_INS[] = {
    {"version https://git-lfs", "a Git LFS pointer, not the weights: run `git lfs pull`"},
    {"<!doctype html", "a web page, not the weights: download the raw file"},
    {"<html", "a web page, not the weights: download the raw file"},
};

static int check_contents(const struct source *source, struct tenon_error *err)
{
    char start[32] = {0};
    uint64_t size = source_size(source);

    if (!S_ISREG(source->opened.st_mode))
        return fail(err, TENON_EINVAL, "%s is not a regular file", source->path);
    if (size == 0)
        return fail(err, TENON_EINVAL, "%s is empty: download it again", source->path);

    int status = source_read(source, 0, start, size < sizeof start ? size : sizeof start, err);
    if (status != TENON_OK)
        return status;

    for (size_t i = 0; i < COUNT(STAND_INS); i++) {
        if (strncasecmp(start, STAND_INS[i].start, strlen(STAND_INS[i].start)) == 0)
            return fail(err, TENON_EINVAL, "%s is %s", source->path, STAND_INS[i].problem);
    }
    return TENON_OK;
}

int source_open(const char *path, struct source **out, struct tenon_error *err)
{
    size_t path_bytes = strlen(path) + 1;
    struct source *source = calloc(1, sizeof *source + path_bytes);
    int status;

    if (!source)
        return fail_memory(err);
    memcpy(source->path, path, path_bytes);

    /* Without O_NONBLOCK, opening a FIFO would wait for a writer. */
    source->fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (source->fd < 0 || fstat(source->fd, &source->opened) != 0)
        status = fail_errno(err, "cannot open %s", path);
    else
        status = check_contents(source, err);

    if (status != TENON_OK) {
        source_free(source);
        return status;
    }
    *out = source;
    return TENON_OK;
}

void source_free(struct source *source)
{
    if (source && source->fd >= 0)
        close(source->fd);
    free(source);
}

const char *source_path(const struct source *source)
{
    return source->path;
}

uint64_t source_size(const struct source *source)
{
    return (uint64_t)source->opened.st_size;
}

static bool is_unchanged(const struct stat *then, const struct stat *now)
{
    return now->st_size == then->st_size && now->st_mtim.tv_sec == then->st_mtim.tv_sec &&
           now->st_mtim.tv_nsec == then->st_mtim.tv_nsec;
}

int source_read(const struct source *source, uint64_t offset, void *out, size_t len,
                struct tenon_error *err)
{
    uint64_t size = source_size(source);
    size_t done = 0;
    struct stat now;

    if (offset > size || len > size - offset) {
        return fail(err, TENON_EINVAL, "%s is cut short at %" PRIu64 " bytes: download it again",
                    source->path, size);
    }

    while (done < len) {
        ssize_t n = pread(source->fd, (char *)out + done, len - done, (off_t)(offset + done));

        if (n == 0)
            break;
        if (n < 0 && errno != EINTR)
            return fail_errno(err, "cannot read %s", source->path);
        if (n > 0)
            done += (size_t)n;
    }

    if (fstat(source->fd, &now) != 0)
        return fail_errno(err, "cannot read %s", source->path);
    if (done < len || !is_unchanged(&source->opened, &now))
        return fail(err, TENON_EIO, "%s changed while it was being read", source->path);
    return TENON_OK;
}
