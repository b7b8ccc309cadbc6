/* http.h: an HTTP/1.1 server that knows nothing of routes. Loop thread only. */
#ifndef FRONT_API_HTTP_H
#define FRONT_API_HTTP_H

#include "base/buf.h"

#include <stdint.h>

struct event_base;
struct http_server;

/* It lives until http_reply() or http_stream_end(), or until the client leaves. */
struct http_request;

struct http_limits {
    size_t connections; /* past which a new one is refused */
    size_t header_bytes;
    size_t body_bytes;
    size_t received_bytes; /* of all open requests together */
    size_t lagging_bytes;  /* unsent in one stream, past which its client is said to lag... */
    size_t unsent_bytes;   /* ...and past which it is dropped */

    uint32_t idle_ms;             /* between requests */
    uint32_t stall_ms;            /* for a client that reads nothing of its reply */
    uint32_t receive_ms;          /* from a request's first byte to its last... */
    uint32_t receive_bytes_per_s; /* ...and a second more for each this many bytes */
    uint32_t silence_ms;          /* in a stream, before on_silence */
    uint32_t closing_ms;          /* for last replies to leave, before a close */
};

struct http_handler {
    void (*on_request)(void *context, struct http_request *request);

    /* Writes the JSON body for a request that is refused before it reaches on_request. */
    void (*write_error)(struct buf *out, int status, const char *message);
    void *context;
};

/* None is called from within a function of this header, except on_close by http_server_free. */
struct http_watcher {
    void (*on_close)(void *context);   /* the client left, and the request is gone */
    void (*on_silence)(void *context); /* time to keep a stream alive */
    void *context;
    void (*on_caught_up)(void *context); /* optional: all of a stream so far has been sent */
};

int http_server_new(struct event_base *base, const struct http_limits *limits,
                    const struct http_handler *handler, struct http_server **out,
                    struct tenon_error *err);
void http_server_free(struct http_server *server);

/* For connections that are accepted from now on. */
void http_server_set_stall(struct http_server *server, uint32_t stall_ms);

/* Borrows a listening socket, until the server is stopped or freed. */
int http_server_accept(struct http_server *server, int fd, struct tenon_error *err);

/* Each accepts no more, and calls on_done from the loop, once, when every reply is sent. Stopping,
 * which may follow draining, waits no longer than closing_ms. */
void http_server_drain(struct http_server *server, void (*on_done)(void *context), void *context);
void http_server_stop(struct http_server *server, void (*on_done)(void *context), void *context);

const char *http_method(const struct http_request *request);

/* Without the query, and with its escapes decoded, so it need not be UTF-8. */
const char *http_path(const struct http_request *request);

/* The value, or NULL. */
const char *http_header(const struct http_request *request, const char *name);

/* Appends the decoded value of a parameter of the query, and tells whether it is there. */
bool http_query(const struct http_request *request, const char *name, struct buf *value);

/* The client's socket, for asking about its addresses. */
int http_socket(const struct http_request *request);

/* Moves the body to the end of out. */
void http_take_body(struct http_request *request, struct buf *out);

/* A handler that returns before its reply has ended must watch the request. */
void http_watch(struct http_request *request, const struct http_watcher *watcher);

void http_set_header(struct http_request *request, const char *name, const char *value);

/* Adds n_bytes to *account until the reply has been sent, or its client has gone. Once at most. */
void http_charge(struct http_request *request, size_t *account, size_t n_bytes);

/* The body is JSON unless Content-Type is set, or NULL for none. Here and below, a buf that has
 * failed drops the client. */
void http_reply(struct http_request *request, int status, const struct buf *body);

/* A reply of server-sent events. */
void http_stream_start(struct http_request *request);
void http_stream_send(struct http_request *request, const struct buf *events);
bool http_stream_is_lagging(const struct http_request *request);
void http_stream_end(struct http_request *request);

/* For a stream that has no end of its own, before it starts: draining does not wait for it. */
void http_stream_set_endless(struct http_request *request);

/* Closes the connection, with whatever is unsent. on_close follows from the loop. */
void http_drop(struct http_request *request);

/* The same, but the connection stays open for whoever has been given a copy of its socket. */
void http_let_go(struct http_request *request);

#endif
