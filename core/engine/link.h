/* link.h: a connection between two engines, on which each frame proves the cluster's secret.
 *
 * It begins as an HTTP upgrade. Both ends then send a nonce, and the key for the frames' GMAC tags
 * is an HMAC of the two, so nothing can be replayed. Nothing is encrypted. Numbers are
 * little-endian.
 *
 * The calls block, on one thread at a time. After one has failed, all do, and `error` says why.
 * Its status is TENON_EINVAL if the two ends' settings or versions do not agree.
 */
#ifndef ENGINE_LINK_H
#define ENGINE_LINK_H

#include "base/buf.h"

#include <openssl/types.h>

#define LINK_PATH "/peer/engine"

enum { LINK_GREETING_MS = 5000, LINK_BEAT_MS = 250 };

struct link {
    const char *protocol; /* its name and version, in up to 15 bytes */
    int fd;
    int cancel_fd;
    uint32_t timeout_ms; /* of any one wait */
    bool is_caller;
    EVP_CIPHER_CTX *mac;
    uint64_t n_frames[2]; /* from the caller, and to it */
    struct tenon_error error;

    /* If the owner sets it, a wait calls it at least every LINK_BEAT_MS. */
    void (*beat)(void *context);
    void *beat_context;
};

/* Takes fd, which is -1 for a link that will call. Clear it either way. */
bool link_init(struct link *link, const char *protocol, int fd, uint32_t timeout_ms);
void link_clear(struct link *link);

/* From any thread: what waits now, or later, fails. */
void link_cancel(const struct link *link);

static inline bool link_has_failed(const struct link *link)
{
    return link->error.status != TENON_OK;
}

/* The front at http://HOST:PORT hands the socket to the engine of that model, which answers. */
bool link_call(struct link *link, const char *url, const char *model, const char *secret);
bool link_answer(struct link *link, const char *secret);

bool link_send(struct link *link, const void *bytes, size_t len);

/* A frame of just that length, and one of any length up to max_len. */
bool link_receive(struct link *link, void *out, size_t len);
bool link_receive_some(struct link *link, struct buf *out, size_t max_len);

#endif
