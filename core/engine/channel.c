/* A frame is a 32-bit length and then a message. */
#include "engine/channel.h"

#include <errno.h>
#include <event2/event.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

enum {
    READ_BYTES = 65536,
    MAX_READS_PER_TURN = 256, /* so that a busy peer cannot hold the loop */
    MAX_MESSAGE_BYTES = 1 << 30,
};

struct channel {
    int fd;
    struct channel_handler handler;
    struct event *readable;
    struct event *writable;
    struct buf in;
    struct buf out;
    size_t n_written; /* of out */
    int fault;        /* an errno value: a message is lost, so no later one may follow */
};

static bool means_gone(int code)
{
    return code == EPIPE || code == ECONNRESET;
}

static void break_off(struct channel *channel, int code)
{
    channel->fault = code;
    event_active(channel->readable, EV_READ, 0);
}

static void write_some(struct channel *channel)
{
    while (!channel->fault && channel->n_written < channel->out.len) {
        ssize_t n = send(channel->fd, channel->out.data + channel->n_written,
                         channel->out.len - channel->n_written, MSG_NOSIGNAL);

        if (n >= 0)
            channel->n_written += (size_t)n;
        else if (errno == EAGAIN && event_add(channel->writable, NULL) == 0)
            return;
        else if (means_gone(errno))
            break; /* reading will show it */
        else if (errno != EINTR)
            break_off(channel, errno);
    }

    buf_truncate(&channel->out, 0);
    channel->n_written = 0;
}

static void on_writable(evutil_socket_t fd, short what, void *context)
{
    (void)fd;
    (void)what;
    write_some(context);
}

static int deliver_frames(struct channel *channel, struct tenon_error *err)
{
    struct buf *in = &channel->in;
    int status = TENON_OK;
    size_t at = 0;
    uint32_t len;

    while (status == TENON_OK && in->len - at >= sizeof len) {
        struct message message;

        memcpy(&len, in->data + at, sizeof len);
        if (len > MAX_MESSAGE_BYTES)
            return fail(err, TENON_ELIMIT, "a message of %u bytes is too large", len);
        if (in->len - at - sizeof len < len)
            break;

        status = protocol_decode(in->data + at + sizeof len, len, &message, err);
        if (status == TENON_OK)
            channel->handler.on_message(channel->handler.context, &message);
        protocol_clear(&message);
        at += sizeof len + len;
    }

    buf_drop(in, at);
    return status;
}

/* Returns false once the other end has closed. */
static bool read_some(struct channel *channel)
{
    struct buf *in = &channel->in;

    for (int i = 0; i < MAX_READS_PER_TURN; i++) {
        char *space = buf_extend(in, READ_BYTES);
        if (!space) {
            channel->fault = ENOMEM;
            break;
        }

        ssize_t n = recv(channel->fd, space, READ_BYTES, 0);
        buf_truncate(in, in->len - READ_BYTES + (n > 0 ? (size_t)n : 0));
        if (n == 0 || (n < 0 && means_gone(errno)))
            return false;
        if (n < 0 && errno != EAGAIN && errno != EINTR)
            channel->fault = errno;
        if (n < READ_BYTES)
            break;
    }
    return true;
}

static void on_readable(evutil_socket_t fd, short what, void *context)
{
    struct channel *channel = context;
    struct tenon_error err = ERROR_INIT;

    (void)fd;
    (void)what;
    bool open = read_some(channel);
    int status = deliver_frames(channel, &err);

    if (channel->fault) {
        errno = channel->fault;
        status = fail_errno(&err, "the socket between the front and the engine failed");
    }
    if (open && status == TENON_OK)
        return;

    event_del(channel->readable);
    channel->handler.on_close(channel->handler.context, status == TENON_OK ? NULL : &err);
}

int channel_new(struct event_base *base, int fd, const struct channel_handler *handler,
                struct channel **out, struct tenon_error *err)
{
    struct channel *channel = calloc(1, sizeof *channel);

    if (!channel)
        return fail_memory(err);

    channel->fd = fd;
    channel->handler = *handler;
    channel->readable = event_new(base, fd, EV_READ | EV_PERSIST, on_readable, channel);
    channel->writable = event_new(base, fd, EV_WRITE, on_writable, channel);

    if (!channel->readable || !channel->writable || evutil_make_socket_nonblocking(fd) != 0 ||
        event_add(channel->readable, NULL) != 0) {
        int status = fail_errno(err, "cannot watch the socket between the front and the engine");

        channel_free(channel);
        return status;
    }

    *out = channel;
    return TENON_OK;
}

void channel_free(struct channel *channel)
{
    if (!channel)
        return;

    if (channel->readable)
        event_free(channel->readable);
    if (channel->writable)
        event_free(channel->writable);
    buf_free(&channel->in);
    buf_free(&channel->out);
    free(channel);
}

void channel_send(struct channel *channel, const struct message *message)
{
    struct buf *out = &channel->out;
    size_t start = out->len;
    uint32_t len = 0;

    buf_append(out, &len, sizeof len);
    protocol_encode(message, out);
    if (out->failed) {
        break_off(channel, ENOMEM);
        return;
    }

    len = (uint32_t)(out->len - start - sizeof len);
    memcpy(out->data + start, &len, sizeof len);
    write_some(channel);
}

void channel_flush(struct channel *channel)
{
    struct pollfd writable = {.fd = channel->fd, .events = POLLOUT};

    while (channel->out.len > 0) {
        poll(&writable, 1, -1);
        write_some(channel);
    }
}
