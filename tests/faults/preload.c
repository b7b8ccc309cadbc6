/* With inject.c, a library for LD_PRELOAD. The environment variable TENON_FAULTS names a file with
 * a struct injection for the front and then one for its engine, which a test maps too. */
#include "inject.h"

#include "engine/protocol.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static struct injection *injection;

__attribute__((constructor)) static void start(int argc, char **argv)
{
    const char *path = getenv("TENON_FAULTS");
    int fd = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
    struct injection *pair =
        mmap(NULL, 2 * sizeof *pair, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

    if (pair == MAP_FAILED)
        abort();

    close(fd);
    injection = pair + (argc > 1 && strcmp(argv[1], ENGINE_ARGUMENT) == 0);
    inject_start(injection);
}

__attribute__((destructor)) static void end(void)
{
    if (injection->most_left < inject_count_blocks())
        injection->most_left = inject_count_blocks();
}
