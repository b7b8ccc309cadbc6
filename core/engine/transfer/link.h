/* link.h: a connection between two engines, on which each frame proves the cluster's secret.
 *
 * It begins as an HTTP upgrade. Both ends then send a nonce, and the key for the frames' GMAC tags
 * is an HMAC of the two, so nothing can be replayed. Nothing is encrypted. Numbers are
 * little-endian.
 *
 * The calls block, on one thread at a time. After one has failed, all do, and `error` says why.
 */
#ifndef ENGINE_TRANSFER_LINK_H
#define ENGINE_TRANSFER_LINK_H

#include "base/buf.h"

#include <openssl/types.h>

struct link {
    int fd;
    int cancel_fd;
    uint32_t timeout_ms; /* of any one wait */
    bool is_caller;
    EVP_CIPHER_CTX *mac;
    uint64_t n_frames[2]; /* from the caller, and to it */
    struct tenon_error error;
};

/* Takes fd, which is -1 for a link that will call. Clear it either way. */
bool link_init(struct link *link, int fd, uint32_t timeout_ms);
void link_clear(struct link *link);

/* From any thread: what waits now, or later, fails. */
void link_cancel(const struct link *link);

/* `greeting` is the HTTP request that makes the peer's front hand the socket to its engine. */
bool link_call(struct link *link, const char *host, const char *port, const char *greeting,
               const char *secret);
bool link_answer(struct link *link, const char *secret);

bool link_send(struct link *link, const void *bytes, size_t len);

/* A frame of just that length, and one of any length up to max_len. */
bool link_receive(struct link *link, void *out, size_t len);
bool link_receive_some(struct link *link, struct buf *out, size_t max_len);

#endif
