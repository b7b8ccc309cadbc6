#include "engine/link.h"

#include "base/json.h"
#include "base/signature.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <sys/random.h>
#include <unistd.h>

#define SWITCHING "HTTP/1.1 101 "
#define UPGRADE SWITCHING "Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: tenon\r\n\r\n"

enum { TAG_BYTES = 16, MAX_HEAD_BYTES = 4096, MAX_REFUSAL_BYTES = 1024 };

/* The first 16 bytes stay as they are in every version. */
struct hello {
    char protocol[16];
    uint8_t nonce[16];
};

#define link_fail(link, ...) (error_set(&(link)->error, TENON_EUNAVAILABLE, __VA_ARGS__), false)
#define link_refuse(link, ...) (error_set(&(link)->error, TENON_EINVAL, __VA_ARGS__), false)

bool link_init(struct link *link, const char *protocol, int fd, uint32_t timeout_ms)
{
    *link = (struct link){
        .protocol = protocol,
        .fd = fd,
        .cancel_fd = eventfd(0, EFD_CLOEXEC),
        .timeout_ms = timeout_ms,
        .is_caller = fd < 0,
        .mac = EVP_CIPHER_CTX_new(),
        .error = ERROR_INIT,
    };
    return link->cancel_fd >= 0 && link->mac;
}

void link_clear(struct link *link)
{
    if (link->fd >= 0)
        close(link->fd);
    if (link->cancel_fd >= 0)
        close(link->cancel_fd);
    EVP_CIPHER_CTX_free(link->mac);
}

void link_cancel(const struct link *link)
{
    eventfd_write(link->cancel_fd, 1);
}

static bool await(struct link *link, short events, uint32_t timeout_ms)
{
    struct pollfd watched[] = {{link->fd, events, 0}, {link->cancel_fd, POLLIN, 0}};

    for (uint32_t left_ms = timeout_ms; left_ms > 0;) {
        uint32_t wait_ms = link->beat ? MIN(left_ms, LINK_BEAT_MS) : left_ms;

        if (link->beat)
            link->beat(link->beat_context);
        if (poll(watched, 2, (int)wait_ms) != 0)
            return watched[1].revents == 0 || link_fail(link, "the transfer was cancelled");
        left_ms -= wait_ms;
    }
    return link_fail(link, "it was silent for %u ms", timeout_ms);
}

static bool write_all(struct link *link, const void *bytes, size_t len, int flags)
{
    for (size_t at = 0; at < len;) {
        ssize_t n =
            send(link->fd, (const char *)bytes + at, len - at, flags | MSG_NOSIGNAL | MSG_DONTWAIT);

        if (n < 0 && errno != EAGAIN && errno != EINTR)
            return link_fail(link, "the connection was lost: %m");
        if (n < 0 && !await(link, POLLOUT, link->timeout_ms))
            return false;
        at += (size_t)MAX(n, 0);
    }
    return true;
}

static bool read_all(struct link *link, void *out, size_t len)
{
    for (size_t at = 0; at < len;) {
        ssize_t n = recv(link->fd, (char *)out + at, len - at, MSG_DONTWAIT);

        if (n == 0)
            return link_fail(link, "the connection was lost");
        if (n < 0 && errno != EAGAIN && errno != EINTR)
            return link_fail(link, "the connection was lost: %m");
        if (n < 0 && !await(link, POLLIN, link->timeout_ms))
            return false;
        at += (size_t)MAX(n, 0);
    }
    return true;
}

static bool connect_to(struct link *link, const struct addrinfo *address)
{
    int code = 0;
    socklen_t len = sizeof code;

    if (link->fd >= 0)
        close(link->fd);
    link->fd = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (link->fd < 0 ||
        (connect(link->fd, address->ai_addr, address->ai_addrlen) != 0 && errno != EINPROGRESS))
        code = errno;
    else if (!await(link, POLLOUT, MIN(link->timeout_ms, LINK_GREETING_MS)))
        return false;
    else
        getsockopt(link->fd, SOL_SOCKET, SO_ERROR, &code, &len);

    return code == 0 || link_fail(link, "cannot connect: %s", strerror(code));
}

static bool connect_by_name(struct link *link, const char *authority)
{
    const char *port = strrchr(authority, ':') + 1;
    int n_brackets = authority[0] == '[';
    char host[NI_MAXHOST];

    snprintf(host, sizeof host, "%.*s", (int)(port - authority) - 1 - 2 * n_brackets,
             authority + n_brackets);

    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    struct addrinfo *addresses;
    int code = getaddrinfo(host, port, &hints, &addresses);
    bool connected = false;

    if (code != 0)
        return link_fail(link, "cannot find its address: %s", gai_strerror(code));

    for (const struct addrinfo *next = addresses; next && !connected; next = next->ai_next) {
        link->error.status = TENON_OK;
        connected = connect_to(link, next);
    }
    freeaddrinfo(addresses);
    return connected;
}

/* The front's reason is in the body. */
static bool relay_refusal(struct link *link, const char *head)
{
    static const char key[] = "\r\nContent-Length: ";
    const char *field = strcasestr(head, key);
    size_t len = field ? strtoul(field + strlen(key), NULL, 10) : 0;
    struct tenon_error ignored = ERROR_INIT;
    char text[MAX_REFUSAL_BYTES];
    json_t *body = NULL;

    if (len <= sizeof text && read_all(link, text, len))
        jsonx_parse(text, len, &body, &ignored);

    const char *reason = jsonx_get_text(jsonx_get(body, "error"), "message");

    error_set(&link->error, TENON_EUNAVAILABLE, "it answered %.*s%s%.200s",
              (int)MIN(strcspn(head, "\r"), 80), head, reason ? ": " : "", reason ? reason : "");
    json_decref(body);
    return false;
}

/* Byte by byte, since what follows is not HTTP. */
static bool read_upgrade(struct link *link)
{
    char head[MAX_HEAD_BYTES] = "";
    size_t len = 0;

    while (len < 4 || memcmp(head + len - 4, "\r\n\r\n", 4) != 0) {
        if (len + 1 == sizeof head)
            return link_fail(link, "its reply is not HTTP");
        if (!read_all(link, head + len++, 1))
            return false;
    }

    if (strncmp(head, "HTTP/1.1 403 ", strlen(SWITCHING)) == 0)
        return link_refuse(link, "it does not have this cluster's secret");
    if (strncmp(head, "HTTP/1.1 404 ", strlen(SWITCHING)) == 0)
        return link_refuse(link, "it has no model of that name");
    return strncmp(head, SWITCHING, strlen(SWITCHING)) == 0 || relay_refusal(link, head);
}

static bool agree_on_key(struct link *link, const char *secret)
{
    struct hello hellos[2] = {0}; /* the caller's first */
    struct hello *ours = &hellos[!link->is_caller];
    struct hello *theirs = &hellos[link->is_caller];
    uint8_t key[EVP_MAX_MD_SIZE];

    snprintf(ours->protocol, sizeof ours->protocol, "%s", link->protocol);
    if (getrandom(ours->nonce, sizeof ours->nonce, 0) != sizeof ours->nonce)
        return link_fail(link, "cannot get random bytes");
    if (!write_all(link, ours, sizeof *ours, 0) || !read_all(link, theirs, sizeof *theirs))
        return false;
    if (memcmp(theirs->protocol, ours->protocol, sizeof ours->protocol) != 0)
        return link_refuse(link, "it speaks another protocol, or another version, than %s",
                           ours->protocol);

    return (HMAC(EVP_sha256(), secret, (int)strlen(secret), (const uint8_t *)hellos, sizeof hellos,
                 key, NULL) &&
            EVP_EncryptInit_ex(link->mac, EVP_aes_256_gcm(), NULL, key, NULL)) ||
           link_fail(link, "cannot make a key");
}

/* A socket that was an HTTP client's also has a low limit on what it keeps unsent. */
static void tune(const struct link *link)
{
    const int on = 1;
    const int no_limit = 0;

    setsockopt(link->fd, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
    setsockopt(link->fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    setsockopt(link->fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &no_limit, sizeof no_limit);
}

/* Its signature only gets the socket past the front. The engines prove the secret afresh. */
static bool ask_for_upgrade(struct link *link, const char *authority, const char *model,
                            const char *secret)
{
    json_t *json = json_pack("{ss}", "model", model);
    struct buf body = {0};
    struct buf request = {0};

    jsonx_append(&body, json);

    struct signature signature = signature_make(secret, NULL, &body);

    buf_printf(&request,
               "POST " LINK_PATH
               " HTTP/1.1\r\nHost: %s\r\nConnection: Upgrade\r\nUpgrade: tenon\r\n"
               "Content-Type: application/json\r\nContent-Length: %zu\r\n" PEER_SIGNATURE_HEADER
               ": %s\r\n\r\n%s",
               authority, body.len, signature.text, buf_text(&body));

    bool sent = !signature.text[0] || request.failed
                    ? link_fail(link, "out of memory")
                    : write_all(link, request.data, request.len, 0);
    json_decref(json);
    buf_free(&body);
    buf_free(&request);
    return sent;
}

bool link_call(struct link *link, const char *url, const char *model, const char *secret)
{
    const char *authority = url + strlen("http://");

    if (strncmp(url, "http://", strlen("http://")) != 0)
        return link_refuse(link, "engines cannot call each other through https");
    if (!connect_by_name(link, authority))
        return false;

    tune(link);
    return ask_for_upgrade(link, authority, model, secret) && read_upgrade(link) &&
           agree_on_key(link, secret);
}

bool link_answer(struct link *link, const char *secret)
{
    tune(link);
    return write_all(link, UPGRADE, strlen(UPGRADE), 0) && await(link, POLLIN, LINK_GREETING_MS) &&
           agree_on_key(link, secret);
}

/* A frame is a 32-bit length, that many bytes, and their tag. The tag's IV is the frame's direction
 * and number. */
static bool make_tag(struct link *link, bool is_ours, const void *bytes, size_t len, uint8_t *tag)
{
    uint32_t direction = is_ours != link->is_caller;
    uint8_t iv[12];
    int ignored;

    memcpy(iv, &direction, sizeof direction);
    memcpy(iv + sizeof direction, &link->n_frames[direction], sizeof(uint64_t));
    link->n_frames[direction]++;

    return (EVP_EncryptInit_ex(link->mac, NULL, NULL, NULL, iv) &&
            (len == 0 || EVP_EncryptUpdate(link->mac, NULL, &ignored, bytes, (int)len)) &&
            EVP_EncryptFinal_ex(link->mac, tag, &ignored) &&
            EVP_CIPHER_CTX_ctrl(link->mac, EVP_CTRL_GCM_GET_TAG, TAG_BYTES, tag)) ||
           link_fail(link, "cannot make a frame's tag");
}

bool link_send(struct link *link, const void *bytes, size_t len)
{
    uint32_t head = (uint32_t)len;
    uint8_t tag[TAG_BYTES];

    return !link_has_failed(link) && make_tag(link, true, bytes, len, tag) &&
           write_all(link, &head, sizeof head, MSG_MORE) && write_all(link, bytes, len, MSG_MORE) &&
           write_all(link, tag, sizeof tag, 0);
}

static bool read_head(struct link *link, size_t min_len, size_t max_len, uint32_t *len)
{
    if (link_has_failed(link) || !read_all(link, len, sizeof *len))
        return false;
    return (*len >= min_len && *len <= max_len) ||
           link_fail(link, "it sent a frame of the wrong length, %u bytes", *len);
}

static bool read_body(struct link *link, void *out, size_t len)
{
    uint8_t given[TAG_BYTES];
    uint8_t expected[TAG_BYTES];

    if (!read_all(link, out, len) || !read_all(link, given, sizeof given) ||
        !make_tag(link, false, out, len, expected))
        return false;
    return CRYPTO_memcmp(given, expected, sizeof given) == 0 ||
           link_fail(link, "it sent a frame that is not signed with this cluster's secret");
}

bool link_receive(struct link *link, void *out, size_t len)
{
    uint32_t head;

    return read_head(link, len, len, &head) && read_body(link, out, len);
}

bool link_receive_some(struct link *link, struct buf *out, size_t max_len)
{
    uint32_t len;

    if (!read_head(link, 1, max_len, &len))
        return false;

    char *space = buf_extend(out, len);
    return space ? read_body(link, space, len) : link_fail(link, "out of memory");
}
