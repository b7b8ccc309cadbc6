#include "front/kv/publisher.h"

#include "front/kv/batch.h"

#include <endian.h>
#include <errno.h>
#include <event2/event.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <zmq.h>

enum {
    MAX_KEPT_BATCHES = 10000,
    MAX_KEPT_BYTES = 64 << 20,
    MAX_QUEUED_BATCHES = 2 * MAX_KEPT_BATCHES, /* for one reader, which misses any more */
    MAX_INCOMING_BYTES = 4096,
    MAX_CALLER_BYTES = 255,
    LINGER_MS = 200, /* for the last batch, when the daemon stops */
};

#define END_OF_REPLAY UINT64_MAX

struct kv_publisher {
    void *context;
    void *stream; /* a PUB socket */
    uint64_t next_sequence;
    bool has_told_cleared;

    /* With a replay address. Batches from first_kept up to next_sequence are in the ring. */
    void *replay; /* a ROUTER socket */
    struct event *replay_due;
    zmq_msg_t *kept; /* [MAX_KEPT_BATCHES] */
    uint64_t first_kept;
    size_t kept_bytes;
};

struct replay_request {
    char caller[MAX_CALLER_BYTES];
    size_t caller_len;
    uint64_t first;
    bool is_valid;
};

/* Neither kind of socket waits for a reader. A NULL payload is an empty one. */
static void send_batch(void *socket, uint64_t sequence, zmq_msg_t *payload)
{
    uint64_t number = htobe64(sequence);
    zmq_msg_t shared;

    zmq_msg_init(&shared);
    if (payload)
        zmq_msg_copy(&shared, payload);

    zmq_send(socket, "", 0, ZMQ_SNDMORE); /* the topic */
    zmq_send(socket, &number, sizeof number, ZMQ_SNDMORE);
    zmq_msg_send(&shared, socket, 0);
    zmq_msg_close(&shared);
}

static zmq_msg_t *kept_at(struct kv_publisher *publisher, uint64_t sequence)
{
    return &publisher->kept[sequence % MAX_KEPT_BATCHES];
}

static void forget_oldest(struct kv_publisher *publisher)
{
    zmq_msg_t *oldest = kept_at(publisher, publisher->first_kept++);

    publisher->kept_bytes -= zmq_msg_size(oldest);
    zmq_msg_close(oldest);
}

static void keep(struct kv_publisher *publisher, zmq_msg_t *payload)
{
    uint64_t sequence = publisher->next_sequence;

    publisher->kept_bytes += zmq_msg_size(payload);
    while (publisher->first_kept < sequence &&
           (sequence - publisher->first_kept == MAX_KEPT_BATCHES ||
            publisher->kept_bytes > MAX_KEPT_BYTES))
        forget_oldest(publisher);

    zmq_msg_init(kept_at(publisher, sequence));
    zmq_msg_copy(kept_at(publisher, sequence), payload);
}

/* Takes the bytes. A batch that there is no memory for leaves a gap in the numbers, and a replay
 * begins after it. */
static void publish(struct kv_publisher *publisher, struct buf *bytes)
{
    zmq_msg_t payload;

    if (!bytes->failed && zmq_msg_init_size(&payload, bytes->len) == 0) {
        memcpy(zmq_msg_data(&payload), bytes->data, bytes->len);
        send_batch(publisher->stream, publisher->next_sequence, &payload);
        if (publisher->kept)
            keep(publisher, &payload);
        zmq_msg_close(&payload);
    } else {
        log_error("a batch of KV events is lost: out of memory");
        while (publisher->kept && publisher->first_kept < publisher->next_sequence)
            forget_oldest(publisher);
        publisher->first_kept = publisher->next_sequence + 1;
    }

    publisher->next_sequence++;
    buf_free(bytes);
}

void kv_publisher_tell(struct kv_publisher *publisher, const struct kv_changes *changes,
                       const struct adapters *adapters)
{
    struct buf bytes = {0};

    if (!publisher)
        return;

    kv_batch_write(&bytes, changes, adapters);
    publisher->has_told_cleared = false;
    publish(publisher, &bytes);
}

void kv_publisher_tell_cleared(struct kv_publisher *publisher)
{
    struct buf bytes = {0};

    if (!publisher || publisher->has_told_cleared)
        return;

    kv_batch_write_cleared(&bytes);
    publisher->has_told_cleared = true;
    publish(publisher, &bytes);
}

static bool has_more_frames(void *socket)
{
    int more = 0;
    size_t len = sizeof more;

    return zmq_getsockopt(socket, ZMQ_RCVMORE, &more, &len) == 0 && more;
}

/* A valid one is the caller's name, an empty frame and a number. False if none is waiting. */
static bool receive_request(void *socket, struct replay_request *request)
{
    int len = zmq_recv(socket, request->caller, sizeof request->caller, ZMQ_DONTWAIT);
    uint64_t number = 0;
    size_t n_frames = 0;

    if (len < 0)
        return false;

    request->caller_len = MIN((size_t)len, sizeof request->caller);
    request->is_valid = true;
    for (; len >= 0 && has_more_frames(socket); n_frames++) {
        len = zmq_recv(socket, &number, sizeof number, ZMQ_DONTWAIT);
        request->is_valid &= len == (n_frames == 0 ? 0 : (int)sizeof number);
    }

    request->is_valid &= n_frames == 2;
    request->first = be64toh(number);
    return true;
}

static void reply(void *socket, const struct replay_request *request, uint64_t sequence,
                  zmq_msg_t *payload)
{
    zmq_send(socket, request->caller, request->caller_len, ZMQ_SNDMORE);
    zmq_send(socket, "", 0, ZMQ_SNDMORE);
    send_batch(socket, sequence, payload);
}

/* One request for each turn of the loop. The descriptor shows only that something has changed, so
 * it is waited for only when there is nothing to read. */
static void answer_replay(evutil_socket_t fd, short what, void *context)
{
    static const struct timeval at_once;
    struct kv_publisher *publisher = context;
    struct replay_request request;
    bool has_request = receive_request(publisher->replay, &request);

    (void)fd;
    (void)what;
    event_add(publisher->replay_due, has_request ? &at_once : NULL);
    if (!has_request || !request.is_valid)
        return;

    for (uint64_t i = MAX(request.first, publisher->first_kept); i < publisher->next_sequence; i++)
        reply(publisher->replay, &request, i, kept_at(publisher, i));
    reply(publisher->replay, &request, END_OF_REPLAY, NULL);
}

static bool set_option(void *socket, int option, int value)
{
    return zmq_setsockopt(socket, option, &value, sizeof value) == 0;
}

static int bind_socket(void *socket, const struct model_config *model, const char *key,
                       const struct listen_address *address, struct tenon_error *err)
{
    int64_t max_incoming_bytes = MAX_INCOMING_BYTES;
    bool is_v6 = strchr(address->host, ':') != NULL;
    char endpoint[128];
    size_t len = sizeof endpoint;

    snprintf(endpoint, sizeof endpoint, "tcp://%s%s%s:%u", is_v6 ? "[" : "", address->host,
             is_v6 ? "]" : "", address->port);

    if (!socket || !set_option(socket, ZMQ_IPV6, is_v6) ||
        !set_option(socket, ZMQ_LINGER, LINGER_MS) ||
        !set_option(socket, ZMQ_SNDHWM, MAX_QUEUED_BATCHES) ||
        zmq_setsockopt(socket, ZMQ_MAXMSGSIZE, &max_incoming_bytes, sizeof max_incoming_bytes) !=
            0 ||
        zmq_bind(socket, endpoint) != 0 ||
        zmq_getsockopt(socket, ZMQ_LAST_ENDPOINT, endpoint, &len) != 0)
        return fail(err, TENON_EIO, "%s: %s: cannot listen on %s: %s", model->origin, key,
                    address->text, zmq_strerror(errno));

    log_info("[%s] %s is at %s", model->name, key, endpoint);
    return TENON_OK;
}

static int start_replay(struct kv_publisher *publisher, struct event_base *base,
                        const struct model_config *model, struct tenon_error *err)
{
    int fd = -1;
    size_t len = sizeof fd;

    publisher->replay = zmq_socket(publisher->context, ZMQ_ROUTER);
    if (bind_socket(publisher->replay, model, "kv_events_replay", &model->kv_events_replay, err) !=
        TENON_OK)
        return error_status(err);

    zmq_getsockopt(publisher->replay, ZMQ_FD, &fd, &len);
    publisher->kept = calloc(MAX_KEPT_BATCHES, sizeof *publisher->kept);
    publisher->replay_due = event_new(base, fd, EV_READ, answer_replay, publisher);
    if (!publisher->kept || !publisher->replay_due)
        return fail_memory(err);

    answer_replay(fd, 0, publisher);
    return TENON_OK;
}

int kv_publisher_check(const struct model_config *model, struct tenon_error *err)
{
    (void)model;
    (void)err;
    return TENON_OK;
}

int kv_publisher_new(struct event_base *base, const struct model_config *model,
                     struct kv_publisher **out, struct tenon_error *err)
{
    *out = NULL;
    if (!model->kv_events.text)
        return TENON_OK;

    struct kv_publisher *publisher = calloc(1, sizeof *publisher);
    if (!publisher)
        return fail_memory(err);

    publisher->context = zmq_ctx_new();
    publisher->stream = publisher->context ? zmq_socket(publisher->context, ZMQ_PUB) : NULL;

    int status = bind_socket(publisher->stream, model, "kv_events", &model->kv_events, err);

    if (status == TENON_OK && model->kv_events_replay.text)
        status = start_replay(publisher, base, model, err);

    if (status == TENON_OK)
        *out = publisher;
    else
        kv_publisher_free(publisher);
    return status;
}

void kv_publisher_free(struct kv_publisher *publisher)
{
    if (!publisher)
        return;

    if (publisher->replay_due)
        event_free(publisher->replay_due);
    if (publisher->replay)
        zmq_close(publisher->replay);
    if (publisher->stream)
        zmq_close(publisher->stream);
    while (publisher->context && zmq_ctx_term(publisher->context) != 0 && errno == EINTR)
        continue;

    while (publisher->kept && publisher->first_kept < publisher->next_sequence)
        forget_oldest(publisher);
    free(publisher->kept);
    free(publisher);
}
