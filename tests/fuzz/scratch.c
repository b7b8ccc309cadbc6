#include "scratch.h"

#include "base/file.h"

#include <fcntl.h>
#include <ftw.h>
#include <libgen.h>
#include <stdio.h>
#include <sys/socket.h>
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

    ASSERT(!strstr(name, ".."));
    ASSERT(snprintf(path.text, sizeof path.text, "%s/%s", scratch_folder(), name) < PATH_MAX);
    return path;
}

struct sockaddr_un scratch_socket(void)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    struct path path = scratch_path("socket");

    ASSERT(strlen(path.text) < sizeof address.sun_path);
    memcpy(address.sun_path, path.text, strlen(path.text) + 1);
    return address;
}

void scratch_append(const char *name, const void *bytes, size_t len)
{
    struct tenon_error err = ERROR_INIT;

    if (strchr(name, '/')) {
        struct path path = scratch_path(name);

        ASSERT(file_make_folders(dirname(path.text), &err) == TENON_OK);
    }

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

static int remove_entry(const char *path, const struct stat *info, int type, struct FTW *place)
{
    (void)info, (void)type;
    if (place->level > 0)
        remove(path);
    return 0;
}

void scratch_empty(void)
{
    enum { MAX_OPEN_FOLDERS = 4 };

    if (is_used)
        nftw(folder.text, remove_entry, MAX_OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
    is_used = false;
}
