/* peer.h: how one daemon gets an adapter from another, a piece at a time.
 *
 * A request is a JSON object. A reply is a struct piece_head and then bytes of the packed adapter.
 * Each is signed with the cluster's secret, which is never sent. A reply's signature covers that of
 * its request, and every request has a nonce, so no reply can stand in for another.
 */
#ifndef FRONT_ADAPTERS_PEER_H
#define FRONT_ADAPTERS_PEER_H

#include "base/signature.h"
#include "front/adapters/copy.h"

#include <stdatomic.h>

#define PEER_ADAPTER_PATH "/peer/adapter"

enum {
    PEER_PIECE_BYTES = 1 << 20, /* in every reply but the last */
    PEER_MAX_SKEW_S = 300,      /* between the clocks, and so the time in which a request is good */
};

/* Little-endian. */
struct piece_head {
    uint64_t total_bytes;
    struct digest digest;
};

struct peer_source {
    const char *url;
    const char *secret;
    const char *model;
    const char *name;
};

/* Blocks, for no more than a second or so once *cancelled is set. */
int peer_fetch(const struct peer_source *source, const atomic_bool *cancelled,
               struct adapter_copy **out, struct tenon_error *err);

#endif
