/* hub.h: from what a user calls a model to its files, downloading them if need be. */
#ifndef MODEL_HUB_H
#define MODEL_HUB_H

#include "base/error.h"

#include <stdbool.h>

struct hub_options {
    bool offline; /* use only what is in the cache */
    bool refresh; /* ask the hub for a newer revision even if the cache has a whole one */

    /* Optional. Called often while downloading, also when no bytes arrive, and never if there is
     * nothing to download. The counts cover all files, and are both 0 until the files are known.
     * Return false to cancel; what has arrived is kept. */
    bool (*on_progress)(void *context, const char *file, uint64_t done_bytes, uint64_t total_bytes);
    void *context;
};

/* source is a path, `owner/name` or `owner/name:file.gguf`. *path, which the caller frees, is a
 * GGUF file or a folder. Blocks; any thread. */
int hub_resolve(const char *source, const struct hub_options *options, char **path,
                struct tenon_error *err);

#endif
