/* environment.h: the variables that Hugging Face's own client reads, with its defaults. */
#ifndef MODEL_HUB_ENVIRONMENT_H
#define MODEL_HUB_ENVIRONMENT_H

#include "base/arena.h"

#include <stdbool.h>

struct environment {
    const char *cache;
    const char *endpoint; /* with no slash at the end */
    const char *token;    /* or NULL, like the next two */
    const char *ca_file;
    const char *ca_directory;
    long stall_s;
    bool offline;
};

/* Leaves the token NULL. */
int environment_read(struct arena *arena, struct environment *out, struct tenon_error *err);

/* Apart from the rest, so that a bad token does not get in the way of a cached model. */
int environment_read_token(struct arena *arena, struct environment *out, struct tenon_error *err);

#endif
