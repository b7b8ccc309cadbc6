/* tenon serve: the daemon. It runs until it is told to stop, unless all of its models fail at
 * start. */
#include "base/array.h"
#include "base/clock.h"
#include "cli/notify.h"
#include "cli/options.h"
#include "cli/progress.h"
#include "events/events.h"
#include "front/api.h"

#include <event2/event.h>
#include <signal.h>
#include <stdlib.h>

enum { LAST_STEP_MS = 3000 }; /* past the grace, for an engine to end its step and answer */

static const int signal_numbers[] = {SIGTERM, SIGINT, SIGHUP};

struct daemon {
    struct config_sources sources;
    struct notifier *notifier;
    struct event_base *base;
    struct event *signals[COUNT(signal_numbers)];
    struct events events;
    struct cli_progress progress;
    struct supervisor *supervisor;
    struct api *api;
    struct event *stop_due;
    bool has_started;
    bool draining;
    bool is_closed; /* it has stopped listening since */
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
    daemon->is_closed = true;
    api_stop(daemon->api, on_stopped, daemon);
}

/* The first signal gives running requests their grace, and a second ends them now. */
static void stop(struct daemon *daemon)
{
    uint64_t grace_ms =
        daemon->draining ? 0 : supervisor_config(daemon->supervisor)->shutdown_grace_ms;
    uint64_t limit_ms = grace_ms + LAST_STEP_MS;
    struct timeval limit = clock_timeval(limit_ms);

    log_info("stopping: running requests have %ju ms to finish", (uintmax_t)grace_ms);
    notifier_set(daemon->notifier, NOTIFY_STOPPING);
    daemon->draining = true;

    api_refuse(daemon->api);
    supervisor_drain(daemon->supervisor, clock_now_ns() + grace_ms * NS_PER_MS);
    evtimer_add(daemon->stop_due, &limit);
}

static void on_signal(evutil_socket_t number, short what, void *context)
{
    struct daemon *daemon = context;
    struct tenon_error logged = ERROR_INIT;

    (void)what;
    if (daemon->api && number == SIGHUP)
        supervisor_reload(daemon->supervisor, &logged);
    else if (daemon->api)
        stop(daemon);
}

static int read_config(void *context, struct config **out, struct tenon_error *err)
{
    struct daemon *daemon = context;

    if (daemon->has_started)
        notifier_set(daemon->notifier, NOTIFY_RELOADING);

    int status = config_load(&daemon->sources, out, err);
    if (status != TENON_OK)
        return status;

    status = (*out)->n_models == 0 ? fail(err, ERROR_BAD_SETTING, "the file lists no models")
                                   : api_check_config(daemon->api, *out, err);
    if (status != TENON_OK)
        config_free(*out);
    return status;
}

static void follow_log_settings(struct daemon *daemon, const struct config *config)
{
    bool shows_progress = config->log_format == LOG_TEXT && config->log_level == TENON_LOG_INFO;

    log_configure(config->log_level, config->log_format);
    daemon->events.listener =
        (struct notice_sink){shows_progress ? cli_progress_listen : NULL, &daemon->progress};
}

static void on_commit(void *context)
{
    struct daemon *daemon = context;

    follow_log_settings(daemon, supervisor_config(daemon->supervisor));
    api_follow_config(daemon->api);
}

static void stop_if_all_failed(struct daemon *daemon)
{
    int exit_status = EXIT_FAILURE;

    for (size_t i = 0; i < supervisor_n_models(daemon->supervisor); i++) {
        const struct served *served = supervisor_model(daemon->supervisor, i);

        if (served_state(served) != SERVED_FAILED)
            return;
        if (served_error(served)->status == ERROR_BAD_SETTING)
            exit_status = EXIT_USAGE;
    }

    log_error("stopping, because no model is left to serve");
    notifier_set(daemon->notifier, NOTIFY_STOPPING);
    daemon->exit_status = exit_status;
    api_stop(daemon->api, on_stopped, daemon);
}

/* A decode worker calls for its pages on the ordinary port. */
static void close_unless_awaited(struct daemon *daemon)
{
    if (daemon->is_closed || supervisor_awaits_peers(daemon->supervisor))
        return;

    daemon->is_closed = true;
    api_drain(daemon->api, on_stopped, daemon);
}

static void on_change(void *context)
{
    struct daemon *daemon = context;
    struct tenon_error ignored = ERROR_INIT;

    if (daemon->draining)
        close_unless_awaited(daemon);
    if (supervisor_is_starting(daemon->supervisor))
        return;

    if (!daemon->has_started)
        stop_if_all_failed(daemon);
    daemon->has_started = true;

    if (supervisor_check_reload(daemon->supervisor, &ignored) != TENON_EBUSY)
        notifier_set(daemon->notifier, NOTIFY_READY);
}

static int start(struct daemon *daemon, struct config *config, struct tenon_error *err)
{
    int status;

    daemon->base = event_base_new();
    daemon->stop_due = daemon->base ? evtimer_new(daemon->base, on_stop_due, daemon) : NULL;
    if (!daemon->stop_due)
        return fail_memory(err);
    if ((status = notifier_new(daemon->base, &daemon->notifier, err)) != TENON_OK)
        return status;

    signal(SIGPIPE, SIG_IGN);
    for (size_t i = 0; i < COUNT(signal_numbers); i++) {
        daemon->signals[i] = evsignal_new(daemon->base, signal_numbers[i], on_signal, daemon);
        if (!daemon->signals[i] || evsignal_add(daemon->signals[i], NULL) != 0)
            return fail_memory(err);
    }

    log_stop_blocking();
    follow_log_settings(daemon, config);

    /* An address that is taken is reported before anything is fetched. */
    if ((status = supervisor_new(daemon->base, &daemon->events, config, &daemon->supervisor,
                                 err)) != TENON_OK ||
        (status = api_new(daemon->base, daemon->supervisor, &daemon->api, err)) != TENON_OK)
        return status;

    supervisor_start(daemon->supervisor,
                     &(struct supervisor_owner){read_config, on_commit, on_change, daemon});
    return TENON_OK;
}

/* The loop runs once more in here, while the engines end. */
static void daemon_clear(struct daemon *daemon)
{
    if (daemon->stop_due)
        event_free(daemon->stop_due);
    api_free(daemon->api);
    daemon->api = NULL;
    supervisor_free(daemon->supervisor);

    for (size_t i = 0; i < COUNT(daemon->signals); i++) {
        if (daemon->signals[i])
            event_free(daemon->signals[i]);
    }
    notifier_free(daemon->notifier);
    if (daemon->base)
        event_base_free(daemon->base);
    options_clear_sources(&daemon->sources);
}

static int run(int argc, char **argv)
{
    static const struct option table[] = {
        {"listen", required_argument, NULL, OPTION_LISTEN},
        OPTIONS_SHARED,
        {0},
    };
    struct daemon daemon = {.exit_status = EXIT_SUCCESS};
    struct options_spec spec = {
        .command = &cli_serve,
        .table = table,
        .takes_model = true,
        .needs_models = true,
        .kept = &daemon.sources,
    };
    struct tenon_error err = ERROR_INIT;
    struct config *config;

    int status = options_load(&spec, argc, argv, &config);
    if (status != OPTIONS_GO_ON)
        return status;

    status = start(&daemon, config, &err);
    config_free(config);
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
