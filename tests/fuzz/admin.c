/* The target admin: requests other than those for inference, to the daemon of admin_daemon.h.
 *
 * A part that is named "METHOD PATH" is a request with that body, and they are sent in their order.
 * The parts before it may add to it: "path" and "query" to those, and "NAME:" a header. Unless such
 * a part says otherwise, it has an admin's key and a peer's signature. A peer's `time` counts from
 * now. An input is taken if all of its requests succeed.
 */
#include "fuzz.h"

#include "admin_daemon.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/signature.h"
#include "scratch.h"

#include <ctype.h>
#include <errno.h>
#include <event2/event.h>
#include <sys/socket.h>
#include <unistd.h>

enum { MAX_REQUEST_BYTES = 60 << 10 /* which a socket takes at once */ };

struct request {
    struct buf target; /* what follows the path that its part is named after */
    struct buf headers;
    struct buf body;
    bool is_keyless;  /* but for a header that a part has given */
    bool is_unsigned; /* likewise */
};

struct reply {
    struct buf bytes;
    bool is_over;
};

static bool starts_with(struct bytes text, const char *start)
{
    return text.len >= strlen(start) && memcmp(text.data, start, strlen(start)) == 0;
}

/* Neither of these two lets a part end its line, and so begin a request for inference. */
static void append_to_target(struct buf *out, struct bytes text)
{
    for (size_t i = 0; i < text.len; i++) {
        uint8_t byte = (uint8_t)text.data[i];

        buf_printf(out, isgraph(byte) ? "%c" : "%%%02X", byte);
    }
}

static void add_header(struct request *request, const struct piece *part)
{
    buf_printf(&request->headers, "%.*s ", (int)part->name.len, part->name.data);
    for (size_t i = 0; i < part->body.len; i++) {
        if (!strchr("\r\n", part->body.data[i]))
            buf_append_char(&request->headers, part->body.data[i]);
    }
    buf_append_text(&request->headers, "\r\n");

    request->is_keyless |= input_is_named(part, "Authorization:");
    request->is_unsigned |= input_is_named(part, PEER_SIGNATURE_HEADER ":");
}

static void set_body(struct request *request, struct bytes body)
{
    json_t *object = json_loadb(body.data, body.len, JSON_ALLOW_NUL, NULL);
    json_t *time = json_object_get(object, "time");
    json_int_t time_s;

    if (json_is_integer(time) &&
        !__builtin_add_overflow(json_integer_value(time), clock_unix_ms() / 1000, &time_s)) {
        json_integer_set(time, time_s);
        jsonx_append(&request->body, object);
    } else {
        buf_append(&request->body, body.data, body.len);
    }
    json_decref(object);
}

/* In HTTP/1.0, whose replies have no chunks and end with the connection. */
static void write_request(const struct request *request, struct bytes line, struct buf *out)
{
    buf_printf(out, "%.*s%s HTTP/1.0\r\nContent-Length: %zu\r\n%s", (int)line.len, line.data,
               buf_text(&request->target), request->body.len, buf_text(&request->headers));
    if (!request->is_keyless)
        buf_append_text(out, "Authorization: Bearer " ADMIN_KEY "\r\n");
    if (!request->is_unsigned)
        buf_printf(out, PEER_SIGNATURE_HEADER ": %s\r\n",
                   signature_make(CLUSTER_SECRET, NULL, &request->body).text);

    buf_append_text(out, "\r\n");
    buf_append(out, buf_text(&request->body), request->body.len);
}

static bool has_header(const struct reply *reply, const char *start)
{
    const char *found = strstr(buf_text(&reply->bytes), start);

    return found && found < strstr(buf_text(&reply->bytes), "\r\n\r\n");
}

static bool is_stream(const struct reply *reply)
{
    return has_header(reply, "\r\nContent-Type: text/event-stream");
}

/* A stream of events has no end, so it is left at the first pause after a whole event. */
static void on_readable(evutil_socket_t fd, short what, void *context)
{
    struct reply *reply = context;
    char bytes[4096];
    ssize_t n;

    (void)what;
    while ((n = recv(fd, bytes, sizeof bytes, MSG_DONTWAIT)) > 0)
        buf_append(&reply->bytes, bytes, (size_t)n);

    reply->is_over =
        n == 0 || errno != EAGAIN ||
        (is_stream(reply) && memcmp(reply->bytes.data + reply->bytes.len - 2, "\n\n", 2) == 0);
}

static void exchange(struct event_base *base, const struct buf *request, struct reply *reply)
{
    struct sockaddr_un address = scratch_socket();
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct event *readable = event_new(base, fd, EV_READ | EV_PERSIST, on_readable, reply);

    ASSERT(connect(fd, (struct sockaddr *)&address, sizeof address) == 0);
    ASSERT(write(fd, request->data, request->len) == (ssize_t)request->len);
    ASSERT(readable && event_add(readable, NULL) == 0);

    while (!reply->is_over)
        event_base_loop(base, EVLOOP_ONCE);
    event_free(readable);
    close(fd);
}

static void check_events(const char *events)
{
    for (const char *data = events; (data = strstr(data, "\ndata: "));) {
        data += strlen("\ndata: ");
        ASSERT(target_is_json(data, strcspn(data, "\n")));
    }
}

/* Returns its status. */
static int check_reply(const struct reply *reply, bool has_body)
{
    const char *head = buf_text(&reply->bytes);
    const char *gap = strstr(head, "\r\n\r\n");

    ASSERT(gap && strncmp(head, "HTTP/1.", strlen("HTTP/1.")) == 0);

    int status = (int)strtol(head + strlen("HTTP/1.0 "), NULL, 10);
    const char *body = gap + strlen("\r\n\r\n");
    size_t len = reply->bytes.len - (size_t)(body - head);

    /* Nothing that a client sends is the server's fault. */
    if (status == 500)
        log_error("%s", body);
    ASSERT(status >= 100 && status < 600 && status != 500);

    if (is_stream(reply))
        check_events(body);
    if (has_body && has_header(reply, "\r\nContent-Type: application/json"))
        ASSERT(target_is_json(body, len));
    ASSERT(!has_body || status < 400 || strstr(body, "\"message\":\""));
    return status;
}

static bool send_request(struct event_base *base, const struct request *request, struct bytes line)
{
    struct reply reply = {0};
    struct buf bytes = {0};
    bool is_taken = false;

    write_request(request, line, &bytes);
    if (bytes.len <= MAX_REQUEST_BYTES) {
        exchange(base, &bytes, &reply);
        is_taken = check_reply(&reply, !starts_with(line, "HEAD ")) < 400;
    }

    if (is_taken && !starts_with(line, "OPTIONS ")) {
        ASSERT(strstr(bytes.data, ADMIN_KEY) || !memmem(line.data, line.len, " /admin/", 8));
        ASSERT(!request->is_unsigned || !memmem(line.data, line.len, " /peer/", 7));
    }

    buf_free(&reply.bytes);
    buf_free(&bytes);
    return is_taken;
}

static void request_clear(struct request *request)
{
    buf_free(&request->target);
    buf_free(&request->headers);
    buf_free(&request->body);
    *request = (struct request){0};
}

bool fuzz_admin(const struct input *input)
{
    struct event_base *base = admin_daemon_start();
    struct request request = {0};
    bool is_taken = true;

    for (const struct piece *part = input->pieces; part < input->pieces + input->n_pieces; part++) {
        if (input_is_named(part, "path") || input_is_named(part, "query")) {
            buf_append_text(&request.target, input_is_named(part, "query") ? "?" : "");
            append_to_target(&request.target, part->body);
        } else if (!memchr(part->name.data, ' ', part->name.len)) {
            add_header(&request, part);
        } else {
            set_body(&request, part->body);
            is_taken &= send_request(base, &request, part->name);
            request_clear(&request);
            admin_daemon_check();
        }
    }

    request_clear(&request);
    admin_daemon_stop();
    return is_taken;
}
