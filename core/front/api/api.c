#include "front/api.h"

#include "base/array.h"
#include "base/clock.h"
#include "engine/link.h"
#include "front/admin/admin.h"
#include "front/api/access.h"
#include "front/api/gate.h"
#include "front/api/listener.h"
#include "front/api/openai.h"
#include "front/api/unique.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/resource.h>

enum {
    MAX_REQUEST_ID_BYTES = 200,
    MAX_DESCRIPTORS = 65536,
    SPARE_DESCRIPTORS = 256, /* for engines, files, and connections that are being refused */
};

struct api {
    struct config *first_config; /* whose addresses the listeners borrow */
    struct listener_list listeners;
    struct http_server *server;
    struct call_host host;
    bool is_stopping;
};

static const struct route *const route_lists[] = {
    inference_routes, model_routes, lifecycle_routes, admin_routes, adapter_routes, handoff_routes};

static const struct http_limits fixed_limits = {
    .header_bytes = 64 << 10,
    .body_bytes = 32 << 20,
    .received_bytes = 1 << 30,
    .lagging_bytes = 32 << 10,
    .unsent_bytes = 64 << 20,

    /* Longer than the 60 s of common proxies, so that they are the ones to close. */
    .idle_ms = 75000,
    .receive_ms = 30000,
    .receive_bytes_per_s = 16 << 10,
    .silence_ms = 10000,
    .closing_ms = 3000,
};

static const struct problem stopping = {
    .kind = PROBLEM_UNAVAILABLE,
    .message = "the server is stopping",
};

static bool takes_path(const struct route *route, const char *path)
{
    size_t len = strlen(route->path);

    return strncmp(path, route->path, len) == 0 &&
           (path[len] == '\0' || (len > 1 && path[len - 1] == '/'));
}

static bool takes_method(const struct route *route, const char *method)
{
    return strcmp(route->method, strcmp(method, "HEAD") == 0 ? "GET" : method) == 0;
}

/* The row for both the path and the method, else the first for the path, else NULL. */
static const struct route *find_route(const char *path, const char *method)
{
    const struct route *found = NULL;

    for (size_t i = 0; i < COUNT(route_lists); i++) {
        for (const struct route *route = route_lists[i]; route->method; route++) {
            if (takes_path(route, path) && takes_method(route, method))
                return route;
            if (takes_path(route, path) && !found)
                found = route;
        }
    }
    return found;
}

static void set_allow_header(struct http_request *request)
{
    const char *path = http_path(request);
    bool gets = takes_method(find_route(path, "GET"), "GET");
    bool posts = takes_method(find_route(path, "POST"), "POST");
    char methods[64];

    snprintf(methods, sizeof methods, "%s%sOPTIONS", gets ? "GET, HEAD, " : "",
             posts ? "POST, " : "");
    http_set_header(request, "Allow", methods);
}

static bool is_plain_id(const char *id)
{
    size_t len = 0;

    while (id[len] >= ' ' && id[len] <= '~')
        len++;
    return id[len] == '\0' && len > 0 && len <= MAX_REQUEST_ID_BYTES;
}

static void set_request_id(struct http_request *request)
{
    const char *id = http_header(request, "X-Request-Id");
    struct unique_id made;

    if (!id || !is_plain_id(id)) {
        made = unique_id("req_");
        id = made.text;
    }

    http_set_header(request, "X-Request-Id", id);
    log_debug("request %s: %s %.200s", id, http_method(request), http_path(request));
}

static void check_call(struct call *call, const struct route *route, struct problem *problem)
{
    struct http_request *request = call->request;

    gate_check(call->config, call, route ? route->access : ACCESS_KEY, problem);
    if (problem->kind != PROBLEM_NONE)
        return;

    if (!route) {
        problem_set(problem, PROBLEM_NO_ROUTE, NULL, "there is no route %.200s",
                    http_path(request));
    } else if (!takes_method(route, http_method(request))) {
        set_allow_header(request);
        problem_set(problem, PROBLEM_BAD_METHOD, NULL, "%s takes %s, not %s", route->path,
                    route->method, http_method(request));
    }
}

static void reply_out_of_memory(struct http_request *request, const struct dialect *dialect)
{
    struct problem problem = {0};
    struct buf body = {0};

    problem_set_memory(&problem);
    dialect->write_problem(&body, &problem);
    http_reply(request, problem_http_status(&problem), &body);
    buf_free(&body);
}

static void on_request(void *context, struct http_request *request)
{
    struct api *api = context;
    const struct route *route = find_route(http_path(request), http_method(request));
    const struct dialect *dialect = route && route->dialect ? route->dialect : &openai_dialect;
    struct problem problem = {0};

    set_request_id(request);
    if (!route || route->access != ACCESS_ADMIN)
        access_allow_origin(supervisor_config(api->host.supervisor), request);

    /* A browser sends no key when it asks what it may send. */
    if (route && strcmp(http_method(request), "OPTIONS") == 0) {
        set_allow_header(request);
        http_reply(request, 204, NULL);
        return;
    }

    struct call *call = call_new(&api->host, request, dialect);
    if (!call) {
        reply_out_of_memory(request, dialect);
        return;
    }

    check_call(call, route, &problem);
    if (!route || problem.kind != PROBLEM_NONE)
        call_fail(call, &problem);
    else if (api->is_stopping && strcmp(route->path, LINK_PATH) != 0)
        call_fail(call, &stopping);
    else
        route->handle(call);
}

static void write_refusal(struct buf *out, int status, const char *message)
{
    struct problem problem = {0};

    problem_set(&problem, status == 503 ? PROBLEM_UNAVAILABLE : PROBLEM_INVALID, NULL, "%s",
                message);
    openai_dialect.write_problem(out, &problem);
}

/* A shell's usual limit of 1,024 descriptors is there for select(), which nothing here uses. */
static size_t make_room_for_connections(void)
{
    struct rlimit limit = {MAX_DESCRIPTORS, MAX_DESCRIPTORS};

    getrlimit(RLIMIT_NOFILE, &limit);
    struct rlimit raised = {MIN(limit.rlim_max, MAX_DESCRIPTORS), limit.rlim_max};

    if (raised.rlim_cur > limit.rlim_cur && setrlimit(RLIMIT_NOFILE, &raised) == 0)
        limit = raised;

    size_t n_descriptors = (size_t)MIN(limit.rlim_cur, MAX_DESCRIPTORS);
    return n_descriptors - MIN(n_descriptors / 2, SPARE_DESCRIPTORS);
}

int api_new(struct event_base *base, struct supervisor *supervisor, struct api **out,
            struct tenon_error *err)
{
    struct config *config = supervisor_config(supervisor);
    struct api *api = calloc(1, sizeof *api);
    const struct http_handler handler = {on_request, write_refusal, api};
    struct http_limits limits = fixed_limits;
    struct listener_list *listeners;
    int status;

    if (!api)
        return fail_memory(err);
    listeners = &api->listeners;
    limits.connections = make_room_for_connections();
    limits.stall_ms = config->stall_timeout_ms;
    api->first_config = config_ref(config);
    api->host = (struct call_host){
        .base = base,
        .supervisor = supervisor,
        .started_unix_s = clock_unix_ms() / 1000,
    };

    if ((status = listeners_open(listeners, config->listen, config->n_listen, err)) != TENON_OK ||
        (status = gate_check_listeners(config, listeners, err)) != TENON_OK ||
        (status = call_host_start(&api->host, err)) != TENON_OK ||
        (status = admin_start(&api->host, err)) != TENON_OK ||
        (status = http_server_new(base, &limits, &handler, &api->server, err)) != TENON_OK)
        goto fail;

    for (size_t i = 0; i < listeners->len; i++) {
        if ((status = http_server_accept(api->server, listeners->items[i].fd, err)) != TENON_OK)
            goto fail;
        log_info("listening on %s", listeners->items[i].url);
    }

    *out = api;
    return TENON_OK;

fail:
    api_free(api);
    return status;
}

static bool has_address(const struct config *config, const char *text)
{
    for (size_t i = 0; i < config->n_listen; i++) {
        if (strcmp(config->listen[i].text, text) == 0)
            return true;
    }
    return false;
}

int api_check_config(const struct api *api, const struct config *config, struct tenon_error *err)
{
    const struct config *first = api->first_config;
    bool is_same = config->n_listen == first->n_listen;

    for (size_t i = 0; is_same && i < config->n_listen; i++)
        is_same = has_address(first, config->listen[i].text) &&
                  has_address(config, first->listen[i].text);

    if (!is_same)
        return fail(err, ERROR_BAD_SETTING, "a change of `listen` needs a restart");
    return gate_check_listeners(config, &api->listeners, err);
}

void api_follow_config(struct api *api)
{
    http_server_set_stall(api->server, supervisor_config(api->host.supervisor)->stall_timeout_ms);
    admin_follow_config(&api->host);
}

void api_refuse(struct api *api)
{
    api->is_stopping = true;
}

void api_drain(struct api *api, void (*on_done)(void *context), void *context)
{
    api->is_stopping = true;
    http_server_drain(api->server, on_done, context);
    listeners_close(&api->listeners);
}

void api_stop(struct api *api, void (*on_done)(void *context), void *context)
{
    api->is_stopping = true;
    http_server_stop(api->server, on_done, context);
    listeners_close(&api->listeners);
    call_host_fail_all(&api->host, &stopping);
}

void api_free(struct api *api)
{
    if (!api)
        return;

    admin_drain(&api->host);
    http_server_free(api->server);
    listeners_close(&api->listeners);
    call_host_clear(&api->host);
    admin_clear(&api->host);
    config_free(api->first_config);
    free(api);
}
