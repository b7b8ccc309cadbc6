#include "front/api/access.h"

#define OPENSSL_SUPPRESS_DEPRECATED
#include <openssl/crypto.h>
#include <openssl/sha.h>
#include <string.h>

static const char *bearer_token(const char *authorization)
{
    static const char scheme[] = "Bearer ";

    if (!authorization || strncasecmp(authorization, scheme, strlen(scheme)) != 0)
        return NULL;

    authorization += strlen(scheme);
    return authorization + strspn(authorization, " ");
}

/* By the old functions, which cannot fail. SHA256() allocates, and a right key must not be refused.
 */
static void digest(const char *text, unsigned char out[SHA256_DIGEST_LENGTH])
{
    SHA256_CTX state;

    SHA256_Init(&state);
    SHA256_Update(&state, text, strlen(text));
    SHA256_Final(out, &state);
}

/* Digests are compared, and all of them, so that neither a key's length nor its place shows. */
static const struct api_key *match_key(const struct config *config, const char *given)
{
    unsigned char given_digest[SHA256_DIGEST_LENGTH];
    unsigned char known_digest[SHA256_DIGEST_LENGTH];
    const struct api_key *found = NULL;

    if (config->n_api_keys == 0 || !given)
        return NULL;

    digest(given, given_digest);
    for (size_t i = 0; i < config->n_api_keys; i++) {
        digest(config->api_keys[i].key, known_digest);
        if (CRYPTO_memcmp(given_digest, known_digest, sizeof known_digest) == 0)
            found = &config->api_keys[i];
    }
    return found;
}

const struct api_key *access_find_key(const struct config *config,
                                      const struct http_request *request)
{
    const char *token = bearer_token(http_header(request, "Authorization"));
    const struct api_key *key = match_key(config, token);

    return key ? key : match_key(config, http_header(request, "X-Api-Key"));
}

struct digest access_cache_scope(const struct api_key *key)
{
    unsigned char hidden[SHA256_DIGEST_LENGTH];

    if (!key)
        return digest_chain_text((struct digest){0}, "");

    digest(key->key, hidden);
    return digest_chain((struct digest){0}, hidden, sizeof hidden);
}

/* The value for Access-Control-Allow-Origin, or NULL. */
static const char *match_origin(const struct text_list *allowed, const char *origin)
{
    for (size_t i = 0; i < allowed->len; i++) {
        if (strcmp(allowed->items[i], "*") == 0)
            return "*";
        if (strcasecmp(allowed->items[i], origin) == 0)
            return origin;
    }
    return NULL;
}

void access_allow_origin(const struct config *config, struct http_request *request)
{
    const char *origin = http_header(request, "Origin");
    const char *headers = http_header(request, "Access-Control-Request-Headers");

    if (config->cors_origins.len > 0)
        http_set_header(request, "Vary", "Origin");
    if (!origin || !(origin = match_origin(&config->cors_origins, origin)))
        return;

    http_set_header(request, "Access-Control-Allow-Origin", origin);
    http_set_header(request, "Access-Control-Expose-Headers", "Retry-After, X-Request-Id");

    if (strcmp(http_method(request), "OPTIONS") == 0) {
        http_set_header(request, "Access-Control-Allow-Methods", "GET, HEAD, POST, OPTIONS");
        http_set_header(request, "Access-Control-Max-Age", "600");
        if (headers)
            http_set_header(request, "Access-Control-Allow-Headers", headers);
    }
}
