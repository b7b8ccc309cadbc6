/* pull.c: `tenon pull`. An interrupt needs no handler: what has arrived is already in the cache. */
#include "cli/cli.h"
#include "cli/resolve.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

static int run(int argc, char **argv)
{
    static const struct option options[] = {{"help", no_argument, NULL, 'h'}, {0}};
    struct tenon_error err = ERROR_INIT;
    char *path;
    int option = getopt_long(argc, argv, ":h", options, NULL);

    if (option != -1)
        return cli_other_option(&cli_pull, option, argv);
    if (argc - optind != 1)
        return cli_fail_usage(&cli_pull, "pull takes one MODEL");

    if (cli_resolve_model(argv[optind], true, &path, &err) != TENON_OK)
        return cli_fail(&err);

    int status = TENON_OK;

    if (puts(path) == EOF || fflush(stdout) != 0)
        status = fail_errno(&err, "cannot write the path");
    free(path);
    return status == TENON_OK ? EXIT_SUCCESS : cli_fail(&err);
}

const struct cli_command cli_pull = {
    .name = "pull",
    .arguments = "MODEL",
    .summary = "Download a model from the Hugging Face hub, or update it, and print its path.",
    .options = "  MODEL is owner/name or owner/name:file.gguf. An interrupted download resumes.\n"
               "  HF_HOME, HF_ENDPOINT, HF_TOKEN and HF_HUB_OFFLINE apply.\n",
    .run = run,
};
