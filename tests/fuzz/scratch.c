#include "scratch.h"

#include "base/file.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

static struct path folder;
static bool is_used;

static void remove_folder(void)
{
    scratch_empty();
    rmdir(folder.text);
}

const char *scratch_folder(void)
{
    if (!folder.text[0]) {
        const char *parent = getenv("TMPDIR");

        snprintf(folder.text, sizeof folder.text, "%s/tenon-XXXXXX", parent ? parent : "/tmp");
        ASSERT(mkdtemp(folder.text));
        atexit(remove_folder);
    }

    is_used = true;
    return folder.text;
}

struct path scratch_path(const char *name)
{
    struct path path;

    ASSERT(!strchr(name, '/'));
    ASSERT(snprintf(path.text, sizeof path.text, "%s/%s", scratch_folder(), name) < PATH_MAX);
    return path;
}

void scratch_append(const char *name, const void *bytes, size_t len)
{
    struct tenon_error err = ERROR_INIT;
    int fd = open(scratch_path(name).text, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);

    ASSERT(fd >= 0 && file_write_fd(fd, name, bytes, len, &err) == TENON_OK);
    close(fd);
}

bool scratch_copy(const struct input *input, const char *name)
{
    struct bytes part = input_find(input, name);

    if (part.data)
        scratch_append(name, part.data, part.len);
    return part.data != NULL;
}

void scratch_empty(void)
{
    DIR *listing = is_used ? opendir(folder.text) : NULL;

    if (!listing)
        return;

    for (const struct dirent *entry; (entry = readdir(listing));)
        unlinkat(dirfd(listing), entry->d_name, 0);
    closedir(listing);
    is_used = false;
}
