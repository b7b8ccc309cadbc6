#include "model/hub/client.h"

#include <curl/curl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum {
    MAX_REDIRECTS = 10,
    MAX_FRUITLESS_TRIES = 4,
    FIRST_PAUSE_MS = 250,
    MAX_PAUSE_S = 60,
    MAX_IGNORED_BYTES = 1 << 16,
    RECEIVE_BYTES = 1 << 18,
};

struct client {
    struct repo *repo;
    CURL *curl;
    struct curl_slist *authorization;
    struct buf hub_origin;
    char curl_message[CURL_ERROR_SIZE];
};

/* One request and its reply. */
struct exchange {
    struct client *client;
    struct download *download;
    struct buf origin;
    long code;
    uint64_t range_start;
    uint64_t body_bytes;
    int status; /* of a callback that stopped the transfer */
    struct tenon_error *err;
};

static pthread_once_t curl_once = PTHREAD_ONCE_INIT;
static CURLcode curl_started;

static void start_curl(void)
{
    curl_started = curl_global_init(CURL_GLOBAL_DEFAULT);
}

/* "scheme://host:port". It decides who gets the token, and is all of a URL that messages show,
 * because the rest can hold a password or a signature. */
static int find_origin(const char *url, struct buf *origin, struct tenon_error *err)
{
    CURLU *parsed = curl_url();
    char *scheme = NULL;
    char *host = NULL;
    char *port = NULL;
    CURLUcode code = parsed ? curl_url_set(parsed, CURLUPART_URL, url, 0) : CURLUE_OUT_OF_MEMORY;

    if (code == CURLUE_OK)
        code = curl_url_get(parsed, CURLUPART_SCHEME, &scheme, 0);
    if (code == CURLUE_OK)
        code = curl_url_get(parsed, CURLUPART_HOST, &host, 0);
    if (code == CURLUE_OK)
        code = curl_url_get(parsed, CURLUPART_PORT, &port, CURLU_DEFAULT_PORT);

    bool is_web =
        code == CURLUE_OK && (strcmp(scheme, "https") == 0 || strcmp(scheme, "http") == 0);

    if (is_web)
        buf_printf(origin, "%s://%s:%s", scheme, host, port);
    curl_free(scheme);
    curl_free(host);
    curl_free(port);
    curl_url_cleanup(parsed);

    if (code == CURLUE_OUT_OF_MEMORY || origin->failed)
        return fail_memory(err);
    return is_web ? TENON_OK : fail(err, TENON_EINVAL, "not an http:// or https:// address");
}

/* Link: <URL>; rel="next" */
static void read_link(struct exchange *exchange, const char *header)
{
    const char *relation = strstr(header, "rel=\"next\"");
    const char *start = relation ? memrchr(header, '<', (size_t)(relation - header)) : NULL;

    if (!start)
        return;

    exchange->download->next_url =
        arena_copy(&exchange->client->repo->arena, start + 1, strcspn(start + 1, ">"));
    if (!exchange->download->next_url)
        exchange->status = fail_memory(exchange->err);
}

static size_t on_header(char *bytes, size_t size, size_t count, void *context)
{
    static const char range[] = "content-range: bytes ";
    struct exchange *exchange = context;
    struct buf header = {0};

    curl_easy_getinfo(exchange->client->curl, CURLINFO_RESPONSE_CODE, &exchange->code);
    buf_append(&header, bytes, size * count);

    if (header.failed)
        exchange->status = fail_memory(exchange->err);
    else if (strncasecmp(header.data, range, strlen(range)) == 0)
        exchange->range_start = strtoull(header.data + strlen(range), NULL, 10);
    else if (exchange->code == 200 && strncasecmp(header.data, "link:", strlen("link:")) == 0)
        read_link(exchange, header.data);

    buf_free(&header);
    return exchange->status == TENON_OK ? size * count : 0;
}

static int store_body(struct exchange *exchange, const char *bytes, size_t len)
{
    struct download *download = exchange->download;

    /* A server that ignores Range sends it all again. */
    if (exchange->body_bytes == 0) {
        if (exchange->code == 200 || exchange->range_start == 0)
            download->have_bytes = 0;
        else if (exchange->range_start != download->have_bytes)
            return fail(exchange->err, TENON_EIO, "%s sent the wrong part of the file",
                        exchange->origin.data);
    }
    if (len > download->max_bytes - download->have_bytes)
        return fail(exchange->err, TENON_EIO, "%s sent more than the expected %" PRIu64 " bytes",
                    exchange->origin.data, download->max_bytes);

    int status = download->store(download, bytes, len, exchange->err);

    if (status == TENON_OK)
        download->have_bytes += len;
    return status;
}

static size_t on_body(char *bytes, size_t size, size_t count, void *context)
{
    struct exchange *exchange = context;
    size_t len = size * count;

    if (exchange->code == 200 || exchange->code == 206)
        exchange->status = store_body(exchange, bytes, len);
    else if (exchange->body_bytes > MAX_IGNORED_BYTES)
        return 0;

    exchange->body_bytes += len;
    return exchange->status == TENON_OK ? len : 0;
}

static int on_tick(void *context, curl_off_t to_get, curl_off_t got, curl_off_t to_send,
                   curl_off_t sent)
{
    struct exchange *exchange = context;

    (void)to_get, (void)got, (void)to_send, (void)sent;
    if (exchange->status == TENON_OK)
        exchange->status = repo_report(exchange->client->repo, exchange->err);
    return exchange->status != TENON_OK;
}

static bool configure(struct client *client)
{
    const struct environment *environment = &client->repo->environment;
    CURL *curl = client->curl;

    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)RECEIVE_BYTES);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, environment->stall_s);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, environment->stall_s);
    curl_easy_setopt(curl, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, client->curl_message);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_tick);

    /* Texts are copied, which can fail. Not every TLS library takes a folder of certificates. */
    return curl_easy_setopt(curl, CURLOPT_USERAGENT, "tenon/" PACKAGE_VERSION) == CURLE_OK &&
           (!environment->ca_file ||
            curl_easy_setopt(curl, CURLOPT_CAINFO, environment->ca_file) == CURLE_OK) &&
           (!environment->ca_directory ||
            curl_easy_setopt(curl, CURLOPT_CAPATH, environment->ca_directory) !=
                CURLE_OUT_OF_MEMORY);
}

int client_new(struct repo *repo, struct client **out, struct tenon_error *err)
{
    const char *token = repo->environment.token;

    pthread_once(&curl_once, start_curl);
    if (curl_started != CURLE_OK)
        return fail(err, TENON_EUNAVAILABLE, "libcurl: %s", curl_easy_strerror(curl_started));

    struct client *client = calloc(1, sizeof *client);
    if (!client)
        return fail_memory(err);

    client->repo = repo;
    client->curl = curl_easy_init();
    if (token) {
        const char *header = arena_printf(&repo->arena, "Authorization: Bearer %s", token);

        client->authorization = header ? curl_slist_append(NULL, header) : NULL;
    }

    int status = TENON_OK;

    if (!client->curl || !configure(client) || (token && !client->authorization))
        status = fail_memory(err);
    else if (find_origin(repo->environment.endpoint, &client->hub_origin, err) != TENON_OK)
        status = error_wrap(err, "HF_ENDPOINT");

    if (status == TENON_OK)
        *out = client;
    else
        client_free(client);
    return status;
}

void client_free(struct client *client)
{
    if (!client)
        return;

    curl_easy_cleanup(client->curl);
    curl_slist_free_all(client->authorization);
    buf_free(&client->hub_origin);
    free(client);
}

static bool is_at_hub(const struct exchange *exchange)
{
    return strcasecmp(buf_text(&exchange->origin), buf_text(&exchange->client->hub_origin)) == 0;
}

/* From here on, TENON_EBUSY means that another try may go better. */
static int refuse_reply(struct exchange *exchange)
{
    const char *origin = exchange->origin.data;
    struct tenon_error *err = exchange->err;
    long code = exchange->code;
    bool has_token = exchange->client->authorization;

    if (code == 416)
        exchange->download->have_bytes = 0;
    if (code == 408 || code == 416 || code == 429 || code >= 500)
        return fail(err, TENON_EBUSY, "%s answered HTTP %ld%s", origin, code,
                    code == 429 ? " (too many requests)" : "");

    /* To those who may not see it, a private repository looks like a missing one. */
    if (code == 401 && is_at_hub(exchange))
        return fail(err, TENON_ENOTFOUND, "the hub answered HTTP 401: %s",
                    has_token ? "it did not accept the token; check HF_TOKEN or the token file"
                              : "check the name, or set HF_TOKEN if the model is private or gated");
    if (code == 403 && is_at_hub(exchange))
        return fail(err, TENON_EUNAVAILABLE,
                    "the hub refused access (HTTP 403); for a gated model, accept its terms on its "
                    "page and set HF_TOKEN to a token that may read it");
    if (code == 404 && is_at_hub(exchange))
        return fail(err, TENON_ENOTFOUND, "not found on the hub (HTTP 404)");
    return fail(err, TENON_EIO, "%s answered HTTP %ld", origin, code);
}

static int refuse_transfer(struct exchange *exchange, CURLcode result)
{
    struct client *client = exchange->client;
    const char *origin = exchange->origin.data;
    const char *reason =
        client->curl_message[0] ? client->curl_message : curl_easy_strerror(result);

    if (result == CURLE_PEER_FAILED_VERIFICATION || result == CURLE_SSL_CACERT_BADFILE)
        return fail(exchange->err, TENON_EIO,
                    "cannot trust %s: %s; SSL_CERT_FILE or CURL_CA_BUNDLE names the certificates "
                    "to trust",
                    origin, reason);
    if (result == CURLE_OPERATION_TIMEDOUT)
        return fail(exchange->err, TENON_EBUSY, "nothing came from %s for %ld s", origin,
                    client->repo->environment.stall_s);
    return fail(exchange->err, TENON_EBUSY, "%s %s: %s",
                exchange->code == 0 ? "cannot reach" : "lost the connection to", origin, reason);
}

/* Sets *redirect, which lives until the next request, if the reply points elsewhere. */
static int perform(struct exchange *exchange, const char *url, char **redirect)
{
    struct client *client = exchange->client;
    struct download *download = exchange->download;
    CURL *curl = client->curl;
    char range[32];

    if (find_origin(url, &exchange->origin, exchange->err) != TENON_OK)
        return error_wrap(exchange->err, "the hub pointed elsewhere");
    if (strncmp(client->hub_origin.data, "https:", 6) == 0 &&
        strncmp(exchange->origin.data, "https:", 6) != 0)
        return fail(exchange->err, TENON_EIO, "the hub pointed to %s, which is not encrypted",
                    exchange->origin.data);

    if (!download->is_file)
        download->have_bytes = 0;
    download->next_url = NULL;
    snprintf(range, sizeof range, "%" PRIu64 "-", download->have_bytes);

    if (curl_easy_setopt(curl, CURLOPT_URL, url) != CURLE_OK ||
        curl_easy_setopt(curl, CURLOPT_RANGE, download->have_bytes > 0 ? range : NULL) != CURLE_OK)
        return fail_memory(exchange->err);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, is_at_hub(exchange) ? client->authorization : NULL);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, exchange);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, exchange);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, exchange);

    CURLcode result = curl_easy_perform(curl);

    if (exchange->status != TENON_OK)
        return exchange->status;
    if (result == CURLE_OUT_OF_MEMORY) /* which libcurl says of both */
        return fail(exchange->err, TENON_ENOMEM, "the reply has a bad header, or memory ran out");
    if (result == CURLE_OK &&
        curl_easy_getinfo(curl, CURLINFO_REDIRECT_URL, redirect) == CURLE_OK && *redirect)
        return TENON_OK;

    /* A redirect that is cut short is worth another try, unless on_body() cut it. */
    bool is_cut_redirect =
        exchange->code / 100 == 3 && result != CURLE_OK && result != CURLE_WRITE_ERROR;

    if (exchange->code >= 200 && exchange->code != 200 && exchange->code != 206 && !is_cut_redirect)
        return refuse_reply(exchange);
    if (result != CURLE_OK)
        return refuse_transfer(exchange, result);
    if (download->is_file && download->have_bytes < download->max_bytes)
        return fail(exchange->err, TENON_EBUSY, "%s sent only %" PRIu64 " of %" PRIu64 " bytes",
                    exchange->origin.data, download->have_bytes, download->max_bytes);
    return TENON_OK;
}

/* Redirects are followed here, so that one rule says who gets the token, also for a next page. */
static int try_once(struct client *client, struct download *download, struct tenon_error *err)
{
    const char *url = download->url;

    for (unsigned i = 0; i <= MAX_REDIRECTS; i++) {
        struct exchange exchange = {.client = client, .download = download, .err = err};
        char *redirect = NULL;
        int status = perform(&exchange, url, &redirect);

        buf_free(&exchange.origin);
        if (status != TENON_OK || !redirect)
            return status;
        if (!(url = arena_copy(&client->repo->arena, redirect, strlen(redirect))))
            return fail_memory(err);
    }
    return fail(err, TENON_EIO, "more than %d redirects", MAX_REDIRECTS);
}

static unsigned pause_ms(struct client *client, unsigned n_fruitless)
{
    curl_off_t asked_s = 0;

    curl_easy_getinfo(client->curl, CURLINFO_RETRY_AFTER, &asked_s);
    if (asked_s > 0)
        return 1000 * (unsigned)(asked_s < MAX_PAUSE_S ? asked_s : MAX_PAUSE_S);
    return FIRST_PAUSE_MS << n_fruitless;
}

int client_get(struct client *client, struct download *download, struct tenon_error *err)
{
    uint64_t most_bytes = download->have_bytes;
    unsigned n_fruitless = 0;
    int status;

    while ((status = try_once(client, download, err)) == TENON_EBUSY) {
        /* A poor line may be cut any number of times, so long as the file grows. */
        if (download->is_file && download->have_bytes > most_bytes) {
            most_bytes = download->have_bytes;
            n_fruitless = 0;
        } else if (++n_fruitless == MAX_FRUITLESS_TRIES) {
            return err->status = TENON_EIO;
        }

        if (download->is_file && download->have_bytes == download->max_bytes)
            return TENON_OK;
        if ((status = repo_pause(client->repo, pause_ms(client, n_fruitless), err)) != TENON_OK)
            break;
    }
    return status;
}

void client_append_path(struct buf *url, const char *name)
{
    for (const char *at = name; *at; at++) {
        if (strchr("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._~/", *at))
            buf_append_char(url, *at);
        else
            buf_printf(url, "%%%02X", (uint8_t)*at);
    }
}
