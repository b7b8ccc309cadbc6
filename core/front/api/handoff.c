#include "front/api/handoff.h"

#include "base/log.h"
#include "engine/link.h"
#include "front/api/gate.h"
#include "front/api/route.h"
#include "front/api/unique.h"
#include "front/api/wire.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ID_DIGITS = 32, MAX_HOST_BYTES = 255 };

static struct digest read_id(struct field field)
{
    const char *text = json_string_value(field_string(field_require(field)));
    char half[ID_DIGITS / 2 + 1] = "";

    if (!text || strlen(text) != ID_DIGITS || strspn(text, "0123456789abcdef") != ID_DIGITS) {
        field_fail(field, PROBLEM_INVALID, "must be as a Tenon prefill worker gave it");
        return (struct digest){0};
    }

    memcpy(half, text, ID_DIGITS / 2);
    return (struct digest){strtoull(half, NULL, 16), strtoull(text + ID_DIGITS / 2, NULL, 16)};
}

/* The peer's URL as it was configured, or NULL. */
static const char *find_peer(const struct config *config, const char *host, const char *port)
{
    char url[MAX_HOST_BYTES + 32];

    snprintf(url, sizeof url, strchr(host, ':') ? "http://[%.*s]:%s" : "http://%.*s:%s",
             MAX_HOST_BYTES + 1, host, port);
    for (size_t i = 0; i < config->peers.len; i++) {
        if (strcasecmp(config->peers.items[i], url) == 0)
            return config->peers.items[i];
    }
    return NULL;
}

static const char *read_text(const struct field *params, const char *key)
{
    return json_string_value(field_string(field_require(field_member(params, key))));
}

static void read_source(const struct config *config, const struct field *params,
                        struct handoff_request *out)
{
    const char *host = read_text(params, "remote_host");
    const char *model = read_text(params, "remote_engine_id");
    char port[8];

    snprintf(port, sizeof port, "%u",
             (uint16_t)field_integer(field_require(field_member(params, "remote_port")), 1,
                                     UINT16_MAX, 0));
    out->id = read_id(field_member(params, "remote_request_id"));
    if (!field_ok(*params))
        return;

    const char *peer = find_peer(config, host, port);
    if (!peer) {
        log_warning("computing a prompt here, since `peers` does not list http://%.255s:%s", host,
                    port);
        return;
    }

    out->role = HANDOFF_DESTINATION;
    if (!pairs_set(&out->source, "url", peer) || !pairs_set(&out->source, "model", model))
        problem_set_memory(params->problem);
}

void handoff_read(const struct call *call, const struct field *body, struct handoff_request *out)
{
    struct field params = field_member(body, "kv_transfer_params");

    field_object(params);
    if (field_bool(field_member(&params, "do_remote_prefill"), false)) {
        read_source(call->config, &params, out);
    } else if (!field_bool(field_member(&params, "do_remote_decode"), false)) {
        return;
    } else if (!call->config->cluster_secret) {
        log_warning(
            "keeping no KV pages for a decode worker, since there is no cluster_secret_file");
    } else if (field_bool(field_member(body, "stream"), false)) {
        log_warning("keeping no KV pages for a decode worker, since a stream cannot name them");
    } else {
        out->role = HANDOFF_SOURCE;
        out->id = (struct digest){unique_number(), unique_number()};
    }
}

/* The name by which the router knows this worker is one that the operator can list in `peers`. */
static void write_address(struct buf *out, const char *authority)
{
    bool is_v6 = authority[0] == '[';
    size_t len = strcspn(authority + is_v6, is_v6 ? "]" : ":");
    const char *colon = strchr(authority + is_v6 + len, ':');
    unsigned long port = colon ? strtoul(colon + 1, NULL, 10) : 0;
    char host[MAX_HOST_BYTES + 1];

    snprintf(host, sizeof host, "%.*s", (int)len, authority + is_v6);
    buf_append_text(out, ",\"remote_host\":");
    wire_text(out, host);
    buf_printf(out, ",\"remote_port\":%lu", port > 0 && port <= UINT16_MAX ? port : 80);
}

void handoff_write(struct buf *out, const struct call *call, const struct handoff_request *handoff)
{
    const char *authority = http_header(call->request, "Host");

    if (handoff->role != HANDOFF_SOURCE)
        return;

    buf_printf(out,
               ",\"kv_transfer_params\":{\"do_remote_prefill\":true,\"do_remote_decode\":false,"
               "\"remote_block_ids\":[],\"remote_request_id\":\"%016" PRIx64 "%016" PRIx64
               "\",\"remote_engine_id\":",
               handoff->id.low, handoff->id.high);
    wire_text(out, call->model_config->name);
    write_address(out, authority ? authority : "");
    buf_append_char(out, '}');
}

static struct served *find_called_model(struct call *call)
{
    struct tenon_error ignored = ERROR_INIT;
    struct signature signature;
    json_t *body = NULL;

    if (!gate_admits_peer(call, &signature))
        return NULL;

    if (jsonx_parse(buf_text(&call->body), call->body.len, &body, &ignored) == TENON_ENOMEM)
        problem_set_memory(&call->problem);

    const char *name = jsonx_get_text(body, "model");
    struct served *served = name ? supervisor_find(call->host->supervisor, name) : NULL;

    if (!served)
        problem_set_no_model(&call->problem, name ? name : "");
    json_decref(body);
    return served;
}

static void route_peer_engine(struct call *call)
{
    struct served *served = find_called_model(call);
    struct tenon_error err = ERROR_INIT;

    if (served && served_pass_caller(served, http_socket(call->request), &err) == TENON_OK) {
        http_let_go(call->request);
        return;
    }

    /* A later stage gets no requests, so this call is what asks for it. */
    if (served && served_config(served)->layers.first > 0 &&
        served_state(served) == SERVED_UNLOADED)
        served_load(served);

    problem_set(&call->problem, PROBLEM_UNAVAILABLE, NULL, "%s", err.message);
    call_fail(call, &call->problem);
}

const struct route handoff_routes[] = {
    {"POST", LINK_PATH, route_peer_engine, ACCESS_OPEN, NULL},
    {0},
};
