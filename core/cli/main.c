/* main.c: picks the subcommand. */
#include "base/array.h"
#include "base/log.h"
#include "base/shortage.h"
#include "cli/cli.h"
#include "engine/engine.h"
#include "engine/models/models.h"
#include "engine/protocol.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const struct cli_command *const commands[] = {
    &cli_run,      &cli_serve,   &cli_status, &cli_events, &cli_check,  &cli_pull, &cli_plugins,
    &cli_tokenize, &cli_grammar, &cli_render, &cli_bench,  &cli_replay, &cli_plan,
};

static void print_usage(FILE *to)
{
    fputs("usage: tenon COMMAND [ARGUMENT]...\n\n", to);
    for (size_t i = 0; i < COUNT(commands); i++)
        fprintf(to, "  %-10s%s\n", commands[i]->name, commands[i]->summary);
    fputs("\nMODEL is a GGUF file, a Hugging Face folder, owner/name or owner/name:file.gguf.\n"
          "`tenon COMMAND --help` says more, and `tenon --version` gives the version.\n",
          to);
}

static int run_command(int argc, char **argv)
{
    const char *word = argv[1];

    models_offer();
    if (strcmp(word, ENGINE_ARGUMENT) == 0)
        return engine_main();

    for (size_t i = 0; i < COUNT(commands); i++) {
        if (strcmp(commands[i]->name, word) == 0)
            return commands[i]->run(argc - 1, argv + 1);
    }

    if (strcmp(word, "--version") == 0) {
        printf("tenon %s (plugin ABI %d)\n", PACKAGE_VERSION, TENON_ABI_MAJOR);
        return EXIT_SUCCESS;
    }
    if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0) {
        print_usage(stdout);
        return EXIT_SUCCESS;
    }

    log_error("unknown command %s", word);
    print_usage(stderr);
    return EXIT_USAGE;
}

/* If one was closed, a socket would get its number, and log lines would go to a client. */
static void open_standard_streams(void)
{
    int fd;

    while ((fd = open("/dev/null", O_RDWR)) >= 0 && fd <= STDERR_FILENO)
        continue;
    if (fd >= 0)
        close(fd);
}

int main(int argc, char **argv)
{
    open_standard_streams();
    shortage_prepare();
    if (argc < 2) {
        print_usage(stderr);
        return EXIT_USAGE;
    }

    int status = run_command(argc, argv);
    if (status == EXIT_SUCCESS && (fflush(stdout) != 0 || ferror(stdout))) {
        log_error("cannot write to standard output");
        return EXIT_FAILURE;
    }
    return status;
}
