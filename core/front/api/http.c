/* The only file that sees evhttp. It makes up for these habits of libevent 2.1:
 *
 *  - It does not see a client leave until it writes. EV_READ would let a pipelined request reach a
 *    parser that aborts, and EV_CLOSED misses a reset, so we watch EPOLLRDHUP in our own epoll set.
 *  - Each write turns reading on with nobody to consume it, so we turn it off again.
 *  - Its timeout cuts a silent reply and lets a trickling sender stay, so we keep our own.
 *  - It answers malformed requests in HTML, and closes with input unread, which resets the reply
 *    away. We swap the page before it is written, and do the closing.
 *  - It sends a body in answer to HEAD, and takes a body that it did not expect for a request.
 *  - It retries a failed accept() without a pause.
 *  - It waits for ever on a socket that epoll would not take, so we ask again, and look.
 */
#include "front/api/http.h"

#include "base/array.h"
#include "base/clock.h"
#include "base/log.h"
#include "front/api/refusal.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <event2/http.h>
#include <event2/http_struct.h>
#include <event2/keyvalq_struct.h>
#include <event2/listener.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/queue.h>
#include <unistd.h>

enum {
    ACCEPT_PAUSE_MS = 100,
    ACCEPT_WARNING_S = 10,
    MAX_TURNED_AWAY = 32, /* connections past the limit that are being told so */
};

enum phase {
    PHASE_RECEIVING, /* evhttp is waiting for a request, or reading one */
    PHASE_HANDLING,  /* the handler has it */
    PHASE_SENDING,   /* the reply is whole, and on its way */
    PHASE_REFUSING,  /* the timer is about to send `refusal` */
    PHASE_CLOSING,   /* the timer will close it */
};

/* A connection has one request at a time. */
struct http_request {
    struct connection *connection;
    struct evhttp_request *raw; /* NULL unless the handler has it */
    char *path;
    struct http_watcher watcher;
};

struct connection {
    LIST_ENTRY(connection) link;
    struct http_server *server;
    struct bufferevent *socket;    /* we hold a reference */
    struct evhttp_connection *raw; /* NULL until it is adopted */
    struct event *timer;           /* what it does depends on the phase */

    enum phase phase;
    bool is_endless; /* and so not counted among those that are replying */
    bool is_excess;  /* it came past the limit on connections */
    enum refusal refusal;
    size_t received_bytes; /* since the last reply */
    size_t *account;       /* which has charged_bytes in it until the reply has gone, or NULL */
    size_t charged_bytes;
    uint64_t first_byte_ns;
    struct http_request request;
};

struct http_server {
    LIST_ENTRY(http_server) link;
    struct event_base *base;
    struct evhttp *raw;
    struct http_limits limits;
    struct http_handler handler;

    struct evhttp_bound_socket **sockets;
    size_t n_sockets;
    size_t sockets_capacity;
    struct event *accept_timer;
    uint64_t next_warning_ns;

    LIST_HEAD(, connection) connections;
    size_t n_connections;
    size_t n_excess;                   /* those past the limit, which that leaves out */
    struct connection **by_descriptor; /* the adopted ones, and NULL in between */
    size_t n_descriptors;
    size_t descriptors_capacity;
    size_t n_replying;
    size_t received_bytes;
    int hangup_fd;
    struct event *hangup_event;

    bool stopping;
    struct event *stop_timer;
    void (*on_stopped)(void *context);
    void *stopped_context;
};

/* evhttp gives a listener's error callback no pointer of ours, so the server is looked up here. */
static LIST_HEAD(, http_server) servers = LIST_HEAD_INITIALIZER(servers);

static const struct {
    enum evhttp_cmd_type type;
    const char *name;
} methods[] = {
    {EVHTTP_REQ_GET, "GET"},       {EVHTTP_REQ_POST, "POST"},   {EVHTTP_REQ_HEAD, "HEAD"},
    {EVHTTP_REQ_PUT, "PUT"},       {EVHTTP_REQ_PATCH, "PATCH"}, {EVHTTP_REQ_OPTIONS, "OPTIONS"},
    {EVHTTP_REQ_DELETE, "DELETE"},
};

static void timer_set(struct event *timer, uint64_t ms)
{
    struct timeval delay = clock_timeval(ms);

    evtimer_add(timer, &delay);
}

/* It runs before the loop polls again, and so before any more is read or written. */
static void timer_fire(struct event *timer)
{
    event_del(timer);
    event_active(timer, EV_TIMEOUT, 1);
}

/* Connections. */

static bool is_replying(enum phase phase)
{
    return phase == PHASE_HANDLING || phase == PHASE_SENDING;
}

static void set_phase(struct connection *connection, enum phase phase)
{
    struct http_server *server = connection->server;

    if (!connection->is_endless) {
        server->n_replying -= is_replying(connection->phase);
        server->n_replying += is_replying(phase);
    }
    connection->phase = phase;

    if (connection->account && !is_replying(phase)) {
        *connection->account -= connection->charged_bytes;
        connection->account = NULL;
    }
    if (server->on_stopped && server->n_replying == 0)
        timer_fire(server->stop_timer);
}

static void count_received(struct connection *connection, size_t n_bytes)
{
    connection->server->received_bytes -= connection->received_bytes;
    connection->server->received_bytes += n_bytes;
    connection->received_bytes = n_bytes;
}

static void refuse_soon(struct connection *connection, enum refusal refusal)
{
    connection->refusal = refusal;
    set_phase(connection, PHASE_REFUSING);
    timer_fire(connection->timer);
}

/* Not at once, so that the handler is never called back from within its own call. */
static void drop_soon(struct connection *connection)
{
    set_phase(connection, PHASE_CLOSING);
    timer_fire(connection->timer);
}

static void on_input(struct evbuffer *input, const struct evbuffer_cb_info *change, void *context)
{
    struct connection *connection = context;
    const struct http_limits *limits = &connection->server->limits;
    uint64_t now_ns = clock_now_ns();

    (void)input;
    if (change->n_added == 0 || connection->phase != PHASE_RECEIVING)
        return;

    if (connection->received_bytes == 0)
        connection->first_byte_ns = now_ns;
    count_received(connection, connection->received_bytes + change->n_added);

    uint64_t spent_ms = (now_ns - connection->first_byte_ns) / NS_PER_MS;
    uint64_t allowed_ms = limits->receive_ms +
                          (uint64_t)connection->received_bytes * 1000 / limits->receive_bytes_per_s;
    uint64_t left_ms = allowed_ms > spent_ms ? allowed_ms - spent_ms : 0;

    /* evhttp counts a body's content, but not the framing of its chunks. */
    if (connection->received_bytes > limits->header_bytes + limits->body_bytes / 4 * 5)
        refuse_soon(connection, REFUSAL_BODY);
    else if (connection->server->received_bytes > limits->received_bytes)
        refuse_soon(connection, REFUSAL_RECEIVED);
    else
        timer_set(connection->timer, left_ms < limits->idle_ms ? left_ms : limits->idle_ms);
}

/* While it is receiving, evhttp writes only "100 Continue", or the status line of an error page. */
static void on_output(struct evbuffer *output, const struct evbuffer_cb_info *change, void *context)
{
    struct connection *connection = context;
    struct evbuffer_ptr start;
    struct evbuffer_iovec added;

    if (change->n_added == 0 || connection->phase != PHASE_RECEIVING ||
        evbuffer_ptr_set(output, &start, change->orig_size, EVBUFFER_PTR_SET) != 0 ||
        evbuffer_peek(output, 1, &start, &added, 1) < 1)
        return;

    const char *space = memchr(added.iov_base, ' ', added.iov_len);
    long status = space ? strtol(space, NULL, 10) : 400;
    if (status != 100)
        refuse_soon(connection, refusal_of_status(status));
}

static void discard_input(struct bufferevent *socket, void *unused)
{
    struct evbuffer *input = bufferevent_get_input(socket);

    (void)unused;
    evbuffer_drain(input, evbuffer_get_length(input));
}

static void on_refusal_sent(struct bufferevent *socket, void *unused)
{
    (void)unused;
    shutdown(bufferevent_getfd(socket), SHUT_WR);
}

static void on_refused_client_gone(struct bufferevent *socket, short what, void *context)
{
    struct connection *connection = context;

    /* A client that has only finished sending can still read. */
    if (!(what & BEV_EVENT_EOF) || evbuffer_get_length(bufferevent_get_output(socket)) == 0)
        evhttp_connection_free(connection->raw);
}

/* Takes the socket from evhttp, and reads on for a while: most clients look for a reply only once
 * they have sent everything. */
static void refuse(struct connection *connection, enum refusal refusal)
{
    struct http_server *server = connection->server;
    struct evbuffer *output = bufferevent_get_output(connection->socket);
    struct buf reply = {0};

    set_phase(connection, PHASE_CLOSING);
    count_received(connection, 0);
    timer_set(connection->timer, server->limits.closing_ms);

    evbuffer_unfreeze(output, 1);
    evbuffer_drain(output, evbuffer_get_length(output));
    evbuffer_freeze(output, 1);

    refusal_write(&reply, refusal, &server->limits, &server->handler);
    evbuffer_add(output, buf_text(&reply), reply.len);
    buf_free(&reply);

    discard_input(connection->socket, NULL);
    bufferevent_setcb(connection->socket, discard_input, on_refusal_sent, on_refused_client_gone,
                      connection);
    bufferevent_enable(connection->socket, EV_READ | EV_WRITE);
}

static void connection_free(struct connection *connection)
{
    struct http_server *server = connection->server;
    size_t fd = (size_t)bufferevent_getfd(connection->socket);

    set_phase(connection, PHASE_CLOSING);
    count_received(connection, 0);
    LIST_REMOVE(connection, link);
    server->n_connections -= !connection->is_excess;
    server->n_excess -= connection->is_excess;
    if (fd < server->n_descriptors)
        server->by_descriptor[fd] = NULL;

    evbuffer_remove_cb(bufferevent_get_input(connection->socket), on_input, connection);
    evbuffer_remove_cb(bufferevent_get_output(connection->socket), on_output, connection);
    bufferevent_decref(connection->socket);
    event_free(connection->timer);
    free(connection);
}

/* Ends the handler's hold on a request. */
static struct evhttp_request *request_release(struct http_request *request)
{
    struct connection *connection = request->connection;
    struct evhttp_request *raw = request->raw;

    epoll_ctl(connection->server->hangup_fd, EPOLL_CTL_DEL, bufferevent_getfd(connection->socket),
              NULL);
    free(request->path);
    *request = (struct http_request){.connection = connection};

    if (connection->phase == PHASE_HANDLING) {
        event_del(connection->timer);
        set_phase(connection, PHASE_SENDING);
    }
    return raw;
}

static void on_close(struct evhttp_connection *raw, void *context)
{
    struct connection *connection = context;
    struct http_watcher watcher = connection->request.watcher;

    (void)raw;
    if (connection->request.raw) {
        struct evhttp_request *request = request_release(&connection->request);

        /* After a failed write, evhttp cuts the request loose instead of freeing it. */
        if (!evhttp_request_get_connection(request))
            evhttp_request_free(request);
    }
    connection_free(connection);

    if (watcher.on_close)
        watcher.on_close(watcher.context);
}

static bool index_connection(struct connection *connection, size_t fd)
{
    struct http_server *server = connection->server;

    if (!array_reserve(server->by_descriptor, server->descriptors_capacity, fd + 1))
        return false;
    while (server->n_descriptors <= fd)
        server->by_descriptor[server->n_descriptors++] = NULL;

    server->by_descriptor[fd] = connection;
    return true;
}

/* evhttp has no callback for a new connection, but makes it the argument of the socket's. */
static void adopt(struct connection *connection)
{
    const struct http_limits *limits = &connection->server->limits;
    struct timeval write_timeout = clock_timeval(limits->stall_ms);
    int fd = bufferevent_getfd(connection->socket);
    const int on = 1;
    const int unsent_bytes = (int)limits->lagging_bytes;
    void *raw = NULL;

    bufferevent_getcb(connection->socket, NULL, NULL, NULL, &raw);
    if (!raw) {
        connection_free(connection);
        return;
    }
    connection->raw = raw;
    evhttp_connection_set_closecb(raw, on_close, connection);

    /* These fail on a Unix socket, which needs none of them. Without the first, the kernel would
     * take megabytes for a client that reads nothing. */
    setsockopt(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &unsent_bytes, sizeof unsent_bytes);
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);

    bufferevent_set_timeouts(connection->socket, NULL, &write_timeout);
    timer_set(connection->timer, limits->idle_ms);

    if (!index_connection(connection, (size_t)fd) ||
        bufferevent_enable(connection->socket, EV_READ) != 0 ||
        !evbuffer_add_cb(bufferevent_get_input(connection->socket), on_input, connection) ||
        !evbuffer_add_cb(bufferevent_get_output(connection->socket), on_output, connection))
        evhttp_connection_free(raw);
    else if (connection->is_excess)
        refuse(connection, REFUSAL_CONNECTIONS);
}

static void break_silence(struct connection *connection)
{
    const struct http_watcher *watcher = &connection->request.watcher;

    timer_set(connection->timer, connection->server->limits.silence_ms);

    /* A write would restart the timeout of a client that has stopped reading. */
    if (watcher->on_silence && evbuffer_get_length(bufferevent_get_output(connection->socket)) == 0)
        watcher->on_silence(watcher->context);
}

static void on_timer(evutil_socket_t fd, short what, void *context)
{
    struct connection *connection = context;

    (void)fd;
    (void)what;
    if (!connection->raw)
        adopt(connection);
    else if (connection->phase == PHASE_HANDLING)
        break_silence(connection);
    else if (connection->phase == PHASE_REFUSING)
        refuse(connection, connection->refusal);
    else if (connection->phase == PHASE_RECEIVING && connection->received_bytes > 0)
        refuse(connection, REFUSAL_SLOW);
    else
        evhttp_connection_free(connection->raw);
}

static void pause_accepting(struct http_server *server, const char *reason)
{
    for (size_t i = 0; i < server->n_sockets; i++)
        evconnlistener_disable(evhttp_bound_socket_get_listener(server->sockets[i]));
    timer_set(server->accept_timer, ACCEPT_PAUSE_MS);

    if (clock_now_ns() >= server->next_warning_ns) {
        server->next_warning_ns = clock_now_ns() + ACCEPT_WARNING_S * NS_PER_S;
        log_warning("new connections have to wait: %s", reason);
    }
}

/* After a NULL, evhttp makes a socket of its own, which on_request() turns away. */
static struct bufferevent *on_accept(struct event_base *base, void *context)
{
    struct http_server *server = context;
    struct connection *connection = calloc(1, sizeof *connection);

    if (!connection)
        return NULL;
    connection->server = server;
    connection->request.connection = connection;

    connection->timer = evtimer_new(base, on_timer, connection);
    if (connection->timer)
        connection->socket = bufferevent_socket_new(base, -1, BEV_OPT_CLOSE_ON_FREE);
    if (!connection->socket) {
        if (connection->timer)
            event_free(connection->timer);
        free(connection);
        return NULL;
    }

    bufferevent_incref(connection->socket);
    LIST_INSERT_HEAD(&server->connections, connection, link);
    connection->is_excess = server->n_connections >= server->limits.connections;
    server->n_connections += !connection->is_excess;
    server->n_excess += connection->is_excess;
    if (server->n_excess >= MAX_TURNED_AWAY)
        pause_accepting(server, "too many are open");

    timer_fire(connection->timer);
    return connection->socket;
}

static void on_hangup(evutil_socket_t fd, short what, void *unused)
{
    struct epoll_event event;

    (void)what;
    (void)unused;

    /* One at a time, since closing one may end the request of another. */
    while (epoll_wait(fd, &event, 1, 0) == 1)
        evhttp_connection_free(((struct connection *)event.data.ptr)->raw);
}

/* Requests. */

static void on_reply_sent(struct evhttp_request *raw, void *context)
{
    struct connection *connection = context;

    (void)raw;
    count_received(connection, 0);
    if (connection->phase == PHASE_SENDING) {
        set_phase(connection, PHASE_RECEIVING);
        timer_set(connection->timer, connection->server->limits.idle_ms);
        if (bufferevent_enable(connection->socket, EV_READ) != 0)
            drop_soon(connection);
    }
}

/* Whether evhttp and a proxy in front of us must agree on where the request ends. */
static bool is_framed_plainly(struct evhttp_request *raw)
{
    const struct evkeyval *header;
    unsigned n_framings = 0;
    bool has_body = false;

    TAILQ_FOREACH (header, evhttp_request_get_input_headers(raw), next) {
        bool is_length = strcasecmp(header->key, "Content-Length") == 0;
        bool is_coding = strcasecmp(header->key, "Transfer-Encoding") == 0;

        if (strpbrk(header->key, " \t") || (is_coding && strcasecmp(header->value, "chunked") != 0))
            return false;
        n_framings += is_length || is_coding;
        has_body |= is_coding || (is_length && strcmp(header->value, "0") != 0);
    }
    return n_framings <= 1 && !(has_body && evhttp_request_get_command(raw) == EVHTTP_REQ_HEAD);
}

static char *decode_path(struct evhttp_request *raw)
{
    const char *path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(raw));

    if (!path)
        path = "";

    /* A NUL would cut it short, into the path of something else. */
    return strstr(path, "%00") ? strdup(path) : evhttp_uridecode(path, 0, NULL);
}

static struct connection *find_connection(struct http_server *server, struct evhttp_request *raw)
{
    struct evhttp_connection *wanted = evhttp_request_get_connection(raw);
    size_t fd = (size_t)bufferevent_getfd(evhttp_connection_get_bufferevent(wanted));

    return fd < server->n_descriptors ? server->by_descriptor[fd] : NULL;
}

/* For a connection that there was no memory to keep track of. */
static void turn_away(const struct http_server *server, struct evhttp_request *raw)
{
    struct evkeyvalq *headers = evhttp_request_get_output_headers(raw);
    struct buf body = {0};

    server->handler.write_error(&body, HTTP_SERVUNAVAIL, "the server is out of memory");
    evhttp_add_header(headers, "Content-Type", "application/json");
    evhttp_add_header(headers, "Connection", "close");
    evbuffer_add(evhttp_request_get_output_buffer(raw), buf_text(&body), body.len);
    evhttp_send_reply(raw, HTTP_SERVUNAVAIL, NULL, NULL);
    buf_free(&body);
}

static void on_request(struct evhttp_request *raw, void *context)
{
    struct http_server *server = context;
    struct connection *connection = find_connection(server, raw);
    struct epoll_event hangup = {.events = EPOLLRDHUP, .data.ptr = connection};

    if (!connection) {
        turn_away(server, raw);
        return;
    }
    connection->request.raw = raw;

    if (connection->phase != PHASE_RECEIVING)
        return;
    if (!is_framed_plainly(raw)) {
        refuse_soon(connection, REFUSAL_SYNTAX);
        return;
    }

    connection->request.path = decode_path(raw);
    if (!connection->request.path || epoll_ctl(server->hangup_fd, EPOLL_CTL_ADD,
                                               bufferevent_getfd(connection->socket), &hangup)) {
        refuse_soon(connection, REFUSAL_MEMORY);
        return;
    }

    event_del(connection->timer);
    set_phase(connection, PHASE_HANDLING);
    evhttp_request_set_on_complete_cb(raw, on_reply_sent, connection);
    server->handler.on_request(server->handler.context, &connection->request);
}

const char *http_method(const struct http_request *request)
{
    size_t i = 0;

    while (methods[i].type != evhttp_request_get_command(request->raw))
        i++;
    return methods[i].name;
}

const char *http_path(const struct http_request *request)
{
    return request->path;
}

const char *http_header(const struct http_request *request, const char *name)
{
    return evhttp_find_header(evhttp_request_get_input_headers(request->raw), name);
}

bool http_query(const struct http_request *request, const char *name, struct buf *value)
{
    const char *query = evhttp_uri_get_query(evhttp_request_get_evhttp_uri(request->raw));
    struct evkeyvalq parameters;

    if (!query || evhttp_parse_query_str(query, &parameters) != 0)
        return false;

    const char *found = evhttp_find_header(&parameters, name);
    bool is_there = found != NULL;

    if (is_there)
        buf_append_text(value, found);
    evhttp_clear_headers(&parameters);
    return is_there;
}

int http_socket(const struct http_request *request)
{
    return bufferevent_getfd(request->connection->socket);
}

void http_take_body(struct http_request *request, struct buf *out)
{
    struct evbuffer *body = evhttp_request_get_input_buffer(request->raw);
    size_t len = evbuffer_get_length(body);
    char *space = buf_extend(out, len);

    if (space)
        evbuffer_remove(body, space, len);
}

void http_watch(struct http_request *request, const struct http_watcher *watcher)
{
    request->watcher = *watcher;
}

void http_set_header(struct http_request *request, const char *name, const char *value)
{
    evhttp_add_header(evhttp_request_get_output_headers(request->raw), name, value);
}

/* After each of evhttp's writes. */
static void only_write(struct connection *connection)
{
    if (bufferevent_enable(connection->socket, EV_WRITE) != 0)
        drop_soon(connection);
    bufferevent_disable(connection->socket, EV_READ);
}

void http_charge(struct http_request *request, size_t *account, size_t n_bytes)
{
    if (!is_replying(request->connection->phase))
        return;

    request->connection->account = account;
    request->connection->charged_bytes = n_bytes;
    *account += n_bytes;
}

void http_reply(struct http_request *request, int status, const struct buf *body)
{
    struct connection *connection = request->connection;
    struct evbuffer *output = evhttp_request_get_output_buffer(request->raw);
    bool is_head = evhttp_request_get_command(request->raw) == EVHTTP_REQ_HEAD;

    if (connection->server->stopping)
        http_set_header(request, "Connection", "close");

    if (body) {
        char length[sizeof "18446744073709551615"];

        snprintf(length, sizeof length, "%zu", body->len);
        if (!evhttp_find_header(evhttp_request_get_output_headers(request->raw), "Content-Type"))
            http_set_header(request, "Content-Type", "application/json");
        http_set_header(request, "Content-Length", length);
        if (body->failed || (!is_head && evbuffer_add(output, buf_text(body), body->len) != 0))
            drop_soon(connection);
    }

    /* It has no phrase for 429. */
    evhttp_send_reply(request_release(request), status, status == 429 ? "Too Many Requests" : NULL,
                      NULL);
    only_write(connection);
}

void http_stream_start(struct http_request *request)
{
    struct connection *connection = request->connection;

    http_set_header(request, "Content-Type", "text/event-stream");
    http_set_header(request, "Cache-Control", "no-cache");
    http_set_header(request, "X-Accel-Buffering", "no");

    /* HTTP/1.0 has no chunks, and evhttp would keep it alive with a Content-Length of 0. */
    if (request->raw->minor == 0)
        evhttp_remove_header(evhttp_request_get_input_headers(request->raw), "Connection");

    evhttp_send_reply_start(request->raw, HTTP_OK, NULL);
    timer_set(connection->timer, connection->server->limits.silence_ms);
    only_write(connection);
}

static void on_stream_flushed(struct evhttp_connection *raw, void *context)
{
    const struct connection *connection = context;
    const struct http_watcher *watcher = &connection->request.watcher;

    (void)raw;
    if (watcher->on_caught_up)
        watcher->on_caught_up(watcher->context);
}

bool http_stream_is_lagging(const struct http_request *request)
{
    const struct connection *connection = request->connection;

    return evbuffer_get_length(bufferevent_get_output(connection->socket)) >
           connection->server->limits.lagging_bytes;
}

void http_stream_send(struct http_request *request, const struct buf *events)
{
    struct connection *connection = request->connection;
    const struct http_limits *limits = &connection->server->limits;
    struct evbuffer *chunk = evhttp_request_get_output_buffer(request->raw);

    if (connection->phase != PHASE_HANDLING || (events->len == 0 && !events->failed))
        return;

    if (events->failed ||
        evbuffer_get_length(bufferevent_get_output(connection->socket)) > limits->unsent_bytes ||
        evbuffer_add(chunk, events->data, events->len) != 0) {
        drop_soon(connection);
        return;
    }

    evhttp_send_reply_chunk_with_cb(request->raw, chunk, on_stream_flushed, connection);
    timer_set(connection->timer, limits->silence_ms);
    only_write(connection);
}

void http_stream_end(struct http_request *request)
{
    struct connection *connection = request->connection;
    struct evhttp_request *raw = request_release(request);
    bool is_chunked = raw->chunked;

    /* Without chunks, this may free the connection. */
    evhttp_send_reply_end(raw);
    if (is_chunked)
        only_write(connection);
}

void http_stream_set_endless(struct http_request *request)
{
    struct connection *connection = request->connection;

    http_set_header(request, "Connection", "close");
    connection->server->n_replying -= is_replying(connection->phase);
    connection->is_endless = true;
}

void http_drop(struct http_request *request)
{
    drop_soon(request->connection);
}

/* evhttp shuts down a socket that it closes, which would end every copy. So its number is first
 * given to something that is no socket, once no epoll set watches it. */
void http_let_go(struct http_request *request)
{
    struct connection *connection = request->connection;
    int hangup_fd = connection->server->hangup_fd;
    int fd = bufferevent_getfd(connection->socket);

    bufferevent_disable(connection->socket, EV_READ | EV_WRITE);
    epoll_ctl(hangup_fd, EPOLL_CTL_DEL, fd, NULL);
    dup3(hangup_fd, fd, O_CLOEXEC);
    drop_soon(connection);
}

/* The server. */

/* Nothing waited for the endless streams, so their last words leave now if they can. */
static void flush_endless(struct http_server *server)
{
    struct connection *connection;

    LIST_FOREACH (connection, &server->connections, link) {
        struct evbuffer *output = bufferevent_get_output(connection->socket);

        if (connection->is_endless && evbuffer_unfreeze(output, 1) == 0)
            evbuffer_write(output, bufferevent_getfd(connection->socket));
    }
}

static void on_accept_error(struct evconnlistener *listener, void *raw)
{
    struct http_server *server;
    int code = errno;

    (void)listener;
    LIST_FOREACH (server, &servers, link) {
        if (server->raw == raw)
            pause_accepting(server, strerror(code));
    }
}

static void resume_accepting(evutil_socket_t fd, short what, void *context)
{
    struct http_server *server = context;

    (void)fd;
    (void)what;
    if (server->n_excess >= MAX_TURNED_AWAY) {
        timer_set(server->accept_timer, ACCEPT_PAUSE_MS);
        return;
    }

    for (size_t i = 0; i < server->n_sockets; i++) {
        if (evconnlistener_enable(evhttp_bound_socket_get_listener(server->sockets[i])) != 0)
            timer_set(server->accept_timer, ACCEPT_PAUSE_MS);
    }
}

static void report_stopped(evutil_socket_t fd, short what, void *context)
{
    struct http_server *server = context;
    void (*on_stopped)(void *context) = server->on_stopped;

    (void)fd;
    (void)what;
    server->on_stopped = NULL;
    on_stopped(server->stopped_context);
}

int http_server_new(struct event_base *base, const struct http_limits *limits,
                    const struct http_handler *handler, struct http_server **out,
                    struct tenon_error *err)
{
    struct http_server *server = malloc(sizeof *server);
    uint16_t allowed = 0;

    if (!server)
        return fail_memory(err);
    *server = (struct http_server){.base = base, .limits = *limits, .handler = *handler};
    LIST_INSERT_HEAD(&servers, server, link);

    server->raw = evhttp_new(base);
    server->accept_timer = evtimer_new(base, resume_accepting, server);
    server->stop_timer = evtimer_new(base, report_stopped, server);
    server->hangup_fd = epoll_create1(EPOLL_CLOEXEC);
    server->hangup_event =
        event_new(base, server->hangup_fd, EV_READ | EV_PERSIST, on_hangup, NULL);

    if (!server->raw || !server->accept_timer || !server->stop_timer || server->hangup_fd < 0 ||
        !server->hangup_event || event_add(server->hangup_event, NULL) != 0) {
        http_server_free(server);
        return fail(err, TENON_ENOMEM, "cannot start the server: out of memory or descriptors");
    }

    for (size_t i = 0; i < COUNT(methods); i++)
        allowed |= methods[i].type;
    evhttp_set_allowed_methods(server->raw, allowed);
    evhttp_set_max_headers_size(server->raw, (ev_ssize_t)limits->header_bytes);
    evhttp_set_max_body_size(server->raw, (ev_ssize_t)limits->body_bytes);
    evhttp_set_bevcb(server->raw, on_accept, server);
    evhttp_set_gencb(server->raw, on_request, server);

    /* It writes with writev(), which cannot be told not to raise this. */
    signal(SIGPIPE, SIG_IGN);

    *out = server;
    return TENON_OK;
}

void http_server_free(struct http_server *server)
{
    if (!server)
        return;

    server->on_stopped = NULL;
    flush_endless(server);
    if (server->raw)
        evhttp_free(server->raw);

    /* What is left was never adopted. */
    for (struct connection *next, *left = LIST_FIRST(&server->connections); left; left = next) {
        next = LIST_NEXT(left, link);
        connection_free(left);
    }

    struct event *events[] = {server->accept_timer, server->stop_timer, server->hangup_event};
    for (size_t i = 0; i < COUNT(events); i++) {
        if (events[i])
            event_free(events[i]);
    }

    if (server->hangup_fd >= 0)
        close(server->hangup_fd);
    LIST_REMOVE(server, link);
    free(server->by_descriptor);
    free(server->sockets);
    free(server);
}

void http_server_set_stall(struct http_server *server, uint32_t stall_ms)
{
    server->limits.stall_ms = stall_ms;
}

int http_server_accept(struct http_server *server, int fd, struct tenon_error *err)
{
    if (!array_reserve(server->sockets, server->sockets_capacity, server->n_sockets + 1))
        return fail_memory(err);

    struct evconnlistener *listener =
        evconnlistener_new(server->base, NULL, NULL, LEV_OPT_CLOSE_ON_EXEC, 0, fd);
    if (!listener)
        return fail_memory(err);
    evconnlistener_set_error_cb(listener, on_accept_error);

    struct evhttp_bound_socket *socket = evhttp_bind_listener(server->raw, listener);
    if (!socket) {
        evconnlistener_free(listener);
        return fail_memory(err);
    }

    server->sockets[server->n_sockets++] = socket;
    return evconnlistener_enable(listener) == 0 ? TENON_OK
                                                : fail_errno(err, "cannot watch for connections");
}

void http_server_drain(struct http_server *server, void (*on_done)(void *context), void *context)
{
    while (server->n_sockets > 0)
        evhttp_del_accept_socket(server->raw, server->sockets[--server->n_sockets]);

    server->stopping = true;
    server->on_stopped = on_done;
    server->stopped_context = context;
    if (server->n_replying == 0)
        timer_set(server->stop_timer, 0);
}

void http_server_stop(struct http_server *server, void (*on_done)(void *context), void *context)
{
    http_server_drain(server, on_done, context);
    if (server->n_replying > 0)
        timer_set(server->stop_timer, server->limits.closing_ms);
}
