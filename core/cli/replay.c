/* replay.c: `tenon replay`. */
#include "base/file.h"
#include "base/utf8.h"
#include "cli/options.h"
#include "cli/progress.h"
#include "replay/report.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { OPTION_JSON = OPTION_OWN, OPTION_HTML };

struct wishes {
    const char *trace_path;
    const char *html_path; /* or NULL */
    bool wants_json;
};

static int on_option(void *context, int option, const char *value)
{
    struct wishes *wishes = context;

    if (option == OPTION_JSON)
        wishes->wants_json = true;
    else
        wishes->html_path = value;
    return OPTIONS_GO_ON;
}

static void show_progress(void *progress, uint64_t n_ended, uint64_t n_requests)
{
    if (isatty(STDERR_FILENO))
        cli_progress_count(progress, "requests", n_ended, n_requests);
}

static int write_page(const struct wishes *wishes, const json_t *report,
                      const struct findings *findings, struct tenon_error *err)
{
    const char *slash = strrchr(wishes->trace_path, '/');
    const char *name = slash ? slash + 1 : wishes->trace_path;
    struct buf title = {0};
    struct buf page = {0};
    int status;
    int fd = -1;

    utf8_append_repaired(&title, name, strlen(name));
    report_write_page(report, findings, buf_text(&title), &page);

    if (title.failed || page.failed)
        status = fail_memory(err);
    else if ((fd = open(wishes->html_path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)) < 0)
        status = fail_errno(err, "cannot write %s", wishes->html_path);
    else
        status = file_write_fd(fd, wishes->html_path, page.data, page.len, err);

    if (fd >= 0)
        close(fd);
    buf_free(&page);
    buf_free(&title);
    return status;
}

static int print_report(const struct wishes *wishes, const json_t *report, struct tenon_error *err)
{
    struct buf summary = {0};

    if (wishes->wants_json) {
        json_dumpf(report, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(15));
        putchar('\n');
        return TENON_OK;
    }

    report_write_summary(report, &summary);
    fputs(buf_text(&summary), stdout);

    int status = summary.failed ? fail_memory(err) : TENON_OK;
    buf_free(&summary);
    return status;
}

static int replay(const struct config *config, const struct wishes *wishes)
{
    struct tenon_error err = ERROR_INIT;
    struct cli_progress progress = {0};
    struct replay_options options = {config, wishes->trace_path, show_progress, &progress};
    struct findings *findings = NULL;
    json_t *report = NULL;
    int status = replay_run(&options, &findings, &err);

    cli_progress_end(&progress);
    if (status == TENON_OK && !(report = report_new(&config->fleet, findings)))
        status = fail_memory(&err);

    /* First, so that a page that cannot be written does not lose the run. */
    if (status == TENON_OK)
        status = print_report(wishes, report, &err);
    if (status == TENON_OK && wishes->html_path)
        status = write_page(wishes, report, findings, &err);

    json_decref(report);
    free(findings);
    return status == TENON_OK ? EXIT_SUCCESS : cli_fail(&err);
}

static bool is_same_file(const char *a, const char *b)
{
    struct stat first;
    struct stat second;

    return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

static int run(int argc, char **argv)
{
    static const struct option table[] = {
        OPTIONS_SHARED,
        {"json", no_argument, NULL, OPTION_JSON},
        {"html", required_argument, NULL, OPTION_HTML},
        {0},
    };
    struct wishes wishes = {0};
    struct options_spec spec = {
        .command = &cli_replay,
        .table = table,
        .takes_words = true,
        .is_for_fleet = true,
        .on_option = on_option,
        .context = &wishes,
    };
    struct config *config;
    int status = options_load(&spec, argc, argv, &config);

    if (status != OPTIONS_GO_ON)
        return status;

    wishes.trace_path = argv[optind];
    if (argc - optind != 1)
        status = cli_fail_usage(&cli_replay, "name one TRACE");
    else if (wishes.html_path && is_same_file(wishes.html_path, wishes.trace_path))
        status = cli_fail_usage(&cli_replay, "--html would overwrite the trace");
    else
        status = replay(config, &wishes);

    config_free(config);
    return status;
}

const struct cli_command cli_replay = {
    .name = "replay",
    .arguments = "TRACE [-c FILE] [--set KEY=VALUE]... [--json] [--html FILE]",
    .summary = "Simulate a fleet on a trace of requests.",
    .options =
        "  TRACE               JSON lines of timestamp, input_length, output_length and hash_ids,\n"
        "                      or - for standard input\n"
        "  -c, --config FILE   read `fleet`, and the first model's settings, from a YAML file\n"
        "  --set KEY=VALUE     a key of either, such as workers=4, prefill_workers=2,\n"
        "                      planner=sla, profile=FILE or speedup=2; may be repeated\n"
        "  --json              print the report as JSON\n"
        "  --html FILE         also write it as a page, with plots\n",
    .run = run,
};
