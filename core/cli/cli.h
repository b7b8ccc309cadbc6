/* cli.h: the subcommands, and what they share. Results go to stdout, and the rest to stderr. */
#ifndef CLI_CLI_H
#define CLI_CLI_H

#include "base/error.h"

#include <stdbool.h>

enum { EXIT_USAGE = 2 }; /* bad usage or configuration */

/* What the readers of options return in place of an exit status when the command should go on. */
enum { OPTIONS_GO_ON = -1 };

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

/* Each prints its message and returns the exit status. */
int cli_fail(const struct tenon_error *err);
int cli_fail_usage(const struct cli_command *command, const char *format, ...) PRINTF_LIKE(2);

/* For a getopt_long() result that the command does not handle, with short options that begin with
 * ":h": prints the help, or says what is wrong. Returns the exit status. */
int cli_other_option(const struct cli_command *command, int option, char **argv);

/* For a command that takes one MODEL and no option. Leaves optind at it. `usage` is the error for
 * any other count. */
int cli_expect_model(const struct cli_command *command, int argc, char **argv, const char *usage);

/* Decimal digits, and nothing else. */
bool cli_parse_count(const char *text, uint64_t *count);

#endif
