/* options.h: the command line of the commands that read the configuration. */
#ifndef CLI_OPTIONS_H
#define CLI_OPTIONS_H

#include "cli/cli.h"
#include "config/config.h"

#include <getopt.h>

/* Rows for a command's table of options, and their lines for its help. */
#define OPTIONS_SHARED                                                                             \
    {"config", required_argument, NULL, 'c'}, {"set", required_argument, NULL, OPTION_SET},        \
    {                                                                                              \
        "help", no_argument, NULL, 'h'                                                             \
    }
#define OPTIONS_SHARED_HELP                                                                        \
    "  -c, --config FILE   read settings from a YAML file\n"                                       \
    "  --set KEY=VALUE     a top-level key or a model key; may be repeated\n"

enum { OPTION_SET = 256, OPTION_LISTEN, OPTION_OWN };

struct options_spec {
    const struct cli_command *command;
    const struct option *table;
    bool takes_model;   /* the first argument, if there is one */
    bool needs_models;  /* from there or from the file */
    bool takes_words;   /* more arguments may follow it */
    bool is_for_fleet;  /* as in struct config_sources */
    const char *preset; /* a KEY=VALUE that --set can override, or NULL */

    struct config_sources *kept; /* or NULL; for reading again, until options_clear_sources() */

    /* For options from OPTION_OWN on. Returns OPTIONS_GO_ON or an exit status. */
    int (*on_option)(void *context, int option, const char *value);
    void *context;
};

/* Loads the configuration and sets up the log from it. Leaves optind at the first word after MODEL.
 */
int options_load(const struct options_spec *spec, int argc, char **argv, struct config **config);

void options_clear_sources(struct config_sources *sources);

#endif
