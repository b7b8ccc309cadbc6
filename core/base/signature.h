/* signature.h: proof, in an HTTP header, that a body comes from a daemon with the cluster's secret.
 */
#ifndef BASE_SIGNATURE_H
#define BASE_SIGNATURE_H

#include "base/buf.h"

#define PEER_SIGNATURE_HEADER "X-Tenon-Signature"

/* HMAC-SHA-256 in hexadecimal. It is empty if memory ran out, and then matches nothing. */
struct signature {
    char text[65];
};

/* `request` is NULL for a request, and for a reply that of its request. */
struct signature signature_make(const char *secret, const struct signature *request,
                                const struct buf *body);

/* The time taken does not tell how close `given`, which may be NULL, has come. */
bool signature_matches(const struct signature *expected, const char *given);

#endif
