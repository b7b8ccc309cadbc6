/* tenon events: a running daemon's events, a line each, until it stops. */
#include "events/events.h"
#include "cli/remote.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DATA_FIELD "data: "

enum { OPTION_CURSOR = OPTION_REMOTE_END, OPTION_FAMILY };

static void print_record(const json_t *record)
{
    const char *time = jsonx_get_text(record, "time");
    const char *severity = jsonx_get_text(record, "severity");
    struct buf line = {0};
    struct buf safe = {0};

    if (time && severity) {
        buf_printf(&line, "%s %-7s ", time, severity);
        events_describe(&line, record);
    } else {
        buf_append_text(&line, "(some events are no longer kept)");
    }

    log_append_escaped(&safe, buf_text(&line));
    puts(buf_text(&safe));
    buf_free(&safe);
    buf_free(&line);
}

static int print_lines(const struct remote *remote, struct buf *body, struct tenon_error *err)
{
    const char *line = buf_text(body);

    for (const char *end; (end = strchr(line, '\n')); line = end + 1) {
        json_t *record;

        if (strncmp(line, DATA_FIELD, strlen(DATA_FIELD)) != 0)
            continue;

        line += strlen(DATA_FIELD);
        if (jsonx_parse(line, (size_t)(end - line), &record, err) != TENON_OK)
            return error_wrap(err, "the daemon sent an event that cannot be read");

        if (remote->wants_json)
            printf("%.*s\n", (int)(end - line), line);
        else
            print_record(record);
        json_decref(record);
    }

    buf_drop(body, (size_t)(line - buf_text(body)));
    return fflush(stdout) == 0 ? TENON_OK : fail_errno(err, "cannot write to standard output");
}

static void append_parameter(struct buf *path, const char *name, const char *value)
{
    if (!value)
        return;

    buf_printf(path, "%c%s=", strchr(buf_text(path), '?') ? '&' : '?', name);
    for (const unsigned char *at = (const unsigned char *)value; *at; at++)
        buf_printf(path, isalnum(*at) ? "%c" : "%%%02X", *at);
}

static int follow(const struct remote *remote, const char *cursor, const char *families)
{
    struct tenon_error err = ERROR_INIT;
    struct buf path = {0};
    struct buf body = {0};

    buf_append_text(&path, "/admin/events");
    append_parameter(&path, "cursor", cursor);
    append_parameter(&path, "family", families);

    int status = remote_get(remote, buf_text(&path), &body, print_lines, &err);

    buf_free(&path);
    buf_free(&body);
    if (status != TENON_OK)
        return cli_fail(&err);

    log_info("the daemon has stopped");
    return EXIT_SUCCESS;
}

static int run(int argc, char **argv)
{
    static const struct option table[] = {
        {"cursor", required_argument, NULL, OPTION_CURSOR},
        {"family", required_argument, NULL, OPTION_FAMILY},
        REMOTE_OPTIONS,
        {0},
    };
    struct remote remote = {0};
    const char *cursor = "0";
    const char *families = NULL;
    int status = OPTIONS_GO_ON;
    int option;

    while (status == OPTIONS_GO_ON &&
           (option = getopt_long(argc, argv, ":hc:", table, NULL)) != -1) {
        if (option == OPTION_CURSOR)
            cursor = strcmp(optarg, "now") == 0 ? NULL : optarg;
        else if (option == OPTION_FAMILY)
            families = optarg;
        else
            status = remote_take_option(&remote, &cli_events, option, argv);
    }

    if (status == OPTIONS_GO_ON)
        status = remote_take_address(&remote, &cli_events, argc, argv);
    return status == OPTIONS_GO_ON ? follow(&remote, cursor, families) : status;
}

const struct cli_command cli_events = {
    .name = "events",
    .arguments = "[ADDR] [-c FILE] [--cursor N] [--family LIST] [--json]",
    .summary = "Print a running daemon's past events, and follow the new ones.",
    .options = REMOTE_OPTIONS_HELP
    "  --cursor N          begin after event N, or with `now` at the next one\n"
    "  --family LIST       only these, such as model_loading,session\n",
    .run = run,
};
