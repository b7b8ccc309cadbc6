#include "front/api/gate.h"

#include "front/api/access.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

enum { MAX_PEER_BODY_BYTES = 4096 };

static bool is_local_address(const struct sockaddr *address)
{
    const struct sockaddr_in *v4 = (const void *)address;
    const struct sockaddr_in6 *v6 = (const void *)address;

    if (address->sa_family == AF_INET)
        return ntohl(v4->sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
    if (address->sa_family != AF_INET6)
        return address->sa_family == AF_UNIX;
    if (IN6_IS_ADDR_V4MAPPED(&v6->sin6_addr))
        return v6->sin6_addr.s6_addr[12] == IN_LOOPBACKNET;
    return IN6_IS_ADDR_LOOPBACK(&v6->sin6_addr);
}

enum caller { CALLER_REMOTE, CALLER_LOOPBACK, CALLER_UNIX };

static enum caller find_caller(const struct http_request *request)
{
    struct sockaddr_storage address = {0};
    socklen_t len = sizeof address;

    if (getpeername(http_socket(request), (struct sockaddr *)&address, &len) != 0 ||
        !is_local_address((struct sockaddr *)&address))
        return CALLER_REMOTE;
    return address.ss_family == AF_UNIX ? CALLER_UNIX : CALLER_LOOPBACK;
}

/* Whoever owns a name can point it at 127.0.0.1, and a page of theirs is then of the same origin as
 * we are. Nobody owns an address or "localhost". */
static bool is_unowned_host(const char *host)
{
    bool is_v6 = host[0] == '[';
    size_t len = strcspn(host + is_v6, is_v6 ? "]" : ":");
    char name[INET6_ADDRSTRLEN];
    struct in6_addr address;

    if (len >= sizeof name)
        return false;
    snprintf(name, sizeof name, "%.*s", (int)len, host + is_v6);
    return strcasecmp(name, "localhost") == 0 ||
           inet_pton(is_v6 ? AF_INET6 : AF_INET, name, &address) == 1;
}

/* A page cannot set either header. Sec-Fetch-Site comes first, since a proxy may rewrite Host. */
static bool is_from_other_page(const struct http_request *request)
{
    const char *site = http_header(request, "Sec-Fetch-Site");
    const char *origin = http_header(request, "Origin");
    const char *host = http_header(request, "Host");
    const char *authority = origin ? strstr(origin, "://") : NULL;

    if (site)
        return strcmp(site, "same-origin") != 0 && strcmp(site, "none") != 0;
    return origin && !(authority && host && strcasecmp(authority + strlen("://"), host) == 0);
}

/* Why a caller is not an admin where there are no keys, or NULL. */
static const char *judge_keyless_admin(const struct http_request *request)
{
    const char *host = http_header(request, "Host");
    enum caller caller = find_caller(request);

    if (caller == CALLER_REMOTE)
        return "only on loopback and Unix sockets";
    if (http_header(request, "Forwarded") || http_header(request, "X-Forwarded-For"))
        return "no request that a proxy has forwarded";
    if (caller == CALLER_LOOPBACK && host && !is_unowned_host(host))
        return "only when the Host is localhost or an IP address";
    return NULL;
}

static void check_admin(const struct api_key *key, const struct http_request *request,
                        struct problem *problem)
{
    const char *limit = key ? NULL : judge_keyless_admin(request);

    if (is_from_other_page(request))
        problem_set(problem, PROBLEM_FORBIDDEN, NULL,
                    "admin routes are closed to pages from other origins");
    else if (key && !key->admin)
        problem_set(problem, PROBLEM_FORBIDDEN, NULL, "this route needs a key with `admin: true`");
    else if (limit)
        problem_set(problem, PROBLEM_FORBIDDEN, NULL, "without api_keys, admin routes answer %s",
                    limit);
}

void gate_check(const struct config *config, struct call *call, enum access_level level,
                struct problem *problem)
{
    const struct api_key *key = access_find_key(config, call->request);

    call->is_trusted = key || config->n_api_keys == 0;
    call->max_priority = key ? key->max_priority : PRIORITY_CRITICAL;
    call->cache_scope = access_cache_scope(config->share_cache_across_keys ? NULL : key);

    if (!call->is_trusted && level != ACCESS_OPEN) {
        http_set_header(call->request, "WWW-Authenticate", "Bearer");
        problem_set(problem, PROBLEM_BAD_KEY, NULL,
                    "a valid API key is required, as `Authorization: Bearer KEY` or `x-api-key`");
    } else if (level == ACCESS_ADMIN) {
        check_admin(key, call->request, problem);
    }
}

bool gate_admits_admin(const struct config *config, const struct http_request *request)
{
    const struct api_key *key = access_find_key(config, request);
    struct problem problem = {0};

    check_admin(key, request, &problem);
    return (key || config->n_api_keys == 0) && problem.kind == PROBLEM_NONE;
}

bool gate_admits_peer(struct call *call, struct signature *signature)
{
    const char *secret = call->config->cluster_secret;

    http_take_body(call->request, &call->body);
    if (secret && call->body.len <= MAX_PEER_BODY_BYTES) {
        *signature = signature_make(secret, NULL, &call->body);
        if (signature_matches(signature, http_header(call->request, PEER_SIGNATURE_HEADER)))
            return true;
        if (!signature->text[0]) {
            problem_set_memory(&call->problem);
            return false;
        }
    }

    problem_set(&call->problem, PROBLEM_FORBIDDEN, NULL,
                "the request is not signed with this daemon's cluster secret");
    return false;
}

static bool may_be_reached(const struct config *config)
{
    return config->n_api_keys > 0 || config->allow_unauthenticated;
}

static int refuse_open_address(const char *address, struct tenon_error *err)
{
    return fail(err, ERROR_BAD_SETTING,
                "other machines could reach %s, and there are no api_keys: add a key, or "
                "set allow_unauthenticated to true",
                address);
}

int gate_check_listeners(const struct config *config, const struct listener_list *listeners,
                         struct tenon_error *err)
{
    for (size_t i = 0; !may_be_reached(config) && i < listeners->len; i++) {
        struct sockaddr_storage address = {0};
        socklen_t len = sizeof address;

        if (getsockname(listeners->items[i].fd, (struct sockaddr *)&address, &len) != 0 ||
            !is_local_address((struct sockaddr *)&address))
            return refuse_open_address(listeners->items[i].url, err);
    }
    return TENON_OK;
}

int gate_check_addresses(const struct config *config, struct tenon_error *err)
{
    const struct addrinfo hints = {.ai_flags = AI_NUMERICHOST};

    for (size_t i = 0; !may_be_reached(config) && i < config->n_listen; i++) {
        const struct listen_address *address = &config->listen[i];
        struct addrinfo *found;

        if (address->unix_path || getaddrinfo(address->host, NULL, &hints, &found) != 0)
            continue;

        bool is_local = is_local_address(found->ai_addr);

        freeaddrinfo(found);
        if (!is_local)
            return refuse_open_address(address->text, err);
    }
    return TENON_OK;
}
