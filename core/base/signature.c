#include "base/signature.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <string.h>

struct signature signature_make(const char *secret, const struct signature *request,
                                const struct buf *body)
{
    struct {
        char purpose[32];
        char request[sizeof request->text];
        uint8_t body[SHA256_DIGEST_LENGTH];
    } signed_part = {.purpose = "tenon adapter transfer 1"};
    uint8_t code[SHA256_DIGEST_LENGTH];
    struct signature out = {{0}};

    if (request)
        memcpy(signed_part.request, request->text, sizeof request->text);

    if (body->failed || !SHA256((const uint8_t *)buf_text(body), body->len, signed_part.body) ||
        !HMAC(EVP_sha256(), secret, (int)strlen(secret), (const uint8_t *)&signed_part,
              sizeof signed_part, code, NULL))
        return out;

    for (size_t i = 0; i < sizeof code; i++)
        snprintf(out.text + 2 * i, 3, "%02x", code[i]);
    return out;
}

bool signature_matches(const struct signature *expected, const char *given)
{
    size_t len = sizeof expected->text - 1;

    return given && strlen(given) == len && CRYPTO_memcmp(expected->text, given, len) == 0;
}
