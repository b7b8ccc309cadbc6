#include "replay/scrape.h"

#include "base/array.h"
#include "front/admin/exposition.h"

#include <curl/curl.h>
#include <math.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { TIMEOUT_MS = 2000, MAX_BODY_BYTES = 16 << 20 };

static const struct source {
    enum figure figure;
    const char *name;
    const char *label; /* that the sample must have, or NULL */
} sources[] = {
    {FIGURE_ENDED, "tenon_requests_total", NULL},
    {FIGURE_PROMPT_TOKENS, "tenon_prompt_tokens_total", NULL},
    {FIGURE_CACHED_TOKENS, "tenon_cached_tokens_total", NULL},
    {FIGURE_OUTPUT_TOKENS, "tenon_output_tokens_total", NULL},
    {FIGURE_STEPS, "tenon_steps_total", NULL},
    {FIGURE_ROWS, "tenon_step_rows_total", NULL},
    {FIGURE_COMPUTING_S, "tenon_computing_seconds_total", NULL},
    {FIGURE_VERIFIED_DRAFTS, "tenon_drafts_verified_total", NULL},
    {FIGURE_ACCEPTED_DRAFTS, "tenon_drafts_accepted_total", NULL},
    {FIGURE_FIRST_TOKENS, "tenon_time_to_first_token_seconds_count", NULL},
    {FIGURE_TTFT_S, "tenon_time_to_first_token_seconds_sum", NULL},
    {FIGURE_LATER_TOKENS, "tenon_inter_token_seconds_count", NULL},
    {FIGURE_ITL_S, "tenon_inter_token_seconds_sum", NULL},
    {FIGURE_STARTED_S, "process_start_time_seconds", NULL},
    {FIGURE_MODELS, "tenon_model_info", NULL},
    {FIGURE_READY, "tenon_model_ready", NULL},
    {FIGURE_UNLOADING, "tenon_model_info", ",state=\"unloading\""},
    {FIGURE_RUNNING, "tenon_requests_running", NULL},
    {FIGURE_WAITING, "tenon_requests_waiting", NULL},
    {FIGURE_USED_PAGES, "tenon_kv_pages", ",state=\"used\""},
    {FIGURE_PAGES, "tenon_kv_pages", NULL},
};

struct transfer {
    CURL *curl;
    struct curl_slist *connect_to;
    struct buf body;
};

/* `model` is how the labels of the wanted samples begin. */
static void read_line(const char *line, const char *model, double *figures)
{
    static const char block_size[] = ",block_size=\"";
    size_t name_len = strcspn(line, "{ ");
    const char *labels = line + name_len;
    const char *last_word = strrchr(line, ' ');
    double value = last_word ? strtod(last_word, NULL) : NAN;

    if (!(value >= 0 && value < 0x1p63) ||
        (*labels == '{' && strncmp(labels, model, strlen(model)) != 0))
        return;

    for (const struct source *source = sources; source < sources + COUNT(sources); source++) {
        if (strlen(source->name) == name_len && memcmp(source->name, line, name_len) == 0 &&
            (!source->label || strstr(labels, source->label)))
            figures[source->figure] += value;
    }

    const char *size = strstr(labels, block_size);
    if (size)
        figures[FIGURE_PAGE_TOKENS] = (uint32_t)strtoul(size + strlen(block_size), NULL, 10);
}

static void read_body(char *body, const char *model, struct sample *sample)
{
    char *rest = NULL;

    for (char *line = strtok_r(body, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
        read_line(line, model, sample->figures);

    if (sample->figures[FIGURE_MODELS] == 0)
        snprintf(sample->problem, sizeof sample->problem,
                 "its metrics are not those of a Tenon with that model");
}

/* The daemon's own writer knows how a name is escaped. */
static void write_model_labels(const char *name, struct buf *out)
{
    struct exposition family = {.out = out, .name = "", .model = name};

    if (name[0] == '\0')
        return;

    exposition_count(&family, "", NULL, 0);
    if (!out->failed)
        buf_truncate(out, (size_t)(strrchr(out->data, '}') - out->data));
}

static bool add_sample(struct samples *samples, const struct sample *sample)
{
    for (size_t i = 0; i < samples->len; i++) {
        if (strcmp(samples->items[i].endpoint, sample->endpoint) == 0)
            return true;
    }

    if (!array_reserve(samples->items, samples->capacity, samples->len + 1))
        return false;
    samples->items[samples->len++] = *sample;
    return true;
}

/* Of one family only, since a worker may have an address in each. */
static bool resolve(const char *address, enum pool_kind pool, struct samples *samples)
{
    const char *start = strstr(address, "://") + strlen("://");
    const char *port = strrchr(address, ':');
    int n_brackets = *start == '[';
    struct sample sample = {.address = address, .pool = pool};
    struct addrinfo hints = {.ai_family = AF_INET, .ai_socktype = SOCK_STREAM};
    struct addrinfo *found = NULL;
    char host[NI_MAXHOST];
    bool ok = true;

    snprintf(host, sizeof host, "%.*s", (int)(port - start) - 2 * n_brackets, start + n_brackets);

    int error = getaddrinfo(host, NULL, &hints, &found);
    if (error != 0) {
        hints.ai_family = AF_INET6;
        error = getaddrinfo(host, NULL, &hints, &found);
    }

    if (error != 0) {
        snprintf(sample.endpoint, sizeof sample.endpoint, "%s", start);
        snprintf(sample.problem, sizeof sample.problem, "%s", gai_strerror(error));
        return add_sample(samples, &sample);
    }

    for (const struct addrinfo *each = found; ok && each; each = each->ai_next) {
        char ip[64];

        if (getnameinfo(each->ai_addr, each->ai_addrlen, ip, sizeof ip, NULL, 0, NI_NUMERICHOST))
            continue;
        snprintf(sample.endpoint, sizeof sample.endpoint,
                 each->ai_family == AF_INET6 ? "[%s]%.6s" : "%s%.6s", ip, port);
        ok = add_sample(samples, &sample);
    }
    freeaddrinfo(found);
    return ok;
}

static size_t on_bytes(char *bytes, size_t size, size_t count, void *context)
{
    struct buf *body = context;

    buf_append(body, bytes, size * count);
    return body->failed || body->len > MAX_BODY_BYTES ? 0 : size * count;
}

static bool begin_transfer(CURLM *multi, struct transfer *transfer, struct sample *sample)
{
    struct buf url = {0};
    char connect_to[sizeof sample->endpoint + 2];
    CURL *curl = transfer->curl = curl_easy_init();

    buf_printf(&url, "%s/metrics", sample->address);
    snprintf(connect_to, sizeof connect_to, "::%s", sample->endpoint);
    transfer->connect_to = curl_slist_append(NULL, connect_to);
    snprintf(sample->problem, sizeof sample->problem, "the transfer did not end");

    bool ok = curl && transfer->connect_to && !url.failed &&
              curl_easy_setopt(curl, CURLOPT_URL, url.data) == CURLE_OK &&
              curl_easy_setopt(curl, CURLOPT_PROXY, "") == CURLE_OK;

    buf_free(&url);
    if (!ok)
        return false;

    curl_easy_setopt(curl, CURLOPT_CONNECT_TO, transfer->connect_to);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, (long)TIMEOUT_MS);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_bytes);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer->body);
    curl_easy_setopt(curl, CURLOPT_PRIVATE, sample);
    return curl_multi_add_handle(multi, curl) == CURLM_OK;
}

static void wait_for_all(CURLM *multi)
{
    const CURLMsg *message;
    int n_running;

    while (curl_multi_perform(multi, &n_running) == CURLM_OK && n_running > 0 &&
           curl_multi_poll(multi, NULL, 0, TIMEOUT_MS, NULL) == CURLM_OK)
        continue;

    while ((message = curl_multi_info_read(multi, &n_running))) {
        CURLcode result = message->data.result;
        char *private = NULL;

        curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &private);

        struct sample *sample = (struct sample *)private;
        snprintf(sample->problem, sizeof sample->problem, "%s",
                 result == CURLE_OK ? "" : curl_easy_strerror(result));
    }
}

static bool fetch(struct samples *samples, const char *model)
{
    struct transfer *transfers = calloc(samples->len + 1, sizeof *transfers);
    CURLM *multi = curl_multi_init();
    bool ok = transfers && multi;

    for (size_t i = 0; ok && i < samples->len; i++) {
        if (!samples->items[i].problem[0])
            ok = begin_transfer(multi, &transfers[i], &samples->items[i]);
    }
    if (ok)
        wait_for_all(multi);

    for (size_t i = 0; transfers && i < samples->len; i++) {
        if (ok && !samples->items[i].problem[0])
            read_body(transfers[i].body.data ? transfers[i].body.data : (char[]){""}, model,
                      &samples->items[i]);

        curl_multi_remove_handle(multi, transfers[i].curl);
        curl_easy_cleanup(transfers[i].curl);
        curl_slist_free_all(transfers[i].connect_to);
        buf_free(&transfers[i].body);
    }

    curl_multi_cleanup(multi);
    free(transfers);
    return ok;
}

bool scrape_fleet(const struct config *config, struct samples *samples)
{
    const struct text_list *lists[N_POOLS] = {
        [POOL_PREFILL] = &config->fleet.prefill_addresses,
        [POOL_DECODE] = &config->fleet.addresses,
    };
    struct buf model = {0};
    bool ok = true;

    samples->len = 0;
    for (enum pool_kind pool = 0; pool < N_POOLS; pool++) {
        for (size_t i = 0; ok && i < lists[pool]->len; i++)
            ok = resolve(lists[pool]->items[i], pool, samples);
    }

    write_model_labels(config->models[0].name, &model);
    ok = ok && !model.failed && fetch(samples, buf_text(&model));
    buf_free(&model);
    return ok;
}
