/* pull.c: `tenon pull`. An interrupt needs no handler: what has arrived is already in the cache. */
#include "cli/cli.h"
#include "cli/resolve.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

static int run(int argc, char **argv)
{
    struct tenon_error err = ERROR_INIT;
    char *path;
    int status = cli_expect_model(&cli_pull, argc, argv, "pull takes one MODEL");

    if (status != OPTIONS_GO_ON)
        return status;
    if (cli_resolve_model(argv[optind], true, &path, &err) != TENON_OK)
        return cli_fail(&err);

    puts(path);
    free(path);
    return EXIT_SUCCESS;
}

const struct cli_command cli_pull = {
    .name = "pull",
    .arguments = "MODEL",
    .summary = "Download a model from the Hugging Face hub, or update it, and print its path.",
    .options = "  MODEL is owner/name or owner/name:file.gguf. An interrupted download resumes.\n"
               "  HF_HOME, HF_ENDPOINT, HF_TOKEN and HF_HUB_OFFLINE apply.\n",
    .run = run,
};
