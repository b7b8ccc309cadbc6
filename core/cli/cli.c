#include "cli/cli.h"

#include "base/log.h"

#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void print_help(const struct cli_command *command)
{
    printf("usage: tenon %s %s\n\n%s\n", command->name, command->arguments, command->summary);
    if (command->options)
        printf("\n%s", command->options);
}

int cli_fail(const struct tenon_error *err)
{
    log_error("%s", err->message);
    return err->status == ERROR_BAD_SETTING ? EXIT_USAGE : EXIT_FAILURE;
}

int cli_fail_usage(const struct cli_command *command, const char *format, ...)
{
    char text[512];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);

    log_error("%s", text);
    fprintf(stderr, "usage: tenon %s %s\n", command->name, command->arguments);
    return EXIT_USAGE;
}

int cli_other_option(const struct cli_command *command, int option, char **argv)
{
    const char *word = argv[optind - 1];

    if (option == 'h') {
        print_help(command);
        return EXIT_SUCCESS;
    }
    if (option == ':')
        return cli_fail_usage(command, "%s needs a value", word);
    if (optopt != 0 && strncmp(word, "--", 2) != 0)
        return cli_fail_usage(command, "unknown option -%c", optopt);
    return cli_fail_usage(command, "unknown option %s", word);
}

int cli_expect_model(const struct cli_command *command, int argc, char **argv, const char *usage)
{
    static const struct option options[] = {{"help", no_argument, NULL, 'h'}, {0}};
    int option = getopt_long(argc, argv, ":h", options, NULL);

    if (option != -1)
        return cli_other_option(command, option, argv);
    return argc - optind == 1 ? OPTIONS_GO_ON : cli_fail_usage(command, "%s", usage);
}

bool cli_parse_count(const char *text, uint64_t *count)
{
    char *end;

    errno = 0;
    *count = strtoull(text, &end, 10);
    return isdigit((unsigned char)text[0]) && *end == '\0' && errno == 0;
}
