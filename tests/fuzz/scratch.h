/* scratch.h: a folder under TMPDIR for the files of one input. */
#ifndef TESTS_FUZZ_SCRATCH_H
#define TESTS_FUZZ_SCRATCH_H

#include "fuzz.h"

#include <limits.h>
#include <sys/un.h>

struct path {
    char text[PATH_MAX];
};

const char *scratch_folder(void);
struct path scratch_path(const char *name);

/* The address of its file "socket". */
struct sockaddr_un scratch_socket(void);

/* Makes the file if need be, and the folders that its name has. */
void scratch_append(const char *name, const void *bytes, size_t len);

/* Makes a file of the part with that name, if there is one. */
bool scratch_copy(const struct input *input, const char *name);

void scratch_empty(void);

#endif
