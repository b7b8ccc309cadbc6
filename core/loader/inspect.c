#include "loader/inspect.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

typedef ElfW(Ehdr) elf_header;
typedef ElfW(Phdr) elf_segment;

/* Whoever can write to the file or to its folder could run code as the daemon. */
static bool is_safe(const char *path, struct tenon_error *err)
{
    char folder[PATH_MAX];
    const char *const places[] = {path, folder, NULL};
    const char *slash = strrchr(path, '/');

    ASSERT(slash);
    snprintf(folder, sizeof folder, "%.*s", slash == path ? 1 : (int)(slash - path), path);

    for (const char *const *place = places; *place; place++) {
        struct stat info;

        if (stat(*place, &info) != 0) {
            error_set(err, TENON_EINVAL, "cannot tell who may write to %s: %m", *place);
            return false;
        }
        if (info.st_mode & S_IWOTH) {
            error_set(err, TENON_EINVAL, "%s is world-writable: run chmod o-w on it", *place);
            return false;
        }
    }
    return true;
}

static bool read_header(int fd, elf_header *header)
{
    return pread(fd, header, sizeof *header, 0) == sizeof *header &&
           memcmp(header->e_ident, ELFMAG, SELFMAG) == 0;
}

static bool is_our_architecture(const elf_header *header)
{
    int fd = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
    elf_header ours;
    bool known = fd >= 0 && read_header(fd, &ours);

    if (fd >= 0)
        close(fd);

    /* If we cannot tell, dlopen can. */
    return !known || (header->e_machine == ours.e_machine &&
                      header->e_ident[EI_CLASS] == ours.e_ident[EI_CLASS] &&
                      header->e_ident[EI_DATA] == ours.e_ident[EI_DATA]);
}

/* dlopen maps a file that was cut short, and then dies of SIGBUS. */
static bool is_whole(int fd, const elf_header *header, uint64_t file_bytes)
{
    for (size_t i = 0; i < header->e_phnum; i++) {
        off_t at = (off_t)(header->e_phoff + i * sizeof(elf_segment));
        elf_segment segment;

        if (pread(fd, &segment, sizeof segment, at) != sizeof segment)
            return false;
        if (segment.p_offset > file_bytes || segment.p_filesz > file_bytes - segment.p_offset)
            return false;
    }
    return true;
}

/* It explains a read that came up short, unless errno tells that the read failed. */
static const char *refuse_contents(const char *explanation, struct tenon_error *err)
{
    if (errno != 0) {
        error_set(err, TENON_EUNAVAILABLE, "cannot read it: %m");
        return "missing_file";
    }

    error_set(err, TENON_EINVAL, "%s", explanation);
    return "not_a_plugin";
}

static const char *inspect_contents(int fd, struct tenon_error *err)
{
    elf_header header;
    struct stat info;

    errno = 0;
    if (fstat(fd, &info) != 0 || !S_ISREG(info.st_mode) || !read_header(fd, &header))
        return refuse_contents("it is not a shared library", err);

    if (!is_our_architecture(&header)) {
        error_set(err, TENON_EINVAL, "it was built for another processor architecture");
        return "wrong_architecture";
    }

    errno = 0;
    if (!is_whole(fd, &header, (uint64_t)info.st_size))
        return refuse_contents("the file is cut short", err);
    return NULL;
}

const char *inspect_library(const char *path, struct tenon_error *err)
{
    char target[PATH_MAX];
    int fd = realpath(path, target) ? open(target, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;

    if (fd < 0) {
        error_set(err, TENON_EUNAVAILABLE, "cannot open it: %m");
        return "missing_file";
    }

    bool safe = is_safe(path, err) && is_safe(target, err);
    const char *reason = safe ? inspect_contents(fd, err) : "unsafe_permissions";

    close(fd);
    return reason;
}
