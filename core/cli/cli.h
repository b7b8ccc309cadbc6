/* cli.h: the subcommands, and what they share. Results go to stdout, and the rest to stderr. */
#ifndef CLI_CLI_H
#define CLI_CLI_H

#include "base/error.h"

#include <stdbool.h>

enum { EXIT_USAGE = 2 }; /* bad usage or configuration */

struct cli_command {
    const char *name;
    const char *arguments;
    const char *summary;
    const char *options; /* lines for --help, or NULL */

    /* argv[0] is the command's name. Returns the exit status. */
    int (*run)(int argc, char **argv);
};

extern const struct cli_command cli_bench;
extern const struct cli_command cli_check;
extern const struct cli_command cli_events;
extern const struct cli_command cli_grammar;
extern const struct cli_command cli_plan;
extern const struct cli_command cli_plugins;
extern const struct cli_command cli_pull;
extern const struct cli_command cli_render;
extern const struct cli_command cli_replay;
extern const struct cli_command cli_run;
extern const struct cli_command cli_serve;
extern const struct cli_command cli_status;
extern const struct cli_command cli_tokenize;

void cli_print_help(const struct cli_command *command);

/* Each prints its message and returns the exit status. */
int cli_fail(const struct tenon_error *err);
int cli_fail_usage(const struct cli_command *command, const char *format, ...) PRINTF_LIKE(2);

/* For a getopt_long() result that the command does not handle, with short options that begin with
 * ":h": prints the help, or says what is wrong. Returns the exit status. */
int cli_other_option(const struct cli_command *command, int option, char **argv);

/* A download's progress on stderr: a bar on a terminal, and a line now and then elsewhere. */
struct cli_progress {
    uint64_t shown_ns;
    bool line_open;
};

void cli_progress_show(struct cli_progress *progress, const char *label, uint64_t done_bytes,
                       uint64_t total_bytes);
void cli_progress_count(struct cli_progress *progress, const char *things, uint64_t n_done,
                        uint64_t n_total);
void cli_progress_end(struct cli_progress *progress);

/* The same, driven by events: a listener whose context is a struct cli_progress. */
struct notice;
void cli_progress_listen(void *progress, const struct notice *notice);

#endif
