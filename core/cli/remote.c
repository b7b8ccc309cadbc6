#include "cli/remote.h"

#include "base/file.h"
#include "base/utf8.h"

#include <curl/curl.h>
#include <stdlib.h>
#include <string.h>

#define WHITE_SPACE " \t\r\n"

enum { MAX_KEY_FILE_BYTES = 4096, MAX_BODY_BYTES = 64 << 20 };

static const long connect_timeout_s = 10;
static const long reply_timeout_s = 30;

struct exchange {
    const struct remote *remote;
    struct config *config;
    struct buf address;
    struct buf authorization;
    CURL *curl;

    struct buf *body;
    int (*on_more)(const struct remote *remote, struct buf *body, struct tenon_error *err);
    struct tenon_error *err;
    int status; /* of taking the body */
};

int remote_take_option(struct remote *remote, const struct cli_command *command, int option,
                       char **argv)
{
    if (option == 'c')
        remote->config_file = optarg;
    else if (option == OPTION_KEY_FILE)
        remote->key_file = optarg;
    else if (option == OPTION_JSON)
        remote->wants_json = true;
    else
        return cli_other_option(command, option, argv);
    return OPTIONS_GO_ON;
}

int remote_take_address(struct remote *remote, const struct cli_command *command, int argc,
                        char **argv)
{
    if (argc - optind > 1)
        return cli_fail_usage(command, "unexpected argument %s", argv[optind + 1]);

    remote->address = argv[optind];
    return OPTIONS_GO_ON;
}

static void find_address(struct exchange *exchange)
{
    const struct listen_address *first = &exchange->config->listen[0];
    struct buf *address = &exchange->address;

    if (exchange->remote->address)
        buf_append_text(address, exchange->remote->address);
    else if (first->unix_path)
        buf_printf(address, "unix:%s", first->unix_path);
    else if (strcmp(first->host, "0.0.0.0") == 0)
        buf_printf(address, "127.0.0.1:%u", first->port);
    else if (strcmp(first->host, "::") == 0)
        buf_printf(address, "[::1]:%u", first->port);
    else
        buf_append_text(address, first->text);

    if (address->len > 0 && address->data[address->len - 1] == '/')
        buf_truncate(address, address->len - 1);
}

static int find_key(struct exchange *exchange)
{
    const char *key_file = exchange->remote->key_file;
    const char *key = getenv("TENON_API_KEY");
    struct buf contents = {0};
    int status = TENON_OK;

    if (key_file) {
        status = file_read(key_file, MAX_KEY_FILE_BYTES, &contents, exchange->err);
        key = buf_text(&contents) + utf8_bom_len(buf_text(&contents), contents.len);
    }
    for (size_t i = 0; !(key && key[0]) && i < exchange->config->n_api_keys; i++) {
        if (exchange->config->api_keys[i].admin)
            key = exchange->config->api_keys[i].key;
    }

    if (key && key[0]) {
        key += strspn(key, WHITE_SPACE);
        buf_printf(&exchange->authorization, "Authorization: Bearer %.*s",
                   (int)strcspn(key, "\r\n"), key);
    }
    buf_free(&contents);
    return status;
}

static long http_status(const struct exchange *exchange)
{
    long code = 0;

    curl_easy_getinfo(exchange->curl, CURLINFO_RESPONSE_CODE, &code);
    return code;
}

static size_t on_body(char *bytes, size_t one, size_t len, void *context)
{
    struct exchange *exchange = context;

    (void)one;
    buf_append(exchange->body, bytes, len);

    if (exchange->body->failed || exchange->body->len > MAX_BODY_BYTES)
        exchange->status = fail(exchange->err, TENON_ELIMIT, "the reply is too large");
    else if (exchange->on_more && http_status(exchange) == 200)
        exchange->status = exchange->on_more(exchange->remote, exchange->body, exchange->err);
    return exchange->status == TENON_OK ? len : 0;
}

static int explain_refusal(const struct exchange *exchange)
{
    struct tenon_error ignored = ERROR_INIT;
    long code = http_status(exchange);
    json_t *reply = NULL;

    jsonx_parse(buf_text(exchange->body), exchange->body->len, &reply, &ignored);

    const char *message = jsonx_get_text(jsonx_get(reply, "error"), "message");

    if (code == 401)
        message = "it needs an admin key, from TENON_API_KEY, --key-file or -c";
    error_set(exchange->err, TENON_EIO, "%s answered %ld: %s", buf_text(&exchange->address), code,
              message ? message : "it does not seem to be Tenon");
    json_decref(reply);
    return TENON_EIO;
}

static int perform(struct exchange *exchange, const char *path)
{
    const char *address = buf_text(&exchange->address);
    bool is_unix = strncmp(address, "unix:", strlen("unix:")) == 0;
    struct curl_slist headers = {.data = exchange->authorization.data};
    CURL *curl = exchange->curl;
    struct buf url = {0};

    buf_printf(&url, "%s%s%s", !is_unix && strstr(address, "://") ? "" : "http://",
               is_unix ? "localhost" : address, path);
    curl_easy_setopt(curl, CURLOPT_URL, buf_text(&url));
    curl_easy_setopt(curl, CURLOPT_UNIX_SOCKET_PATH, is_unix ? address + strlen("unix:") : NULL);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.data ? &headers : NULL);
    curl_easy_setopt(curl, CURLOPT_PROXY, ""); /* which would see the key */
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, connect_timeout_s);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, exchange->on_more ? 0L : reply_timeout_s);
    curl_easy_setopt(curl, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, exchange);

    CURLcode code = curl_easy_perform(curl);

    buf_free(&url);
    if (exchange->status != TENON_OK)
        return exchange->status;
    if (code == CURLE_URL_MALFORMAT || code == CURLE_UNSUPPORTED_PROTOCOL)
        return fail(exchange->err, ERROR_BAD_SETTING, "'%s' is not HOST:PORT, a URL or unix:PATH",
                    address);
    if (code != CURLE_OK)
        return fail(exchange->err, TENON_EIO, "%s %s: %s",
                    http_status(exchange) ? "lost the daemon at" : "no daemon answers at", address,
                    curl_easy_strerror(code));
    return http_status(exchange) == 200 ? TENON_OK : explain_refusal(exchange);
}

int remote_get(const struct remote *remote, const char *path, struct buf *body,
               int (*on_more)(const struct remote *remote, struct buf *body,
                              struct tenon_error *err),
               struct tenon_error *err)
{
    struct exchange exchange = {.remote = remote, .body = body, .on_more = on_more, .err = err};
    struct config_sources sources = {.file = remote->config_file};
    int status;

    if (config_load(&sources, &exchange.config, err) != TENON_OK ||
        find_key(&exchange) != TENON_OK) {
        status = err->status = ERROR_BAD_SETTING;
        goto done;
    }

    find_address(&exchange);
    exchange.curl = curl_easy_init();
    status = exchange.curl ? perform(&exchange, path) : fail_memory(err);

done:
    curl_easy_cleanup(exchange.curl);
    buf_free(&exchange.address);
    buf_free(&exchange.authorization);
    config_free(exchange.config);
    return status;
}
