/* The role fetch of the target peer. Each frame is the body of one HTTP reply, which is signed
 * unless the setting "unsigned" is true. In a part "piece", zero stands for the byte that a daemon
 * with the sample adapter would send. */
#include "peer.h"

#include "base/file.h"
#include "front/adapters/peer.h"
#include "scratch.h"
#include "stand_in.h"

#include <curl/curl.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

STAND_IN(curl_easy_perform);

const char *target_peer_socket;

static struct buf right_piece;
static struct piece_head first_head; /* that was sent */
static size_t n_replies;

CURLcode stand_in_curl_easy_perform(CURL *curl)
{
    if (target_peer_socket)
        ASSERT(curl_easy_setopt(curl, CURLOPT_UNIX_SOCKET_PATH, target_peer_socket) == CURLE_OK);
    return real_curl_easy_perform(curl);
}

static void make_right_piece(void)
{
    struct tenon_error err = ERROR_INIT;
    struct adapter_copy *copy;

    sample_write_adapter("adapter", 1);
    ASSERT(adapter_copy_read(scratch_path("adapter").text, &copy, &err) == TENON_OK);
    buf_append(&right_piece, &(struct piece_head){copy->n_bytes, copy->digest},
               sizeof(struct piece_head));
    ASSERT(file_read(copy->path, PEER_PIECE_BYTES, &right_piece, &err) == TENON_OK);
    adapter_copy_unref(copy);
}

static void complete_piece(const struct piece *part, struct buf *frame)
{
    if (input_is_named(part, "piece"))
        script_blend(frame, 0, right_piece.data, right_piece.len);
    if (n_replies++ == 0 && frame->len >= sizeof first_head)
        memcpy(&first_head, frame->data, sizeof first_head);
}

static bool is_unsigned(void)
{
    return json_is_true(jsonx_get(script.settings, "unsigned"));
}

/* Its body is a JSON object with none inside. */
static struct signature read_request(int fd)
{
    struct signature signature = {0};
    char request[1024] = "";

    for (size_t len = 0; !strchr(request, '}');) {
        ssize_t n = read(fd, request + len, sizeof request - 1 - len);

        ASSERT(n > 0);
        len += (size_t)n;
    }

    const char *line = strstr(request, PEER_SIGNATURE_HEADER);

    ASSERT(line && !strstr(request, PEER_SECRET));
    memcpy(signature.text, line + strlen(PEER_SIGNATURE_HEADER ": "), sizeof signature.text - 1);
    return signature;
}

static void answer(int fd)
{
    const struct signature request = read_request(fd);
    struct buf body = {0};
    struct buf reply = {0};

    if (!script_take(right_piece.len, &body))
        return;

    script_write_head("HTTP/1.0 200 OK\r\n", &reply);
    if (!is_unsigned())
        buf_printf(&reply, PEER_SIGNATURE_HEADER ": %s\r\n",
                   signature_make(PEER_SECRET, &request, &body).text);
    buf_append_text(&reply, "\r\n");
    buf_append(&reply, buf_text(&body), body.len);

    /* The reader may leave before the end. */
    send(fd, reply.data, reply.len, MSG_NOSIGNAL);
    buf_free(&body);
    buf_free(&reply);
}

static void *serve(void *listener)
{
    for (int fd; (fd = accept4(*(int *)listener, NULL, NULL, SOCK_CLOEXEC)) >= 0; close(fd))
        answer(fd);
    return NULL;
}

bool peer_fetch_adapter(void)
{
    const struct peer_source source = {PEER_URL, PEER_SECRET, "model", "adapter"};
    struct sockaddr_un address = scratch_socket();
    int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct tenon_error err = ERROR_INIT;
    struct adapter_copy *copy = NULL;
    atomic_bool cancelled = false;
    pthread_t server;

    if (right_piece.len == 0)
        make_right_piece();
    n_replies = 0;
    script.on_given = complete_piece;

    ASSERT(bind(listener, (struct sockaddr *)&address, sizeof address) == 0);
    ASSERT(listen(listener, 1) == 0 && pthread_create(&server, NULL, serve, &listener) == 0);

    target_peer_socket = address.sun_path;
    bool is_taken = target_succeeds(peer_fetch(&source, &cancelled, &copy, &err), &err);
    target_peer_socket = NULL;

    shutdown(listener, SHUT_RDWR);
    pthread_join(server, NULL);
    close(listener);

    ASSERT(is_taken == (copy != NULL));
    ASSERT(!copy || (!is_unsigned() && copy->n_bytes == first_head.total_bytes &&
                     digest_equal(copy->digest, first_head.digest)));
    adapter_copy_unref(copy);
    return is_taken;
}
