/* plan.c: `tenon plan`. */
#include "base/array.h"
#include "cli/options.h"
#include "front/admin/exposition.h"
#include "front/api/http.h"
#include "front/api/listener.h"
#include "replay/live.h"

#include <event2/event.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

static const int stop_signals[] = {SIGINT, SIGTERM};

struct service {
    struct event_base *base;
    struct event *signals[COUNT(stop_signals)];
    struct listener_list listeners;
    struct http_server *server;
    struct live *live;
};

static void write_error(struct buf *out, int status, const char *message)
{
    json_t *body = json_pack("{s{si ss}}", "error", "code", status, "message", message);

    jsonx_append(out, body);
    json_decref(body);
}

static void on_request(void *context, struct http_request *request)
{
    const struct service *service = context;
    struct buf body = {0};
    int status = 200;

    if (strcmp(http_path(request), "/metrics") == 0) {
        http_set_header(request, "Content-Type", EXPOSITION_TYPE);
        live_write_metrics(service->live, &body);
    } else if (strcmp(http_path(request), "/health") == 0) {
        buf_append_text(&body, "{\"status\":\"ok\"}");
    } else {
        write_error(&body, status = 404, "there are only /metrics and /health");
    }

    http_reply(request, status, &body);
    buf_free(&body);
}

static void on_signal(int number, short what, void *base)
{
    (void)number;
    (void)what;
    event_base_loopbreak(base);
}

static int start(struct service *service, const struct config *config, struct tenon_error *err)
{
    const struct http_limits limits = {
        .connections = 256,
        .header_bytes = 64 << 10,
        .body_bytes = 4 << 10,
        .received_bytes = 16 << 20,
        .lagging_bytes = 1 << 20,
        .unsent_bytes = 1 << 20,
        .idle_ms = 75000,
        .stall_ms = config->stall_timeout_ms,
        .receive_ms = 30000,
        .receive_bytes_per_s = 16 << 10,
        .silence_ms = 10000,
        .closing_ms = 3000,
    };
    const struct http_handler handler = {on_request, write_error, service};
    struct listener_list *listeners = &service->listeners;
    int status;

    if (!(service->base = event_base_new()))
        return fail_memory(err);

    signal(SIGPIPE, SIG_IGN);
    for (size_t i = 0; i < COUNT(stop_signals); i++) {
        service->signals[i] =
            evsignal_new(service->base, stop_signals[i], on_signal, service->base);
        if (!service->signals[i] || evsignal_add(service->signals[i], NULL) != 0)
            return fail_memory(err);
    }

    if ((status = live_new(service->base, config, err, &service->live)) != TENON_OK ||
        (status = listeners_open(listeners, config->listen, config->n_listen, err)) != TENON_OK ||
        (status = http_server_new(service->base, &limits, &handler, &service->server, err)) !=
            TENON_OK)
        return status;

    for (size_t i = 0; i < listeners->len; i++) {
        if ((status = http_server_accept(service->server, listeners->items[i].fd, err)) != TENON_OK)
            return status;
        log_info("listening on %s", listeners->items[i].url);
    }
    return TENON_OK;
}

static int plan(const struct config *config)
{
    struct tenon_error err = ERROR_INIT;
    struct service service = {0};
    int status = start(&service, config, &err);

    if (status == TENON_OK) {
        err.status = TENON_OK;
        event_base_dispatch(service.base);
        status = err.status;
    }

    http_server_free(service.server);
    listeners_close(&service.listeners);
    live_free(service.live);
    for (size_t i = 0; i < COUNT(stop_signals) && service.signals[i]; i++)
        event_free(service.signals[i]);
    if (service.base)
        event_base_free(service.base);
    return status == TENON_OK ? EXIT_SUCCESS : cli_fail(&err);
}

static int run(int argc, char **argv)
{
    static const struct option table[] = {
        OPTIONS_SHARED,
        {"listen", required_argument, NULL, OPTION_LISTEN},
        {0},
    };
    struct options_spec spec = {.command = &cli_plan, .table = table, .is_for_fleet = true};
    struct config *config;
    int status = options_load(&spec, argc, argv, &config);

    if (status != OPTIONS_GO_ON)
        return status;

    if (config->fleet.addresses.len == 0)
        status = cli_fail_usage(&cli_plan, "list the workers, as in `fleet: {addresses: "
                                           "[HOST:PORT], planner: sla}`");
    else
        status = plan(config);

    config_free(config);
    return status;
}

const struct cli_command cli_plan = {
    .name = "plan",
    .arguments = "-c FILE [--listen ADDR] [--set KEY=VALUE]...",
    .summary = "Run a planner on live workers, and publish its targets.",
    .options =
        "  -c, --config FILE   read `fleet`, with its addresses and planner, from a YAML file\n"
        "  --listen ADDR       serve /metrics on HOST:PORT or unix:PATH; may be repeated\n"
        "  --set KEY=VALUE     a key of `fleet`, or a top-level key; may be repeated\n",
    .run = run,
};
