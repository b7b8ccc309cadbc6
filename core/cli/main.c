/* main.c: picks the subcommand. */
#include "base/array.h"
#include "base/log.h"
#include "cli/cli.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#pragma weak cli_run
#pragma weak cli_serve
#pragma weak cli_check
#pragma weak cli_pull
#pragma weak cli_plugins
#pragma weak cli_tokenize
#pragma weak cli_render

static const struct cli_command *const commands[] = {
    &cli_run, &cli_serve, &cli_check, &cli_pull, &cli_plugins, &cli_tokenize, &cli_render,
};

int main(int argc, char **argv)
{
    for (size_t i = 0; argc > 1 && i < COUNT(commands); i++) {
        if (commands[i] && strcmp(commands[i]->name, argv[1]) == 0)
            return commands[i]->run(argc - 1, argv + 1);
    }
    return EXIT_USAGE;
}
