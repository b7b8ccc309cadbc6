/* tokenize.c: `tenon tokenize`, from text on stdin to ids on stdout. */
#include "base/file.h"
#include "cli/cli.h"
#include "cli/resolve.h"
#include "text/tokenizer.h"

#include <getopt.h>
#include <stdlib.h>
#include <unistd.h>

#define MAX_INPUT_BYTES ((size_t)256 << 20)

static int print_ids(const struct tokens *ids, struct tenon_error *err)
{
    struct buf line = {0};

    for (size_t i = 0; i < ids->len; i++)
        buf_printf(&line, i > 0 ? " %u" : "%u", ids->ids[i]);
    buf_append_char(&line, '\n');

    int status = line.failed ? fail_memory(err)
                             : file_write_fd(STDOUT_FILENO, "stdout", line.data, line.len, err);
    buf_free(&line);
    return status;
}

static int tokenize(const char *source, struct tenon_error *err)
{
    struct tokenizer *tokenizer = NULL;
    char *path = NULL;
    struct buf text = {0};
    struct tokens ids = {0};
    int status = cli_resolve_model(source, false, &path, err);

    if (status == TENON_OK)
        status = tokenizer_open(path, &tokenizer, err);
    if (status == TENON_OK)
        status = file_read_fd(STDIN_FILENO, "stdin", MAX_INPUT_BYTES, &text, err);
    if (status == TENON_OK)
        status = tokenizer_encode(tokenizer, buf_text(&text), text.len, NULL, 0, &ids, err);
    if (status == TENON_OK)
        status = print_ids(&ids, err);

    tokens_free(&ids);
    buf_free(&text);
    tokenizer_free(tokenizer);
    free(path);
    return status;
}

static int run(int argc, char **argv)
{
    struct tenon_error err = ERROR_INIT;
    int status =
        cli_expect_model(&cli_tokenize, argc, argv, "name one model; the text comes from stdin");

    if (status != OPTIONS_GO_ON)
        return status;
    return tokenize(argv[optind], &err) == TENON_OK ? EXIT_SUCCESS : cli_fail(&err);
}

const struct cli_command cli_tokenize = {
    .name = "tokenize",
    .arguments = "MODEL",
    .summary = "Print the token ids of the text on standard input.",
    .options = "Special tokens in the text are honoured, and no BOS is added.\n",
    .run = run,
};
