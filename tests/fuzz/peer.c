/* The target peer: what a daemon reads from another that has the cluster's secret.
 *
 * The first part is named after this daemon's role, and holds settings as a JSON object:
 *
 *   give, pull     the source and the destination of a KV transfer, in peer_transfer.c
 *   lead, follow   the first stage and a later one, in peer_stages.c
 *   fetch          one that gets an adapter, in peer_adapter.c
 *
 * The setting "model" may be "windowed" or "recurrent". A part "head" is the head of the HTTP reply
 * to a call. Every other part is a frame, and they come in their order. One that is a JSON list has
 * a 32-bit word for each number, the bytes of each string, and a run for each [count, word]; `true`
 * repeats the last word up to the length that the reader expects. Any other goes as it is.
 *
 * Links are opened by the real code, over a socket pair. Then the linker puts this file's functions
 * in the place of their frames, whose lengths and tags are for the target frames.
 */
#include "peer.h"

#include "base/descriptor.h"
#include "engine/link.h"
#include "front/adapters/peer.h"
#include "stand_in.h"

#include <fcntl.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

STAND_IN(link_receive);
STAND_IN(link_receive_some);
STAND_IN(link_send);

/* The C library's own declaration has a union for the address. */
int stand_in_connect(int fd, const struct sockaddr *address,
                     socklen_t len) __asm__("__wrap_connect");
int real_connect(int fd, const struct sockaddr *address, socklen_t len) __asm__("__real_connect");

enum { MAX_FRAME_BYTES = PEER_PIECE_BYTES + 64, MAX_HEAD_BYTES = 16 << 10 };

struct script script;

static void append_run(struct buf *frame, uint32_t word, uint64_t n_words)
{
    size_t len =
        frame->len < MAX_FRAME_BYTES ? MIN(n_words, (MAX_FRAME_BYTES - frame->len) / 4) * 4 : 0;
    char *run = len > 0 ? buf_extend(frame, len) : NULL;

    if (!run)
        return;

    memcpy(run, &word, sizeof word);
    for (size_t done = sizeof word; done < len; done *= 2)
        memcpy(run + done, run, MIN(done, len - done));
}

static void append_list(struct buf *frame, const json_t *list, size_t expected_len)
{
    uint32_t word = 0;

    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *item = json_array_get(list, i);

        if (json_is_string(item)) {
            buf_append(frame, json_string_value(item), json_string_length(item));
        } else if (json_is_array(item)) {
            word = (uint32_t)json_integer_value(json_array_get(item, 1));
            append_run(frame, word, (uint64_t)json_integer_value(json_array_get(item, 0)));
        } else if (json_is_integer(item)) {
            append_run(frame, word = (uint32_t)json_integer_value(item), 1);
        } else if (json_is_true(item) && frame->len < expected_len) {
            append_run(frame, word, howmany(expected_len - frame->len, 4));
            buf_truncate(frame, MIN(frame->len, expected_len));
        }
    }
}

bool script_has_more(void)
{
    const struct input *input = script.input;

    while (script.next_piece < input->n_pieces &&
           input_is_named(&input->pieces[script.next_piece], "head"))
        script.next_piece++;
    return script.next_piece < input->n_pieces;
}

bool script_take(size_t expected_len, struct buf *frame)
{
    buf_truncate(frame, 0);
    if (!script_has_more()) {
        append_run(frame, 0, script.goes_on ? expected_len / 4 : 0);
        return script.goes_on;
    }

    const struct piece *part = &script.input->pieces[script.next_piece++];
    json_t *list = json_loadb(part->body.data, part->body.len, JSON_ALLOW_NUL, NULL);

    if (json_is_array(list))
        append_list(frame, list, expected_len);
    else
        buf_append(frame, part->body.data, part->body.len);
    json_decref(list);

    if (script.on_given)
        script.on_given(part, frame);
    return true;
}

void script_blend(struct buf *frame, size_t offset, const void *bytes, size_t len)
{
    for (size_t i = 0; i < len && offset + i < frame->len; i++)
        ((uint8_t *)frame->data)[offset + i] ^= ((const uint8_t *)bytes)[i];
}

void script_write_head(const char *usual, struct buf *out)
{
    struct bytes head = input_find(script.input, "head");

    if (head.data)
        buf_append(out, head.data, MIN(head.len, MAX_HEAD_BYTES));
    else
        buf_append_text(out, usual);
}

/* Takes the bytes, and adds a hello. After those the socket is at its end, and so always readable.
 */
static int open_link(struct buf *greeting)
{
    char hello[32] = "";
    int ends[2];

    memcpy(hello, script.protocol, strlen(script.protocol) + 1);
    buf_append(greeting, hello, sizeof hello);

    ASSERT(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0);
    ASSERT(write(ends[1], greeting->data, greeting->len) == (ssize_t)greeting->len);
    shutdown(ends[1], SHUT_WR);
    buf_free(greeting);

    if (script.far_end >= 0)
        close(script.far_end);
    script.far_end = ends[1];
    return ends[0];
}

void script_call(int callers_fd)
{
    int fd = open_link(&(struct buf){0});

    ASSERT(descriptor_send(callers_fd, fd));
    close(fd);
}

int stand_in_connect(int fd, const struct sockaddr *address, socklen_t len)
{
    struct buf greeting = {0};

    if (!script.protocol)
        return real_connect(fd, address, len);

    script_write_head("HTTP/1.1 101 Switching Protocols\r\n\r\n", &greeting);
    int near_end = open_link(&greeting);

    ASSERT(dup3(near_end, fd, O_CLOEXEC) == fd);
    close(near_end);
    return 0;
}

bool stand_in_link_send(struct link *link, const void *bytes, size_t len)
{
    struct buf frame = {0};

    if (!script.protocol)
        return real_link_send(link, bytes, len);
    if (link_has_failed(link))
        return false;

    /* A copy, so that ASan sees every byte read. */
    if (len > 0)
        buf_append(&frame, bytes, len);
    if (script.on_sent)
        script.on_sent(&frame);
    buf_free(&frame);
    return true;
}

static bool receive(struct link *link, size_t min_len, size_t max_len, struct buf *frame)
{
    if (link_has_failed(link))
        return false;

    if (!script_take(min_len, frame))
        error_set(&link->error, TENON_EUNAVAILABLE, "the connection was lost");
    else if (frame->len < min_len || frame->len > max_len)
        error_set(&link->error, TENON_EUNAVAILABLE, "it sent a frame of the wrong length");
    return !link_has_failed(link);
}

bool stand_in_link_receive(struct link *link, void *out, size_t len)
{
    struct buf frame = {0};

    if (!script.protocol)
        return real_link_receive(link, out, len);

    if (receive(link, len, len, &frame) && len > 0)
        memcpy(out, frame.data, len);
    buf_free(&frame);
    return !link_has_failed(link);
}

bool stand_in_link_receive_some(struct link *link, struct buf *out, size_t max_len)
{
    struct buf frame = {0};

    if (!script.protocol)
        return real_link_receive_some(link, out, max_len);

    if (receive(link, 1, max_len, &frame))
        buf_append(out, frame.data, frame.len);
    buf_free(&frame);
    return !link_has_failed(link);
}

bool fuzz_peer(const struct input *input)
{
    static const struct {
        const char *name;
        bool (*play)(void);
    } roles[] = {
        {"fetch", peer_fetch_adapter}, {"follow", peer_follow}, {"give", peer_give},
        {"lead", peer_lead},           {"pull", peer_pull},
    };
    bool is_taken = false;

    peer_engine_prepare();
    for (size_t i = 0; i < COUNT(roles) && input->n_pieces > 0; i++) {
        if (!input_is_named(input->pieces, roles[i].name))
            continue;

        json_t *settings = input_json(input, roles[i].name);

        script = (struct script){input, settings, .next_piece = 1, .far_end = -1};
        is_taken = roles[i].play() && !script_has_more();

        if (script.far_end >= 0)
            close(script.far_end);
        script = (struct script){0};
        json_decref(settings);
    }
    return is_taken;
}
