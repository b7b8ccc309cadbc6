#include "front/adapters/peer.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/json.h"
#include "model/adapter.h"

#include <curl/curl.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <sys/param.h>
#include <sys/random.h>

enum { CONNECT_TIMEOUT_S = 10, PIECE_TIMEOUT_S = 120 };

struct transfer {
    const struct peer_source *source;
    const atomic_bool *cancelled;
    CURL *curl;
    char curl_error[CURL_ERROR_SIZE];

    struct adapter_copy *copy;
    uint64_t n_bytes;       /* so far */
    struct piece_head head; /* of the first piece */
    struct buf reply;
    struct signature reply_signature;
};

static size_t keep_bytes(const char *bytes, size_t size, size_t count, void *context)
{
    struct buf *reply = context;

    if (reply->len + size * count > sizeof(struct piece_head) + PEER_PIECE_BYTES)
        return 0;

    buf_append(reply, bytes, size * count);
    return reply->failed ? 0 : size * count;
}

static size_t keep_signature(const char *line, size_t size, size_t count, void *context)
{
    static const char start[] = PEER_SIGNATURE_HEADER ": ";
    struct signature *signature = context;
    size_t len = sizeof signature->text - 1;

    if (size * count >= strlen(start) + len && strncasecmp(line, start, strlen(start)) == 0)
        memcpy(signature->text, line + strlen(start), len);
    return size * count;
}

static int check_cancelled(void *context, curl_off_t to_get, curl_off_t got, curl_off_t to_send,
                           curl_off_t sent)
{
    const struct transfer *transfer = context;

    (void)to_get;
    (void)got;
    (void)to_send;
    (void)sent;
    return *transfer->cancelled;
}

/* It follows no redirect and uses no proxy, so it reaches no host but the peer. */
static int open_client(struct transfer *transfer, struct tenon_error *err)
{
    CURL *curl = transfer->curl = curl_easy_init();
    struct buf url = {0};

    buf_printf(&url, "%s" PEER_ADAPTER_PATH, transfer->source->url);
    bool ok = curl && !url.failed && curl_easy_setopt(curl, CURLOPT_URL, url.data) == CURLE_OK &&
              curl_easy_setopt(curl, CURLOPT_PROXY, "") == CURLE_OK;
    buf_free(&url);
    if (!ok)
        return fail_memory(err);

    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_TIMEOUT_S);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, (long)PIECE_TIMEOUT_S);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, transfer->curl_error);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, keep_bytes);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer->reply);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, keep_signature);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, &transfer->reply_signature);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, check_cancelled);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, transfer);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    return TENON_OK;
}

static int write_request(const struct transfer *transfer, struct buf *body, struct tenon_error *err)
{
    struct digest nonce;

    if (getrandom(&nonce, sizeof nonce, 0) != sizeof nonce)
        return fail_errno(err, "cannot get random bytes");

    json_t *request =
        json_pack("{ss ss sI sI ss}", "model", transfer->source->model, "name",
                  transfer->source->name, "offset", (json_int_t)transfer->n_bytes, "time",
                  (json_int_t)(clock_unix_ms() / 1000), "nonce", adapter_digest_text(nonce).text);

    jsonx_append(body, request);
    json_decref(request);
    return body->failed ? fail_memory(err) : TENON_OK;
}

static int post(struct transfer *transfer, const struct buf *body,
                const struct signature *signature, struct tenon_error *err)
{
    char line[sizeof PEER_SIGNATURE_HEADER + sizeof signature->text + 2];
    struct curl_slist content_type = {.data = (char[]){"Content-Type: application/json"}};
    struct curl_slist headers = {line, &content_type};
    long cause = 0;

    snprintf(line, sizeof line, PEER_SIGNATURE_HEADER ": %s", signature->text);
    buf_truncate(&transfer->reply, 0);
    transfer->curl_error[0] = '\0';
    curl_easy_setopt(transfer->curl, CURLOPT_HTTPHEADER, &headers);
    curl_easy_setopt(transfer->curl, CURLOPT_POSTFIELDS, body->data);

    CURLcode code = curl_easy_perform(transfer->curl);
    curl_easy_setopt(transfer->curl, CURLOPT_HTTPHEADER, NULL);

    if (*transfer->cancelled)
        return fail(err, TENON_ECANCELLED, "the transfer was cancelled");
    if (transfer->reply.failed)
        return fail_memory(err);
    if (code == CURLE_OUT_OF_MEMORY) /* which libcurl says of both */
        return fail(err, TENON_EUNAVAILABLE, "its reply has a bad header, or memory ran out");
    if (code == CURLE_COULDNT_CONNECT &&
        curl_easy_getinfo(transfer->curl, CURLINFO_OS_ERRNO, &cause) == CURLE_OK && cause != 0)
        return fail(err, TENON_EUNAVAILABLE, "cannot connect: %s", strerror((int)cause));
    if (code == CURLE_WRITE_ERROR)
        return fail(err, TENON_EUNAVAILABLE, "its reply is longer than a piece may be");
    if (code != CURLE_OK)
        return fail(err, TENON_EUNAVAILABLE, "%s",
                    transfer->curl_error[0] ? transfer->curl_error : curl_easy_strerror(code));
    return TENON_OK;
}

static int relay_refusal(const struct buf *reply, long http_status, struct tenon_error *err)
{
    json_t *body = NULL;

    jsonx_parse(buf_text(reply), reply->len, &body, err);

    const char *message = jsonx_get_text(jsonx_get(body, "error"), "message");
    int status = fail(err, http_status == 404 ? TENON_ENOTFOUND : TENON_EUNAVAILABLE,
                      "it answered %ld: %.400s", http_status, message ? message : "with no reason");

    json_decref(body);
    return status;
}

static int check_reply(const struct transfer *transfer, const struct signature *request,
                       struct tenon_error *err)
{
    long http_status = 0;

    curl_easy_getinfo(transfer->curl, CURLINFO_RESPONSE_CODE, &http_status);
    if (http_status != 200)
        return relay_refusal(&transfer->reply, http_status, err);

    struct signature expected = signature_make(transfer->source->secret, request, &transfer->reply);
    if (!expected.text[0])
        return fail_memory(err);
    if (!signature_matches(&expected, transfer->reply_signature.text))
        return fail(err, TENON_EUNAVAILABLE, "its reply is not signed with the cluster's secret");
    return TENON_OK;
}

static int keep_piece(struct transfer *transfer, struct tenon_error *err)
{
    const struct buf *reply = &transfer->reply;
    struct piece_head head;

    if (reply->len <= sizeof head)
        return fail(err, TENON_EUNAVAILABLE, "its reply is cut short");

    memcpy(&head, reply->data, sizeof head);
    if (transfer->n_bytes == 0)
        transfer->head = head;

    size_t len = reply->len - sizeof head;
    if (head.total_bytes > ADAPTER_MAX_BYTES)
        return fail(err, TENON_ELIMIT, "the adapter is past the limit of %d GiB",
                    (int)(ADAPTER_MAX_BYTES >> 30));
    if (head.total_bytes != transfer->head.total_bytes ||
        !digest_equal(head.digest, transfer->head.digest))
        return fail(err, TENON_EUNAVAILABLE, "the adapter changed while it was being sent");
    if (len != MIN(head.total_bytes - transfer->n_bytes, PEER_PIECE_BYTES))
        return fail(err, TENON_EUNAVAILABLE, "its reply has the wrong length");

    transfer->n_bytes += len;
    return file_write_fd(transfer->copy->fd, "a copy of the adapter", reply->data + sizeof head,
                         len, err);
}

static int fetch_piece(struct transfer *transfer, struct tenon_error *err)
{
    struct buf body = {0};
    int status = write_request(transfer, &body, err);
    struct signature signature = signature_make(transfer->source->secret, NULL, &body);

    if (status == TENON_OK)
        status = signature.text[0] ? post(transfer, &body, &signature, err) : fail_memory(err);
    buf_free(&body);

    if (status != TENON_OK || (status = check_reply(transfer, &signature, err)) != TENON_OK)
        return status;
    return keep_piece(transfer, err);
}

static int fetch_all(struct transfer *transfer, struct tenon_error *err)
{
    int status;

    if ((status = open_client(transfer, err)) != TENON_OK ||
        (status = adapter_copy_new(&transfer->copy, err)) != TENON_OK)
        return status;

    do {
        status = fetch_piece(transfer, err);
    } while (status == TENON_OK && transfer->n_bytes < transfer->head.total_bytes);

    if (status != TENON_OK || (status = adapter_copy_check(transfer->copy, err)) != TENON_OK)
        return status;
    if (!digest_equal(transfer->copy->digest, transfer->head.digest))
        return fail(err, TENON_EUNAVAILABLE, "what it sent does not have the digest that it gave");
    return TENON_OK;
}

int peer_fetch(const struct peer_source *source, const atomic_bool *cancelled,
               struct adapter_copy **out, struct tenon_error *err)
{
    struct transfer transfer = {.source = source, .cancelled = cancelled};
    int status = fetch_all(&transfer, err);

    curl_easy_cleanup(transfer.curl);
    buf_free(&transfer.reply);

    if (status != TENON_OK) {
        adapter_copy_unref(transfer.copy);
        return error_wrap(err, "peer %s", source->url);
    }
    *out = transfer.copy;
    return TENON_OK;
}
