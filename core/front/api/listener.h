/* listener.h: the sockets that clients connect to. */
#ifndef FRONT_API_LISTENER_H
#define FRONT_API_LISTENER_H

#include "config/config.h"

#include <sys/types.h>

struct listener {
    int fd;    /* listening, non-blocking and close-on-exec */
    char *url; /* http://HOST:PORT with the real port, or unix:PATH */

    /* The socket file that we made, or NULL. It is ours to remove while it is the same file. */
    const char *path;
    dev_t device;
    ino_t inode;
};

/* A zeroed list is empty. */
struct listener_list {
    struct listener *items;
    size_t len;
    size_t capacity;
};

/* Opens a socket for each address, and for a host name one for each address that it has. The list
 * borrows the paths, and needs closing after a failure too. */
int listeners_open(struct listener_list *list, const struct listen_address *addresses,
                   size_t n_addresses, struct tenon_error *err);
void listeners_close(struct listener_list *list);

#endif
