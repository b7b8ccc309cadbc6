#include "front/api/refusal.h"

#include "base/array.h"

static const struct {
    int status;
    const char *phrase;
    const char *message;
} refusals[] = {
    [REFUSAL_SYNTAX] = {400, "Bad Request",
                        "the request is not valid HTTP/1.1, or its headers are too large"},
    [REFUSAL_SLOW] = {408, "Request Timeout", "the request took too long to arrive"},
    [REFUSAL_BODY] = {413, "Content Too Large",
                      "the request's chunks are malformed, or its body is too large"},
    [REFUSAL_EXPECTATION] = {417, "Expectation Failed",
                             "the Expect header can only be 100-continue"},
    [REFUSAL_METHOD] = {501, "Not Implemented", "the request's method is not supported"},
    [REFUSAL_MEMORY] = {503, "Service Unavailable",
                        "the server has no memory to spare for this request"},
    [REFUSAL_RECEIVED] = {503, "Service Unavailable", "the open requests are too large together"},
    [REFUSAL_CONNECTIONS] = {503, "Service Unavailable", "the server has too many connections"},
};

enum refusal refusal_of_status(long status)
{
    for (size_t i = 0; i < COUNT(refusals); i++) {
        if (refusals[i].status == status)
            return (enum refusal)i;
    }
    return REFUSAL_SYNTAX;
}

static void describe(struct buf *out, enum refusal refusal, const struct http_limits *limits)
{
    const size_t most_bytes[COUNT(refusals)] = {
        [REFUSAL_SYNTAX] = limits->header_bytes,
        [REFUSAL_BODY] = limits->body_bytes,
        [REFUSAL_RECEIVED] = limits->received_bytes,
    };

    buf_append_text(out, refusals[refusal].message);
    if (most_bytes[refusal] > 0)
        buf_printf(out, ": the limit is %zu bytes", most_bytes[refusal]);
    if (refusal == REFUSAL_CONNECTIONS)
        buf_printf(out, ": the limit is %zu", limits->connections);
}

void refusal_write(struct buf *out, enum refusal refusal, const struct http_limits *limits,
                   const struct http_handler *handler)
{
    int status = refusals[refusal].status;
    struct buf message = {0};
    struct buf body = {0};

    describe(&message, refusal, limits);
    handler->write_error(&body, status, buf_text(&message));
    buf_printf(out,
               "HTTP/1.1 %d %s\r\nContent-Type: application/json\r\n"
               "Content-Length: %zu\r\nConnection: close\r\n\r\n%s",
               status, refusals[refusal].phrase, body.len, buf_text(&body));
    buf_free(&message);
    buf_free(&body);
}
