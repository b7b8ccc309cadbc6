#include "config/addresses.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <string.h>
#include <strings.h>
#include <sys/un.h>

#define UNIX_PREFIX "unix:"

/* Takes the brackets off an IPv6 address. NULL if it is neither an address nor a name. */
static const char *parse_host(char *host)
{
    size_t len = strlen(host);
    struct in6_addr parsed;

    if (len > 2 && host[0] == '[' && host[len - 1] == ']') {
        host[len - 1] = '\0';
        return inet_pton(AF_INET6, host + 1, &parsed) == 1 ? host + 1 : NULL;
    }
    if (value_is_made_of(host, DIGITS "."))
        return inet_pton(AF_INET, host, &parsed) == 1 ? host : NULL;
    return value_is_made_of(host, NAME_CHARACTERS ".") ? host : NULL;
}

/* Cuts HOST:PORT in two. False unless it has a valid host and a colon. */
static bool split_address(char *text, const char **host, const char **port)
{
    char *colon = strrchr(text, ':');

    if (!colon)
        return false;

    *colon = '\0';
    *port = colon + 1;
    *host = parse_host(text);
    return *host != NULL;
}

static bool parse_port(const char *text, uint16_t *port)
{
    uint64_t number;

    if (!value_is_made_of(text, DIGITS) || !value_parse_count(text, &number) || number > UINT16_MAX)
        return false;

    *port = (uint16_t)number;
    return true;
}

static int read_unix_address(struct reader *reader, const struct key *key, const struct node *node,
                             struct listen_address *address)
{
    const size_t max_bytes = sizeof((struct sockaddr_un){0}).sun_path - 1;
    struct node path = *node;

    path.text += strlen(UNIX_PREFIX);

    int status = value_path(reader, key, &path, &address->unix_path);
    if (status == TENON_OK && strlen(address->unix_path) > max_bytes)
        return value_refuse(reader, key, node, "a socket's whole path can have only %zu bytes",
                            max_bytes);
    return status;
}

int value_address(struct reader *reader, const struct key *key, const struct node *node,
                  void *field)
{
    struct listen_address *address = field;
    const char *port;
    int status = value_text(reader, key, node, &address->text);

    if (status != TENON_OK)
        return status;

    if (strncmp(node->text, UNIX_PREFIX, strlen(UNIX_PREFIX)) == 0 &&
        node->text[strlen(UNIX_PREFIX)] != '\0')
        return read_unix_address(reader, key, node, address);

    char *text = arena_copy(reader->arena, node->text, strlen(node->text));
    if (!text)
        return fail_memory(reader->err);

    if (!split_address(text, &address->host, &port))
        return value_refuse(reader, key, node,
                            "it must be HOST:PORT, such as 127.0.0.1:8420 or \"[::1]:8420\", or "
                            "unix:PATH");
    if (!parse_port(port, &address->port))
        return value_refuse(reader, key, node, "the port must be a number from 0 to 65535");
    return TENON_OK;
}

/* In lower case, and without a slash at the end. NULL when memory runs out. */
static char *copy_url(struct arena *arena, const char *text)
{
    size_t len = strlen(text);
    char *url = arena_copy(arena, text, len - (len > 0 && text[len - 1] == '/'));

    for (char *at = url; at && *at; at++)
        *at = (char)tolower((unsigned char)*at);
    return url;
}

int value_peer(struct reader *reader, const struct key *key, const struct node *node, void *field)
{
    const char **url = field;
    int status = value_text(reader, key, node, url);

    if (status != TENON_OK)
        return status;

    const char *scheme = strncasecmp(node->text, "https://", 8) == 0 ? "https://" : "http://";
    bool has_scheme = strncasecmp(node->text, scheme, strlen(scheme)) == 0;
    char *rest = copy_url(reader->arena, node->text + (has_scheme ? strlen(scheme) : 0));
    const char *host;
    const char *port;
    uint16_t number;

    if (!rest || !(*url = arena_printf(reader->arena, "%s%s", scheme, rest)))
        return fail_memory(reader->err);

    if (!split_address(rest, &host, &port) || !parse_port(port, &number) || number == 0)
        return value_refuse(reader, key, node,
                            "it must be HOST:PORT, perhaps after http:// or https://");
    return TENON_OK;
}

int value_origin(struct reader *reader, const struct key *key, const struct node *node, void *field)
{
    const char **origin = field;
    int status = value_text(reader, key, node, origin);

    if (status != TENON_OK || strcmp(*origin, "*") == 0)
        return status;

    if (!(*origin = copy_url(reader->arena, node->text)))
        return fail_memory(reader->err);

    const char *host = strstr(*origin, "://");
    if (!host || host == *origin || !value_is_made_of(host + 3, NAME_CHARACTERS ".:[]"))
        return value_refuse(reader, key, node,
                            "it must be \"*\" or an origin, such as https://example.com:3000");
    return TENON_OK;
}
