/* The HTTP server's timeouts and limits, which are too long or too large to meet from outside.
 * The test is the client too, and turns the loop whenever it waits. */
#include "front/api/http.h"
#include "front/api/listener.h"

#include "unit.h"

#include <errno.h>
#include <event2/event.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

enum { SHORT_MS = 20, LONG_MS = 600000, MAX_TURNS = 30000 };

#define GET(path) "GET " path " HTTP/1.1\r\n\r\n"

#define turn_until(condition)                                                                      \
    for (int turns = 0; !(condition); turns++) {                                                   \
        assert_true(turns < MAX_TURNS);                                                            \
        turn();                                                                                    \
    }

static const struct http_limits patient = {
    .connections = 100,
    .header_bytes = 1024,
    .body_bytes = 4096,
    .received_bytes = 1 << 20,
    .unsent_bytes = 1 << 30,
    .idle_ms = LONG_MS,
    .stall_ms = LONG_MS,
    .receive_ms = LONG_MS,
    .receive_bytes_per_s = 1 << 30,
    .silence_ms = LONG_MS,
    .closing_ms = LONG_MS,
};

static struct world {
    struct event_base *base;
    struct listener_list listeners;
    struct http_server *server;
    struct http_request *held; /* the last request for /hold or /stream */
    unsigned n_closed;
    bool has_stopped;
} world;

struct client {
    int fd;
    struct buf received;
    bool has_ended;
};

static void on_close(void *context)
{
    (void)context;
    world.held = NULL;
    world.n_closed++;
}

static void send_event(const char *text)
{
    struct buf events = {0};

    buf_append_text(&events, text);
    http_stream_send(world.held, &events);
    buf_free(&events);
}

static void on_silence(void *context)
{
    (void)context;
    send_event(": still here\n\n");
}

static void on_request(void *context, struct http_request *request)
{
    (void)context;
    if (strcmp(http_path(request), "/") == 0) {
        http_reply(request, 204, NULL);
        return;
    }

    world.held = request;
    http_watch(request, &(struct http_watcher){.on_close = on_close, .on_silence = on_silence});
    if (strcmp(http_path(request), "/stream") == 0)
        http_stream_start(request);
}

static void write_error(struct buf *out, int status, const char *message)
{
    buf_printf(out, "[%d,\"%s\"]", status, message);
}

static void on_stopped(void *context)
{
    (void)context;
    world.has_stopped = true;
}

static void start(const struct http_limits *limits)
{
    static const struct listen_address address = {.text = "loopback", .host = "127.0.0.1"};
    const struct http_handler handler = {on_request, write_error, NULL};
    struct tenon_error err = ERROR_INIT;

    world = (struct world){.base = event_base_new()};
    assert_ok(listeners_open(&world.listeners, &address, 1, &err));
    assert_ok(http_server_new(world.base, limits, &handler, &world.server, &err));
    assert_ok(http_server_accept(world.server, world.listeners.items[0].fd, &err));
}

static int finish(void **state)
{
    (void)state;
    http_server_free(world.server);
    listeners_close(&world.listeners);
    event_base_free(world.base);
    return 0;
}

static void turn(void)
{
    event_base_loop(world.base, EVLOOP_NONBLOCK);
    poll(NULL, 0, 1);
}

static void client_send(const struct client *client, const char *text)
{
    assert_int_equal(send(client->fd, text, strlen(text), MSG_NOSIGNAL), strlen(text));
}

static struct client client_open(const char *text)
{
    struct client client = {.fd = socket(AF_INET, SOCK_STREAM, 0)};
    struct sockaddr_in address = {0};
    socklen_t len = sizeof address;

    assert_int_equal(getsockname(world.listeners.items[0].fd, (void *)&address, &len), 0);
    assert_int_equal(connect(client.fd, (void *)&address, len), 0);
    client_send(&client, text);
    return client;
}

static void client_close(struct client *client)
{
    close(client->fd);
    buf_free(&client->received);
}

static struct client *client_read(struct client *client)
{
    char bytes[4096];
    ssize_t len;

    while ((len = recv(client->fd, bytes, sizeof bytes, MSG_DONTWAIT)) > 0)
        buf_append(&client->received, bytes, (size_t)len);
    client->has_ended = len == 0 || errno != EAGAIN;
    return client;
}

static bool client_has(struct client *client, const char *text)
{
    return strstr(buf_text(&client_read(client)->received), text) != NULL;
}

/* Returns once the idle timeout has certainly passed. */
static void outlast_an_idle_client(void)
{
    struct client idle = client_open("");

    turn_until(client_read(&idle)->has_ended);
    assert_int_equal(idle.received.len, 0);
    client_close(&idle);
}

/* Sends until more is unsent than the kernel will take, or the client is dropped. */
static void flood_stream(void)
{
    static char megabyte[1 << 20];

    memset(megabyte, 'x', sizeof megabyte - 1);
    for (int i = 0; i < 64 && world.held; i++) {
        send_event(megabyte);
        turn();
    }
}

TEST(an_idle_connection_is_closed_after_its_reply)
{
    struct http_limits limits = patient;

    limits.idle_ms = SHORT_MS;
    start(&limits);
    struct client client = client_open(GET("/"));

    turn_until(client_read(&client)->has_ended);
    assert_true(client_has(&client, "HTTP/1.1 204"));
    assert_false(client_has(&client, "HTTP/1.1 408"));
    client_close(&client);
}

TEST(a_silent_reply_has_no_timeout)
{
    struct http_limits limits = patient;

    limits.idle_ms = limits.receive_ms = SHORT_MS;
    start(&limits);
    struct client waiting = client_open(GET("/hold"));
    turn_until(world.held);
    struct http_request *held = world.held;
    struct client streaming = client_open(GET("/stream"));

    outlast_an_idle_client();
    outlast_an_idle_client();
    assert_int_equal(world.n_closed, 0);

    http_reply(held, 204, NULL);
    send_event("data: late\n\n");
    turn_until(client_has(&waiting, "HTTP/1.1 204") && client_has(&streaming, "data: late"));
    client_close(&waiting);
    client_close(&streaming);
}

TEST(a_silent_stream_is_kept_alive)
{
    struct http_limits limits = patient;

    limits.silence_ms = SHORT_MS;
    start(&limits);
    struct client client = client_open(GET("/stream"));

    turn_until(client_has(&client, ": still here\n\n\r\ne\r\n: still here\n\n"));
    client_close(&client);
}

TEST(a_sender_that_trickles_is_refused)
{
    struct http_limits limits = patient;

    limits.receive_ms = SHORT_MS;
    limits.header_bytes = MAX_TURNS;
    start(&limits);
    struct client client = client_open("GET /");

    turn_until((client_send(&client, "a"), client_has(&client, "[408,")));
    turn_until(client_read(&client)->has_ended);
    client_close(&client);
}

TEST(a_large_body_earns_more_time)
{
    struct http_limits limits = patient;

    limits.receive_ms = 0;
    limits.receive_bytes_per_s = 1;
    start(&limits);
    struct client client = client_open("POST / HTTP/1.1\r\nContent-Length: 50\r\n\r\n");

    for (int i = 0; i < 50; i++) {
        turn();
        client_send(&client, "a");
    }
    turn_until(client_has(&client, "HTTP/1.1 204"));
    client_close(&client);
}

TEST(a_chunk_size_that_never_ends_is_refused)
{
    start(&patient);
    struct client client = client_open("POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n");

    turn_until((client_send(&client, "00000000000000000000000000"), client_has(&client, "[413,")));
    client_close(&client);
}

TEST(open_requests_share_one_budget_and_give_it_back)
{
    struct http_limits limits = patient;

    limits.received_bytes = strlen(GET("/hold")) + strlen(GET("/")) - 1;
    start(&limits);
    struct client holder = client_open(GET("/hold"));
    turn_until(world.held);

    struct client refused = client_open(GET("/"));
    turn_until(client_has(&refused, "[503,\"the open requests are too large together"));

    client_close(&holder);
    turn_until(world.n_closed == 1);
    struct client served = client_open(GET("/"));
    turn_until(client_has(&served, "HTTP/1.1 204"));

    client_close(&refused);
    client_close(&served);
}

TEST(a_connection_past_the_limit_is_refused_until_one_closes)
{
    struct http_limits limits = patient;

    limits.connections = 1;
    start(&limits);
    struct client holder = client_open(GET("/hold"));
    turn_until(world.held);

    struct client refused = client_open(GET("/"));
    turn_until(
        client_has(&refused, "[503,\"the server has too many connections: the limit is 1\""));

    /* The refused one, which is still open, does not count. */
    client_close(&holder);
    turn_until(world.n_closed == 1);
    struct client served = client_open(GET("/"));
    turn_until(client_has(&served, "HTTP/1.1 204"));

    client_close(&refused);
    client_close(&served);
}

TEST(a_client_that_lags_too_far_is_dropped)
{
    struct http_limits limits = patient;

    limits.unsent_bytes = 1 << 20;
    start(&limits);
    struct client client = client_open(GET("/stream"));
    turn_until(world.held);

    flood_stream();
    assert_int_equal(world.n_closed, 1);
    client_close(&client);
}

TEST(a_client_that_stops_reading_is_dropped)
{
    struct http_limits limits = patient;

    limits.stall_ms = 10 * SHORT_MS;
    limits.silence_ms = SHORT_MS;
    start(&limits);
    struct client client = client_open(GET("/stream"));
    turn_until(world.held);

    flood_stream();
    turn_until(world.n_closed == 1);
    client_close(&client);
}

TEST(nothing_is_read_from_a_client_during_its_stream)
{
    static char junk[1 << 16];
    size_t n_sent = 0;

    start(&patient);
    struct client client = client_open(GET("/stream"));
    turn_until(world.held);

    /* Once the kernel's buffers are full, they stay so. */
    for (int n_refused = 0; n_refused < 50; turn()) {
        ssize_t len = send(client.fd, junk, sizeof junk, MSG_DONTWAIT | MSG_NOSIGNAL);

        n_refused = len < 0 ? n_refused + 1 : 0;
        n_sent += len < 0 ? 0 : (size_t)len;
        assert_true(n_sent < (size_t)64 << 20);
        send_event("data: more\n\n");
    }
    assert_int_equal(world.n_closed, 0);
    client_close(&client);
}

TEST(a_close_and_a_reset_are_seen_without_a_write)
{
    const struct linger reset = {.l_onoff = 1};

    start(&patient);
    for (unsigned i = 0; i < 4; i++) {
        struct client client = client_open(i < 2 ? GET("/hold") : GET("/stream"));

        turn_until(world.held);
        client_send(&client, GET("/"));
        if (i % 2 == 1)
            setsockopt(client.fd, SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
        client_close(&client);
        turn_until(world.n_closed == i + 1);
    }
}

TEST(accepted_sockets_have_no_delay_and_close_on_exec)
{
    struct sockaddr_in ours = {0};
    socklen_t len = sizeof ours;
    unsigned n_found = 0;

    start(&patient);
    struct client client = client_open(GET("/hold"));
    turn_until(world.held);
    getsockname(client.fd, (void *)&ours, &len);

    for (int fd = 0; fd < 256; fd++) {
        struct sockaddr_in peer = {0};
        socklen_t peer_len = sizeof peer;
        int no_delay = 0;

        if (getpeername(fd, (void *)&peer, &peer_len) != 0 || memcmp(&peer, &ours, len) != 0)
            continue;
        getsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &no_delay, &(socklen_t){sizeof no_delay});
        assert_true(no_delay);
        assert_true(fcntl(fd, F_GETFD) & FD_CLOEXEC);
        n_found++;
    }

    assert_int_equal(n_found, 1);
    assert_true(fcntl(world.listeners.items[0].fd, F_GETFD) & FD_CLOEXEC);
    client_close(&client);
}

TEST(stopping_waits_for_the_last_reply)
{
    start(&patient);
    struct client idle = client_open("");
    struct client client = client_open(GET("/hold"));
    turn_until(world.held);

    http_server_stop(world.server, on_stopped, NULL);
    turn();
    assert_false(world.has_stopped);

    http_reply(world.held, 204, NULL);
    turn_until(world.has_stopped);
    turn_until(client_has(&client, "Connection: close"));
    client_close(&client);
    client_close(&idle);
}

TEST(stopping_does_not_wait_for_ever)
{
    struct http_limits limits = patient;

    limits.closing_ms = SHORT_MS;
    start(&limits);
    struct client client = client_open(GET("/hold"));
    turn_until(world.held);

    http_server_stop(world.server, on_stopped, NULL);
    turn_until(world.has_stopped);
    client_close(&client);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(an_idle_connection_is_closed_after_its_reply, finish),
        cmocka_unit_test_teardown(a_silent_reply_has_no_timeout, finish),
        cmocka_unit_test_teardown(a_silent_stream_is_kept_alive, finish),
        cmocka_unit_test_teardown(a_sender_that_trickles_is_refused, finish),
        cmocka_unit_test_teardown(a_large_body_earns_more_time, finish),
        cmocka_unit_test_teardown(a_chunk_size_that_never_ends_is_refused, finish),
        cmocka_unit_test_teardown(open_requests_share_one_budget_and_give_it_back, finish),
        cmocka_unit_test_teardown(a_connection_past_the_limit_is_refused_until_one_closes, finish),
        cmocka_unit_test_teardown(a_client_that_lags_too_far_is_dropped, finish),
        cmocka_unit_test_teardown(a_client_that_stops_reading_is_dropped, finish),
        cmocka_unit_test_teardown(nothing_is_read_from_a_client_during_its_stream, finish),
        cmocka_unit_test_teardown(a_close_and_a_reset_are_seen_without_a_write, finish),
        cmocka_unit_test_teardown(accepted_sockets_have_no_delay_and_close_on_exec, finish),
        cmocka_unit_test_teardown(stopping_waits_for_the_last_reply, finish),
        cmocka_unit_test_teardown(stopping_does_not_wait_for_ever, finish),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
