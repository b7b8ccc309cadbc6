/* tenon plugins verify: the conformance suite for a plugin's kind, each check in a child. */
#include "cli/verify.h"

#include "base/log.h"
#include "cli/probe.h"
#include "cli/resolve.h"
#include "config/strategies.h"
#include "engine/models/stand.h"
#include "loader/lexicon.h"
#include "text/thinking.h"
#include "text/tokenizer.h"
#include "verify/backend/conformance.h"
#include "verify/sample.h"
#include "verify/verify.h"

#include <tenon/models.h>
#include <tenon/timing.h>

#include <fcntl.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    OPTION_REQUEST = 256,
    OPTION_SETTING,
    OPTION_MODEL,
    OPTION_ONLY,
    OPTION_THOROUGH,
    OPTION_TIMEOUT
};
enum { DEFAULT_SECONDS = 120, MAX_SECONDS = 86400 };

/* There is a count for each verdict, and then one of the checks that --only names. */
enum { N_NAMED = CONFORMANCE_SKIPPED + 1, COUNTS_BYTES = (N_NAMED + 1) * sizeof(uint32_t) };

struct job {
    struct found_library found;
    struct setting *settings;
    size_t n_settings;
    struct verify_options options;
    const char *model;
    char *model_path;
    bool runs_models;
    const char *only;
    bool is_thorough;
    unsigned max_seconds;
    struct arena arena;

    const struct verify_check *check; /* the one under way */
    int out_fd;                       /* stdout, which a child's plugin cannot write to */
    uint32_t *counts;                 /* shared with children, which may crash */
};

static void print_result(void *context, const char *check, enum conformance_verdict verdict,
                         const char *reason)
{
    static const char *const words[] = {
        [CONFORMANCE_PASSED] = "ok",
        [CONFORMANCE_FAILED] = "FAILED",
        [CONFORMANCE_SKIPPED] = "skipped",
    };
    struct job *job = context;
    struct buf line = {0};

    buf_printf(&line, "%-8s%s%s", words[verdict], check, reason[0] ? ": " : "");
    log_append_escaped(&line, reason);
    dprintf(job->out_fd, "%s\n", buf_text(&line));
    buf_free(&line);
    job->counts[verdict]++;
    job->counts[N_NAMED] += !job->only || strstr(check, job->only);
}

/* This and the next few run in a child, which reports a finding as "failure". */
static struct library *open_library(const struct job *job, json_t *report)
{
    struct notice_sink sink = {events_ignore, NULL};
    struct tenon_error err = ERROR_INIT;
    struct library *library;

    if (library_open(&job->found, job->settings, &sink, &library, &err) == TENON_OK)
        return library;
    probe_set_text(report, "failure", err.message);
    return NULL;
}

static void try_loading(const void *job, json_t *report)
{
    struct library *library = open_library(job, report);

    if (!library)
        return;

    json_object_set_new(report, "kind", json_integer(library->plugin->kind));
    for (const char *const *id = library->plugin->required_host_features; id && *id; id++) {
        if (strcmp(*id, TENON_MODELS_ID) == 0)
            json_object_set_new(report, "runs_models", json_true());
    }
    library_free(library);
}

static void try_description(const void *job, json_t *report)
{
    struct library *library = open_library(job, report);
    struct tenon_error err = ERROR_INIT;

    if (library && verify_description(library, &err) != TENON_OK)
        probe_set_text(report, "failure", err.message);
}

static int renew_stand(void *stand, struct tenon_error *err)
{
    return stand_renew(stand, err);
}

static int load_stand(void *stand, struct tenon_error *err)
{
    return stand_load(stand, err);
}

static int run_check(const struct job *job, struct library *library, struct tenon_error *err)
{
    struct verify_options options = job->options;
    struct stand stand = {0};

    if (!job->runs_models)
        return verify_run(job->check, library, &options, err);

    int status = stand_init(&stand, job->model_path, options.vocabulary, err);
    if (status == TENON_OK) {
        uint32_t width = model_info(stand.target.model)->width;

        options.target = (struct verify_target){&stand, renew_stand, load_stand, width};
        status = verify_run(job->check, library, &options, err);
    }
    stand_clear(&stand);
    return status;
}

static void try_check(const void *context, json_t *report)
{
    const struct job *job = context;
    struct library *library = open_library(job, report);
    struct tenon_error err = ERROR_INIT;

    if (library && run_check(job, library, &err) != TENON_OK)
        probe_set_text(report, "failure", err.message);
}

static void print_and_go_on(void *context, const char *check, enum conformance_verdict verdict,
                            const char *reason)
{
    const struct job *job = context;

    print_result(context, check, verdict, reason);
    alarm(job->max_seconds);
}

/* One child runs them all, since a device is slow to open. */
static void try_backend(const void *context, json_t *report)
{
    struct job job = *(const struct job *)context;
    struct library *library = open_library(&job, report);

    if (!library)
        return;

    if (library->plugin->extension(TENON_TIMING_ID)) {
        print_result(&job, "computes as the reference does", CONFORMANCE_SKIPPED,
                     "it only simulates a device");
        return;
    }

    conformance_run(&(struct conformance){
        .plugin = library->plugin,
        .host = &library->host.abi,
        .report = print_and_go_on,
        .context = &job,
        .only = job.only,
        .is_thorough = job.is_thorough,
    });
}

/* Prints how it went. Returns the child's report, or NULL after a finding. */
static json_t *try_in_child(struct job *job, const char *name, void (*fill)(const void *, json_t *))
{
    struct tenon_error err = ERROR_INIT;
    json_t *report = NULL;
    bool ended = probe_run_within(fill, job, job->max_seconds, &report, &err) == TENON_OK;
    const char *failure = ended ? jsonx_get_text(report, "failure") : err.message;

    print_result(job, name, failure ? CONFORMANCE_FAILED : CONFORMANCE_PASSED,
                 failure ? failure : "");
    if (!failure)
        return report;
    json_decref(report);
    return NULL;
}

static void check_strategy(struct job *job, uint32_t kind, const char *why_not)
{
    for (job->check = verify_checks(kind); job->check->name; job->check++) {
        if (job->only && !strstr(job->check->name, job->only))
            continue;

        if (why_not) {
            print_result(job, job->check->name, CONFORMANCE_SKIPPED, why_not);
            continue;
        }

        json_t *report = try_in_child(job, job->check->name, try_check);
        if (!report && job->check->is_vital)
            why_not = "it builds on the check that failed";
        json_decref(report);
    }
}

static int check_plugin(struct job *job)
{
    json_t *loaded = try_in_child(job, "loads", try_loading);
    uint32_t kind = json_integer_value(json_object_get(loaded, "kind"));

    job->runs_models = json_object_get(loaded, "runs_models") != NULL;
    if (loaded)
        json_decref(try_in_child(job, "describes itself by the rules", try_description));

    if (kind == TENON_KIND_BACKEND)
        json_decref(try_in_child(job, "lives through the checks", try_backend));
    else if (job->runs_models && !job->model)
        check_strategy(job, kind, "it needs a target: name one with --model");
    else if (loaded)
        check_strategy(job, kind, NULL);
    json_decref(loaded);

    if (job->counts[N_NAMED] == 0 && job->counts[CONFORMANCE_FAILED] == 0)
        print_result(job, "--only", CONFORMANCE_FAILED, "no check has that text in its name");
    printf("%u passed, %u failed, %u skipped\n", job->counts[CONFORMANCE_PASSED],
           job->counts[CONFORMANCE_FAILED], job->counts[CONFORMANCE_SKIPPED]);
    return job->counts[CONFORMANCE_FAILED] == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int read_vocabulary(struct job *job, struct vocabulary *vocabulary, struct tenon_error *err)
{
    struct tokenizer *tokenizer = NULL;

    if (!job->model)
        return sample_vocabulary(vocabulary, err);

    int status = cli_resolve_model(job->model, false, &job->model_path, err);
    if (status == TENON_OK)
        status = tokenizer_open(job->model_path, &tokenizer, err);
    if (status == TENON_OK)
        status = vocabulary_init(vocabulary, tokenizer, &(struct tokens){0}, err);
    if (status == TENON_OK)
        thinking_mark_vocabulary(vocabulary, tokenizer, NULL);

    tokenizer_free(tokenizer);
    return status;
}

/* A link keeps its own name, as it does in a folder of plugins. */
static int locate(struct job *job, const char *file, struct tenon_error *err)
{
    char *folder = file[0] == '/' ? NULL : getcwd(NULL, 0);

    if (file[0] != '/' && !folder)
        return fail_errno(err, "cannot tell the current folder");

    job->found.path = folder ? arena_printf(&job->arena, "%s/%s", folder, file) : file;
    free(folder);
    if (!job->found.path)
        return fail_memory(err);

    const char *name = strrchr(job->found.path, '/') + 1;
    size_t len = strlen(name);

    if (len <= strlen(".so") || strcmp(name + len - strlen(".so"), ".so") != 0)
        return fail(err, ERROR_BAD_SETTING, "%s is not named NAME.so, as a plugin must be", file);
    job->found.name = arena_copy(&job->arena, name, len - strlen(".so"));
    return job->found.name ? TENON_OK : fail_memory(err);
}

static int verify(struct job *job, const char *file)
{
    struct tenon_error err = ERROR_INIT;
    struct vocabulary vocabulary = {0};
    struct tenon_vocabulary lexicon = {0};
    int status = locate(job, file, &err);

    if (status == TENON_OK)
        status = read_vocabulary(job, &vocabulary, &err);
    if (status == TENON_OK)
        status = lexicon_init(&lexicon, &vocabulary, (uint32_t)vocabulary.ends.len, &err);
    if (status == TENON_OK && (job->out_fd = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0)) < 0)
        status = fail_errno(&err, "cannot write to standard output");

    job->counts =
        mmap(NULL, COUNTS_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (status == TENON_OK && job->counts == MAP_FAILED)
        status = fail_memory(&err);

    job->options.vocabulary = &lexicon;
    int exit_status = status == TENON_OK ? check_plugin(job) : cli_fail(&err);

    if (job->counts != MAP_FAILED)
        munmap(job->counts, COUNTS_BYTES);
    job->options.vocabulary = NULL;
    lexicon_clear(&lexicon);
    vocabulary_clear(&vocabulary);
    return exit_status;
}

static int read_setting(struct job *job, char *text)
{
    struct tenon_error err = ERROR_INIT;
    char *equals = strchr(text, '=');

    if (!equals)
        return cli_fail_usage(&cli_verify, "--setting needs KEY=VALUE, and got %s", text);
    *equals = '\0';

    if (strategies_read_setting(&job->arena, text, equals + 1, &job->settings[job->n_settings++],
                                &err) != TENON_OK)
        return cli_fail_usage(&cli_verify, "%s", err.message);
    return OPTIONS_GO_ON;
}

static int read_timeout(struct job *job, const char *text)
{
    uint64_t seconds;

    if (!cli_parse_count(text, &seconds) || seconds < 1 || seconds > MAX_SECONDS)
        return cli_fail_usage(&cli_verify, "--timeout needs 1 to %d seconds", MAX_SECONDS);
    job->max_seconds = (unsigned)seconds;
    return OPTIONS_GO_ON;
}

static int read_options(struct job *job, int argc, char **argv)
{
    static const struct option table[] = {
        {"request", required_argument, NULL, OPTION_REQUEST},
        {"setting", required_argument, NULL, OPTION_SETTING},
        {"model", required_argument, NULL, OPTION_MODEL},
        {"only", required_argument, NULL, OPTION_ONLY},
        {"thorough", no_argument, NULL, OPTION_THOROUGH},
        {"timeout", required_argument, NULL, OPTION_TIMEOUT},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    int status = OPTIONS_GO_ON;
    int option;

    while (status == OPTIONS_GO_ON && (option = getopt_long(argc, argv, ":h", table, NULL)) != -1) {
        if (option == OPTION_REQUEST)
            job->options.requests.items[job->options.requests.len++] = optarg;
        else if (option == OPTION_SETTING)
            status = read_setting(job, optarg);
        else if (option == OPTION_MODEL)
            job->model = optarg;
        else if (option == OPTION_ONLY)
            job->only = optarg;
        else if (option == OPTION_THOROUGH)
            job->is_thorough = true;
        else if (option == OPTION_TIMEOUT)
            status = read_timeout(job, optarg);
        else
            status = cli_other_option(&cli_verify, option, argv);
    }

    if (status == OPTIONS_GO_ON && argc - optind != 1)
        return cli_fail_usage(&cli_verify, "name one plugin's file");
    return status;
}

static int run(int argc, char **argv)
{
    struct job job = {.max_seconds = DEFAULT_SECONDS};
    struct tenon_error err = ERROR_INIT;

    job.settings = arena_alloc(&job.arena, (size_t)argc + 1, sizeof *job.settings);
    job.options.requests.items = arena_alloc(&job.arena, (size_t)argc, sizeof(char *));
    if (!job.settings || !job.options.requests.items) {
        error_set(&err, TENON_ENOMEM, "out of memory");
        arena_free(&job.arena);
        return cli_fail(&err);
    }

    int status = read_options(&job, argc, argv);
    if (status == OPTIONS_GO_ON)
        status = verify(&job, argv[optind]);
    free(job.model_path);
    arena_free(&job.arena);
    return status;
}

const struct cli_command cli_verify = {
    .name = "plugins verify",
    .arguments = "FILE.so [OPTION]...",
    .summary = "Check that a plugin keeps the rules of the ABI for its kind.",
    .options =
        "  --setting KEY=VALUE  one of the plugin's settings; may be repeated\n"
        "  --request JSON       a strategy's request fields, in place of guesses; may be repeated\n"
        "  --model MODEL        give a strategy this vocabulary, and a drafter this target\n"
        "  --thorough           give a backend the sizes of real models too\n"
        "  --only TEXT          run the checks whose names hold this text\n"
        "  --timeout SECONDS    count a check that takes longer as a hang (120)\n",
    .run = run,
};
