/* render.c: `tenon render`, which shows what a template makes of some variables. */
#include "base/file.h"
#include "cli/cli.h"
#include "text/jinja/jinja.h"

#include <getopt.h>
#include <stdlib.h>
#include <unistd.h>

#define MAX_INPUT_BYTES ((size_t)256 << 20)

static int read_template(const char *path, struct jinja_template **out, struct tenon_error *err)
{
    struct buf source = {0};
    int status = file_read(path, JINJA_MAX_SOURCE_BYTES, &source, err);

    if (status == TENON_OK && jinja_compile(buf_text(&source), source.len, out, err) != TENON_OK)
        status = error_wrap(err, "%s", path);
    buf_free(&source);
    return status;
}

static int read_variables(json_t **out, struct tenon_error *err)
{
    struct buf text = {0};
    int status = file_read_fd(STDIN_FILENO, "standard input", MAX_INPUT_BYTES, &text, err);

    if (status == TENON_OK && jsonx_parse(buf_text(&text), text.len, out, err) != TENON_OK)
        status = error_wrap(err, "standard input");
    if (status == TENON_OK && !json_is_object(*out))
        status = fail(err, TENON_EINVAL, "standard input: expected a JSON object of variables");
    buf_free(&text);
    return status;
}

static int render(const char *path, struct tenon_error *err)
{
    struct jinja_template *template = NULL;
    struct jinja_output output = {0};
    json_t *variables = NULL;
    int status;

    if ((status = read_template(path, &template, err)) != TENON_OK ||
        (status = read_variables(&variables, err)) != TENON_OK)
        goto done;

    status = jinja_render(template, &(struct jinja_input){.variables = variables}, &output, err);
    if (status == TENON_OK)
        status = file_write_fd(STDOUT_FILENO, "standard output", buf_text(&output.text),
                               output.text.len, err);
    else
        error_wrap(err, "%s", path);

done:
    jinja_output_free(&output);
    json_decref(variables);
    jinja_free(template);
    return status;
}

static int run(int argc, char **argv)
{
    static const struct option options[] = {
        {"template", required_argument, NULL, 't'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    struct tenon_error err = ERROR_INIT;
    const char *path = NULL;
    int option;

    while ((option = getopt_long(argc, argv, ":h", options, NULL)) != -1) {
        if (option != 't')
            return cli_other_option(&cli_render, option, argv);
        path = optarg;
    }

    if (optind < argc)
        return cli_fail_usage(&cli_render, "unexpected argument %s", argv[optind]);
    if (!path)
        return cli_fail_usage(&cli_render, "--template is required");
    return render(path, &err) == TENON_OK ? EXIT_SUCCESS : cli_fail(&err);
}

const struct cli_command cli_render = {
    .name = "render",
    .arguments = "--template FILE",
    .summary = "Render a chat template with the JSON object of variables on standard input.",
    .options = "  --template FILE  the Jinja template\n",
    .run = run,
};
