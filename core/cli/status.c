/* tenon status: how a running daemon and its models stand. */
#include "cli/remote.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *get_text(const json_t *object, const char *key)
{
    const char *text = jsonx_get_text(object, key);

    return text ? text : "";
}

static double get_number(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

static double percent(double part, double whole)
{
    return whole > 0 ? 100 * part / whole : 0;
}

/* Without a label, it is a heading. Names and messages must not drive the terminal. */
PRINTF_LIKE(2) static void print_row(const char *label, const char *format, ...)
{
    struct buf safe = {0};
    char *text;
    va_list args;

    va_start(args, format);
    int len = vasprintf(&text, format, args);
    va_end(args);

    if (len < 0)
        return;
    if (len > 0) {
        log_append_escaped(&safe, text);
        if (label)
            printf("  %-10s", label);
        puts(buf_text(&safe));
    }
    buf_free(&safe);
    free(text);
}

static void print_pool(const char *label, const char *unit, const json_t *pool)
{
    double size = get_number(pool, "size");

    if (size > 0)
        print_row(label, "%.0f %s, %.0f%% in use, %.0f%% cached", size, unit,
                  percent(get_number(pool, "used"), size),
                  percent(get_number(pool, "cached"), size));
}

static void print_engine(const json_t *model)
{
    const json_t *backend = json_object_get(model, "backend");
    const json_t *memory = json_object_get(model, "memory_bytes");
    const json_t *kv = json_object_get(model, "kv");
    const double mib = 1 << 20;
    double n_pages = get_number(kv, "pages");

    print_row("backend", "%s, on %s", get_text(backend, "name"), get_text(backend, "device"));
    print_row("why", "%s", get_text(backend, "why"));
    print_row("engine", "process %.0f, after %.0f crashes", get_number(model, "pid"),
              get_number(model, "crashes"));
    print_row("memory", "%.0f MiB of weights, %.0f of KV, %.0f of scratch",
              get_number(memory, "weights") / mib, get_number(memory, "kv") / mib,
              get_number(memory, "scratch") / mib);
    print_row("kv", "%.0f tokens, %.0f%% in use, %.0f%% cached; a context of %.0f",
              n_pages * get_number(kv, "page_tokens"),
              percent(get_number(kv, "used_pages"), n_pages),
              percent(get_number(kv, "cached_pages"), n_pages), get_number(model, "context"));
    print_pool("windows", "pages", json_object_get(kv, "window_pages"));
    print_pool("state", "slots", json_object_get(kv, "state_slots"));
}

static void print_traffic(const json_t *model)
{
    const json_t *requests = json_object_get(model, "requests");
    const json_t *tokens = json_object_get(model, "tokens");
    const json_t *drafter;
    size_t i;

    print_row("requests", "%.0f running, %.0f waiting; %.0f done, %.0f failed, %.0f cancelled",
              get_number(requests, "running"), get_number(requests, "waiting"),
              get_number(requests, "stop") + get_number(requests, "length"),
              get_number(requests, "error"), get_number(requests, "cancelled"));
    print_row("tokens", "%.0f in, %.0f%% of them cached; %.0f out", get_number(tokens, "prompt"),
              percent(get_number(tokens, "cached"), get_number(tokens, "prompt")),
              get_number(tokens, "output"));

    json_array_foreach (json_object_get(model, "drafters"), i, drafter) {
        print_row("drafter", "%s, %.0f of %.0f accepted", get_text(drafter, "name"),
                  get_number(drafter, "accepted"), get_number(drafter, "verified"));
    }
}

static void print_adapters(const json_t *adapters)
{
    const char *active = jsonx_get_text(adapters, "active");
    const json_t *name;
    size_t i;

    json_array_foreach (json_object_get(adapters, "known"), i, name) {
        if (json_is_string(name))
            print_row("adapter", "%s%s", json_string_value(name),
                      active && strcmp(active, json_string_value(name)) == 0 ? " (active)" : "");
    }
}

static void print_model(const json_t *model)
{
    const json_t *report = jsonx_get(model, "progress");
    const json_t *progress = json_object_get(report, "progress");

    putchar('\n');
    print_row(NULL, "%s: %s", get_text(model, "name"), get_text(model, "state"));
    print_row("source", "%s", get_text(model, "source"));
    print_row("error", "%s", get_text(model, "error"));
    print_row("degraded", "%s", get_text(model, "degraded"));

    if (progress)
        print_row("progress", "%.0f%% (%s)",
                  percent(get_number(progress, "current"), get_number(progress, "total")),
                  get_text(report, "kind"));
    if (jsonx_get(model, "backend"))
        print_engine(model);

    print_traffic(model);
    print_adapters(json_object_get(model, "adapters"));
}

static void print_status(const json_t *status)
{
    long long uptime_s = json_integer_value(json_object_get(status, "uptime_ms")) / 1000;
    const json_t *model;
    size_t i;

    print_row(NULL, "tenon %s, process %.0f, up %lld d %02lld:%02lld:%02lld",
              get_text(status, "version"), get_number(status, "pid"), uptime_s / 86400,
              uptime_s / 3600 % 24, uptime_s / 60 % 60, uptime_s % 60);

    json_array_foreach (json_object_get(status, "models"), i, model)
        print_model(model);
}

static int show(const struct remote *remote)
{
    struct tenon_error err = ERROR_INIT;
    struct buf body = {0};
    json_t *reply = NULL;
    int status = remote_get(remote, "/admin/status", &body, NULL, &err);

    if (status == TENON_OK && (jsonx_parse(buf_text(&body), body.len, &reply, &err) != TENON_OK ||
                               !json_is_array(json_object_get(reply, "models"))))
        status = fail(&err, TENON_EIO, "what answered does not seem to be Tenon");

    if (status == TENON_OK && remote->wants_json)
        puts(buf_text(&body));
    else if (status == TENON_OK)
        print_status(reply);

    json_decref(reply);
    buf_free(&body);
    return status == TENON_OK ? EXIT_SUCCESS : cli_fail(&err);
}

static int run(int argc, char **argv)
{
    static const struct option table[] = {REMOTE_OPTIONS, {0}};
    struct remote remote = {0};
    int status = OPTIONS_GO_ON;
    int option;

    while (status == OPTIONS_GO_ON && (option = getopt_long(argc, argv, ":hc:", table, NULL)) != -1)
        status = remote_take_option(&remote, &cli_status, option, argv);

    if (status == OPTIONS_GO_ON)
        status = remote_take_address(&remote, &cli_status, argc, argv);
    return status == OPTIONS_GO_ON ? show(&remote) : status;
}

const struct cli_command cli_status = {
    .name = "status",
    .arguments = "[ADDR] [-c FILE] [--json]",
    .summary = "Show how a running daemon and its models stand.",
    .options = REMOTE_OPTIONS_HELP,
    .run = run,
};
