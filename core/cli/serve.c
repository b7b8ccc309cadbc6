/* tenon serve: the daemon. It runs until it is told to stop, or until no model is left to serve. */
#include "base/array.h"
#include "base/clock.h"
#include "cli/options.h"
#include "events/events.h"
#include "front/api.h"

#include <event2/event.h>
#include <signal.h>
#include <stdlib.h>

enum { LAST_STEP_MS = 3000 }; /* past the grace, for an engine to end its step and answer */

static const int stop_signals[] = {SIGTERM, SIGINT};

struct daemon {
    struct config *config;
    struct event_base *base;
    struct event *signals[COUNT(stop_signals)];
    struct events events;
    struct cli_progress progress;
    struct supervisor *supervisor;
    struct api *api;
    struct event *stop_due;
    bool draining;
    int exit_status;
};

static void on_stopped(void *context)
{
    const struct daemon *daemon = context;

    event_base_loopbreak(daemon->base);
}

static void on_stop_due(evutil_socket_t fd, short what, void *context)
{
    struct daemon *daemon = context;

    (void)fd;
    (void)what;
    api_stop(daemon->api, on_stopped, daemon);
}

/* The first signal gives running requests their grace, and a second ends them now. */
static void on_signal(evutil_socket_t number, short what, void *context)
{
    struct daemon *daemon = context;
    uint64_t grace_ms = daemon->draining ? 0 : daemon->config->shutdown_grace_ms;
    uint64_t limit_ms = grace_ms + LAST_STEP_MS;
    struct timeval limit = {(time_t)(limit_ms / 1000), (long)(limit_ms % 1000) * 1000};

    (void)number;
    (void)what;
    log_info("stopping: running requests have %ju ms to finish", (uintmax_t)grace_ms);
    daemon->draining = true;

    api_drain(daemon->api, on_stopped, daemon);
    for (size_t i = 0; i < daemon->config->n_models; i++)
        served_drain(supervisor_model(daemon->supervisor, i),
                     clock_now_ns() + grace_ms * NS_PER_MS);
    evtimer_add(daemon->stop_due, &limit);
}

static void on_model_state(void *context, struct served *served)
{
    struct daemon *daemon = context;

    for (size_t i = 0; i < daemon->config->n_models; i++) {
        if (served_state(supervisor_model(daemon->supervisor, i)) != SERVED_FAILED)
            return;
    }

    log_error("stopping, because no model is left to serve");
    daemon->exit_status =
        served_error(served)->status == ERROR_BAD_SETTING ? EXIT_USAGE : EXIT_FAILURE;
    api_stop(daemon->api, on_stopped, daemon);
}

static int start(struct daemon *daemon, struct tenon_error *err)
{
    const struct config *config = daemon->config;

    daemon->base = event_base_new();
    daemon->stop_due = daemon->base ? evtimer_new(daemon->base, on_stop_due, daemon) : NULL;
    if (!daemon->stop_due)
        return fail_memory(err);

    signal(SIGPIPE, SIG_IGN);
    for (size_t i = 0; i < COUNT(stop_signals); i++) {
        daemon->signals[i] = evsignal_new(daemon->base, stop_signals[i], on_signal, daemon);
        if (!daemon->signals[i] || evsignal_add(daemon->signals[i], NULL) != 0)
            return fail_memory(err);
    }

    if (config->log_format == LOG_TEXT && config->log_level == TENON_LOG_INFO)
        daemon->events.listener = (struct notice_sink){cli_progress_listen, &daemon->progress};

    /* An address that is taken is reported before anything is fetched. */
    int status =
        supervisor_new(daemon->base, &daemon->events, daemon->config, &daemon->supervisor, err);

    if (status == TENON_OK)
        status = api_new(daemon->base, daemon->supervisor, &daemon->api, err);
    if (status == TENON_OK)
        status = supervisor_start(daemon->supervisor, on_model_state, daemon, err);
    return status;
}

static void daemon_clear(struct daemon *daemon)
{
    api_free(daemon->api);
    supervisor_free(daemon->supervisor);

    for (size_t i = 0; i < COUNT(daemon->signals); i++) {
        if (daemon->signals[i])
            event_free(daemon->signals[i]);
    }
    if (daemon->stop_due)
        event_free(daemon->stop_due);
    if (daemon->base)
        event_base_free(daemon->base);
    config_free(daemon->config);
}

static int run(int argc, char **argv)
{
    static const struct option table[] = {
        {"listen", required_argument, NULL, OPTION_LISTEN},
        OPTIONS_SHARED,
        {0},
    };
    struct options_spec spec = {
        .command = &cli_serve,
        .table = table,
        .takes_model = true,
        .needs_models = true,
    };
    struct tenon_error err = ERROR_INIT;
    struct daemon daemon = {.exit_status = EXIT_SUCCESS};

    int status = options_load(&spec, argc, argv, &daemon.config);
    if (status != OPTIONS_GO_ON)
        return status;

    log_stop_blocking();
    status = start(&daemon, &err);
    if (status == TENON_OK)
        event_base_dispatch(daemon.base);

    daemon_clear(&daemon);
    return status == TENON_OK ? daemon.exit_status : cli_fail(&err);
}

const struct cli_command cli_serve = {
    .name = "serve",
    .arguments = "[MODEL] [-c FILE] [--listen ADDR] [--set KEY=VALUE]...",
    .summary = "Serve models over HTTP.",
    .options =
        "  --listen ADDR       HOST:PORT or unix:PATH; may be repeated\n" OPTIONS_SHARED_HELP,
    .run = run,
};
