/* client.h: GET requests to the hub, with redirects and retries. All use of libcurl is here. */
#ifndef MODEL_HUB_CLIENT_H
#define MODEL_HUB_CLIENT_H

#include "base/buf.h"
#include "model/hub/repo.h"

struct download {
    const char *url;
    uint64_t max_bytes;
    bool is_file; /* its length is exactly max_bytes, and it can be resumed */

    /* How much of the body is stored. Set it to resume. */
    uint64_t have_bytes;

    /* Stores bytes at have_bytes, which falls back to 0 when the body starts over. */
    int (*store)(struct download *download, const char *bytes, size_t len, struct tenon_error *err);
    void *context;

    /* From the reply's Link header, in the repo's arena, or NULL. */
    const char *next_url;
};

int client_new(struct repo *repo, struct client **out, struct tenon_error *err);
void client_free(struct client *client);

int client_get(struct client *client, struct download *download, struct tenon_error *err);

/* Appends a file's name, escaped for a URL. */
void client_append_path(struct buf *url, const char *name);

#endif
