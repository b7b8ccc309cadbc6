/* tenon run: one answer, or a chat on the terminal. */
#include "base/clock.h"
#include "base/file.h"
#include "base/utf8.h"
#include "cli/options.h"
#include "cli/talk.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MAX_PROMPT_BYTES ((size_t)64 << 20)

enum { OPTION_SYSTEM = OPTION_OWN, OPTION_TEMPERATURE, OPTION_SEED, OPTION_MAX_TOKENS };
enum { EXIT_INTERRUPTED = 130 };

static int on_option(void *context, int option, const char *value)
{
    struct talk_settings *settings = context;
    uint64_t count;
    char *end;

    if (option == OPTION_SYSTEM) {
        if (utf8_valid_len(value, strlen(value)) < strlen(value))
            return cli_fail_usage(&cli_run, "--system is not UTF-8");
        settings->system = value;
    } else if (option == OPTION_TEMPERATURE) {
        settings->temperature = strtof(value, &end);
        if (end == value || *end || !isfinite(settings->temperature) || settings->temperature < 0)
            return cli_fail_usage(&cli_run, "--temperature is a number from 0 up, not %s", value);
    } else if (option == OPTION_SEED) {
        if (!cli_parse_count(value, &settings->seed))
            return cli_fail_usage(&cli_run, "--seed is a whole number from 0 up, not %s", value);
    } else {
        if (!cli_parse_count(value, &count) || count == 0)
            return cli_fail_usage(&cli_run, "--max-tokens is a whole number from 1 up, not %s",
                                  value);
        settings->max_tokens = count < UINT32_MAX ? (uint32_t)count : UINT32_MAX;
    }
    return OPTIONS_GO_ON;
}

static int answer_once(struct talk *talk, char **words, struct tenon_error *err)
{
    struct buf prompt = {0};
    int status = TENON_OK;

    if (strcmp(words[0], "-") == 0 && !words[1]) {
        status = file_read_fd(STDIN_FILENO, "standard input", MAX_PROMPT_BYTES, &prompt, err);
        buf_drop(&prompt, utf8_bom_len(prompt.data, prompt.len));
    } else {
        for (char **word = words; *word; word++)
            buf_printf(&prompt, "%s%s", word == words ? "" : " ", *word);
    }

    if (status == TENON_OK && prompt.failed)
        status = fail_memory(err);

    /* As when the command before it in a pipe has failed. A model would answer all the same. */
    if (status == TENON_OK && prompt.len == 0)
        status = fail(err, TENON_EINVAL, "the prompt is empty");
    if (status == TENON_OK)
        status = talk_say(talk, buf_text(&prompt), prompt.len, err);
    buf_free(&prompt);
    return status;
}

/* On a terminal, a turn that fails is reported and the chat goes on, if the model can. */
static int take_turn(struct talk *talk, const char *line, size_t len, struct tenon_error *err)
{
    if (strcmp(line, "/clear") == 0) {
        talk_forget(talk);
        return TENON_OK;
    }

    int status = len > 0 ? talk_say(talk, line, len, err) : TENON_OK;
    if (status == TENON_OK || status == TENON_EUNAVAILABLE || ferror(stdout) ||
        !isatty(STDIN_FILENO))
        return status;

    if (status != TENON_ECANCELLED)
        log_error("%s%s", err->message, status == TENON_ELIMIT ? "; /clear starts afresh" : "");
    return TENON_OK;
}

static int chat(struct talk *talk, struct tenon_error *err)
{
    bool terminal = isatty(STDIN_FILENO);
    int status = TENON_OK;
    size_t capacity = 0;
    char *line = NULL;

    if (terminal)
        fputs("Ctrl-C stops an answer, /clear forgets the chat, and /exit or Ctrl-D leaves.\n",
              stderr);

    while (status == TENON_OK) {
        if (terminal)
            fputs("\n> ", stderr);

        ssize_t len = getline(&line, &capacity, stdin);
        if (len < 0 && terminal)
            fputc('\n', stderr);
        while (len > 0 && (line[len - 1] == '\n' || line[len - 1] == '\r'))
            line[--len] = '\0';

        if (len < 0 || strcmp(line, "/exit") == 0)
            break;
        status = take_turn(talk, line, (size_t)len, err);
    }

    free(line);
    return status;
}

static int run(int argc, char **argv)
{
    static const struct option table[] = {
        {"system", required_argument, NULL, OPTION_SYSTEM},
        {"temperature", required_argument, NULL, OPTION_TEMPERATURE},
        {"seed", required_argument, NULL, OPTION_SEED},
        {"max-tokens", required_argument, NULL, OPTION_MAX_TOKENS},
        OPTIONS_SHARED,
        {0},
    };
    struct talk_settings settings = {
        .temperature = -1, .max_tokens = UINT32_MAX, .seed = clock_now_ns()};
    struct options_spec spec = {
        .command = &cli_run,
        .table = table,
        .takes_model = true,
        .needs_models = true,
        .takes_words = true,
        .preset = "log_level=warning",
        .on_option = on_option,
        .context = &settings,
    };
    struct tenon_error err = ERROR_INIT;
    struct talk talk = {0};
    struct config *config;

    int status = options_load(&spec, argc, argv, &config);
    if (status != OPTIONS_GO_ON)
        return status;

    if (config->n_models > 1) {
        config_free(config);
        return cli_fail_usage(&cli_run, "the file lists several models: name one MODEL");
    }

    status = talk_init(&talk, config, &settings, &err);
    if (status == TENON_OK)
        status = optind < argc ? answer_once(&talk, argv + optind, &err) : chat(&talk, &err);
    talk_clear(&talk);
    config_free(config);

    if (status == TENON_ECANCELLED)
        return EXIT_INTERRUPTED;
    return status == TENON_OK ? EXIT_SUCCESS : cli_fail(&err);
}

const struct cli_command cli_run = {
    .name = "run",
    .arguments = "MODEL [PROMPT] [OPTION]...",
    .summary = "Stream one answer, or without PROMPT chat on the terminal.",
    .options = "  PROMPT              the words to answer; - reads them from standard input\n"
               "  --                  ends the options, for a PROMPT that starts with -\n"
               "  --system TEXT       the system message\n"
               "  --temperature T     0 always takes the likeliest token\n"
               "  --seed N            the same seed gives the same answer\n"
               "  --max-tokens N      cut each answer after N tokens\n" OPTIONS_SHARED_HELP,
    .run = run,
};
