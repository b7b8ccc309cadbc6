#include "front/api/listener.h"

#include "base/array.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

enum { STREAM_SOCKET = SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC };

/* Takes the descriptor, even when it fails. */
static int list_take(struct listener_list *list, int fd, struct buf *url, struct tenon_error *err)
{
    char *text = buf_release(url);

    if (!text || !array_reserve(list->items, list->capacity, list->len + 1)) {
        free(text);
        close(fd);
        return fail_memory(err);
    }

    list->items[list->len++] = (struct listener){.fd = fd, .url = text};
    return TENON_OK;
}

/* Returns a listening socket, or -1 with errno set. */
static int open_socket(const struct sockaddr *address, socklen_t len, int ipv6_only)
{
    const int on = 1;
    int fd = socket(address->sa_family, STREAM_SOCKET, 0);

    if (fd < 0)
        return -1;

    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    if (address->sa_family == AF_INET6)
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &ipv6_only, sizeof ipv6_only);

    if (bind(fd, address, len) != 0 || listen(fd, SOMAXCONN) != 0) {
        int code = errno;

        close(fd);
        errno = code;
        return -1;
    }
    return fd;
}

/* A socket file outlives a process that was killed. Only a refused connection shows that. */
static int remove_stale_socket(const struct sockaddr_un *address, struct tenon_error *err)
{
    struct stat file;

    if (lstat(address->sun_path, &file) != 0)
        return TENON_OK;
    if (!S_ISSOCK(file.st_mode))
        return fail(err, TENON_EIO, "the file exists and is not a socket");

    int fd = socket(AF_UNIX, STREAM_SOCKET, 0);
    if (fd < 0)
        return fail_errno(err, "socket");

    int code = connect(fd, (const struct sockaddr *)address, sizeof *address) == 0 ? 0 : errno;
    close(fd);

    if (code == 0 || code == EAGAIN)
        return fail(err, TENON_EIO, "another process is listening there");
    errno = code;
    if (code != ECONNREFUSED || unlink(address->sun_path) != 0)
        return fail_errno(err, "cannot replace the socket that is there");
    return TENON_OK;
}

static int open_unix(struct listener_list *list, const char *path, struct tenon_error *err)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    struct buf url = {0};
    struct stat file;
    int status;

    if (strlen(path) >= sizeof address.sun_path)
        return fail(err, TENON_EINVAL, "the path of a socket has at most %zu bytes",
                    sizeof address.sun_path - 1);
    memcpy(address.sun_path, path, strlen(path));

    if ((status = remove_stale_socket(&address, err)) != TENON_OK)
        return status;

    int fd = open_socket((const struct sockaddr *)&address, sizeof address, false);
    if (fd < 0)
        return fail_errno(err, "bind");

    buf_printf(&url, "unix:%s", path);
    if ((status = list_take(list, fd, &url, err)) != TENON_OK)
        return status;

    if (lstat(path, &file) == 0) {
        struct listener *listener = &list->items[list->len - 1];

        listener->path = path;
        listener->device = file.st_dev;
        listener->inode = file.st_ino;
    }
    return TENON_OK;
}

static void append_tcp_url(struct buf *url, int fd)
{
    struct sockaddr_storage address = {0};
    socklen_t len = sizeof address;
    char host[NI_MAXHOST];
    char port[NI_MAXSERV];

    if (getsockname(fd, (struct sockaddr *)&address, &len) != 0 ||
        getnameinfo((struct sockaddr *)&address, len, host, sizeof host, port, sizeof port,
                    NI_NUMERICHOST | NI_NUMERICSERV) != 0)
        url->failed = true;
    else if (address.ss_family == AF_INET6)
        buf_printf(url, "http://[%s]:%s", host, port);
    else
        buf_printf(url, "http://%s:%s", host, port);
}

/* A hosts file may give a name the same address twice. */
static bool is_repeat(const struct addrinfo *first, const struct addrinfo *entry)
{
    for (; first != entry; first = first->ai_next) {
        if (first->ai_addrlen == entry->ai_addrlen &&
            memcmp(first->ai_addr, entry->ai_addr, entry->ai_addrlen) == 0)
            return true;
    }
    return false;
}

static int open_each(struct listener_list *list, const struct addrinfo *found, bool ipv6_only,
                     struct tenon_error *err)
{
    size_t len_before = list->len;

    for (const struct addrinfo *entry = found; entry; entry = entry->ai_next) {
        struct buf url = {0};

        if (is_repeat(found, entry))
            continue;

        /* "localhost" names ::1 even on a machine that has no IPv6. */
        int fd = open_socket(entry->ai_addr, entry->ai_addrlen, ipv6_only);
        if (fd < 0 && (errno == EAFNOSUPPORT || errno == EADDRNOTAVAIL))
            continue;
        if (fd < 0)
            return fail_errno(err, "bind");

        append_tcp_url(&url, fd);
        if (list_take(list, fd, &url, err) != TENON_OK)
            return error_status(err);
    }

    if (list->len == len_before)
        return fail(err, TENON_EIO, "this machine has no such address");
    return TENON_OK;
}

static int open_tcp(struct listener_list *list, const struct listen_address *address,
                    bool ipv6_only, struct tenon_error *err)
{
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    struct addrinfo *found;
    char port[sizeof "65535"];

    snprintf(port, sizeof port, "%u", address->port);
    int code = getaddrinfo(address->host, port, &hints, &found);
    if (code != 0)
        return fail(err, TENON_EIO, "%s", gai_strerror(code));

    int status = open_each(list, found, ipv6_only, err);
    freeaddrinfo(found);
    return status;
}

static bool shares_port(const struct listen_address *addresses, size_t n_addresses, size_t index)
{
    for (size_t i = 0; i < n_addresses; i++) {
        if (i != index && !addresses[i].unix_path && addresses[i].port == addresses[index].port)
            return true;
    }
    return false;
}

int listeners_open(struct listener_list *list, const struct listen_address *addresses,
                   size_t n_addresses, struct tenon_error *err)
{
    for (size_t i = 0; i < n_addresses; i++) {
        const struct listen_address *address = &addresses[i];
        int status;

        /* [::] takes IPv4 clients too, unless that would collide with another address. */
        if (address->unix_path)
            status = open_unix(list, address->unix_path, err);
        else
            status = open_tcp(list, address, shares_port(addresses, n_addresses, i), err);

        if (status != TENON_OK)
            return error_wrap(err, "cannot listen on %s", address->text);
    }
    return TENON_OK;
}

void listeners_close(struct listener_list *list)
{
    for (size_t i = 0; i < list->len; i++) {
        struct listener *listener = &list->items[i];
        struct stat file;

        if (listener->path && lstat(listener->path, &file) == 0 &&
            file.st_dev == listener->device && file.st_ino == listener->inode)
            unlink(listener->path);
        close(listener->fd);
        free(listener->url);
    }

    free(list->items);
    *list = (struct listener_list){0};
}
