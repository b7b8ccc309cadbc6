/* tenon check: all that `serve` would do up to reading the weights, and the memory plan. */
#include "base/file.h"
#include "cli/options.h"
#include "cli/probe.h"
#include "engine/setup.h"
#include "front/api/gate.h"
#include "front/assets.h"
#include "front/kv/publisher.h"
#include "model/hub.h"

#include <stdio.h>
#include <stdlib.h>

static void note_choice(void *report, const struct notice *notice)
{
    if (notice->kind == EVENT_BACKEND_DEVICE_SELECTED) {
        probe_set_text(report, "backend", notice->library);
        probe_set_text(report, "device", notice->device);
    } else if (notice->kind == EVENT_MODEL_MEMORY_ALLOCATION_SUMMARY) {
        probe_set_text(report, "memory", notice->message);
    } else if (notice->kind == EVENT_MODEL_MEMORY_PRESSURE) {
        probe_set_text(report, "warning", notice->message);
    } else if (notice->kind == EVENT_MODEL_DEGRADED) {
        probe_set_text(report, "degraded", notice->message);
    }
}

static void plan_memory(const void *context, json_t *report)
{
    const struct assets *assets = context;
    struct notice_sink sink = {note_choice, report};
    struct tenon_error err = ERROR_INIT;
    struct setup setup = {0};

    if (setup_init(&setup, &assets->settings, &assets->vocabulary, &(struct program_options){0},
                   &sink, &err) != TENON_OK) {
        probe_set_text(report, "error", err.message);
        json_object_set_new(report, "status", json_integer(err.status));
    }
    setup_clear(&setup);
}

static void print_line(const char *label, const char *text)
{
    struct buf escaped = {0};

    log_append_escaped(&escaped, text);
    printf("%s%s\n", label, buf_text(&escaped));
    buf_free(&escaped);
}

static int print_plan(const struct assets *assets, struct tenon_error *err)
{
    const struct model_info *info = assets->text.info;
    const char *key;
    json_t *report;
    json_t *value;

    int status = probe_run(plan_memory, assets, &report, err);
    if (status != TENON_OK)
        return error_wrap(err, "a plugin failed");

    if (jsonx_get_text(report, "error")) {
        error_set(err, (int)json_integer_value(json_object_get(report, "status")), "%s",
                  jsonx_get_text(report, "error"));
        json_decref(report);
        return error_status(err);
    }

    printf("  model    %s, %u layers, %.1f million parameters, trained to %u tokens\n",
           info->architecture, info->n_layers, (double)info->n_parameters / 1e6, info->max_context);
    if (assets->text.chat_error)
        print_line("  no chat  ", assets->text.chat_error);

    json_object_foreach (report, key, value) {
        printf("  %-9s", key);
        print_line("", json_string_value(value));
    }
    json_decref(report);
    return TENON_OK;
}

static int check_model(const struct config *config, const struct model_config *model,
                       struct tenon_error *err)
{
    struct hub_options options = {.offline = true};
    struct assets assets = {0};
    char *path = NULL;

    print_line("", model->name);
    if (kv_publisher_check(model, err) != TENON_OK)
        return error_status(err);

    int status = hub_resolve(model->source, &options, &path, err);

    /* The configuration makes every path absolute, so this is a hub name, which `serve` would
     * fetch. */
    if (status == TENON_ENOTFOUND && model->source[0] != '/') {
        print_line("  not downloaded, so not checked: run tenon pull ", model->source);
        return TENON_OK;
    }

    if (status == TENON_OK) {
        print_line("  files    ", path);
        status = assets_init(&assets, config, model, path, err);
    }
    if (status == TENON_OK)
        status = print_plan(&assets, err);

    assets_clear(&assets);
    free(path);
    return status;
}

/* No failure, since the daemon starts without it, and may run as another user. */
static void check_state_dir(const struct config *config)
{
    struct tenon_error err = ERROR_INIT;

    if (config->state_dir && file_check_folder(config->state_dir, &err) != TENON_OK)
        log_warning("state_dir: %s", err.message);
}

static int check_addresses(const struct config *config)
{
    struct tenon_error err = ERROR_INIT;

    return gate_check_addresses(config, &err) == TENON_OK ? EXIT_SUCCESS : cli_fail(&err);
}

static int run(int argc, char **argv)
{
    static const struct option table[] = {OPTIONS_SHARED, {0}};
    struct options_spec spec = {
        .command = &cli_check,
        .table = table,
        .takes_model = true,
        .needs_models = true,
    };
    struct config *config;

    int status = options_load(&spec, argc, argv, &config);
    if (status != OPTIONS_GO_ON)
        return status;

    check_state_dir(config);
    status = check_addresses(config);
    for (size_t i = 0; i < config->n_models; i++) {
        struct tenon_error err = ERROR_INIT;

        if (check_model(config, &config->models[i], &err) != TENON_OK) {
            fflush(stdout);
            int failure = cli_fail(&err);
            status = status == EXIT_USAGE ? status : failure;
        }
    }

    config_free(config);
    return status;
}

const struct cli_command cli_check = {
    .name = "check",
    .arguments = "[MODEL] [-c FILE] [--set KEY=VALUE]...",
    .summary = "Check the settings and the models, and print the memory plan.",
    .options = OPTIONS_SHARED_HELP,
    .run = run,
};
