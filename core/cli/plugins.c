/* tenon plugins: every library found, and why it was taken or refused. */
#include "cli/options.h"
#include "cli/probe.h"
#include "cli/verify.h"
#include "loader/backend.h"
#include "verify/verify.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OPTION_JSON = OPTION_OWN };
enum { MAX_COLUMNS = 78 };

static void set_verdict(json_t *report, const char *status, const char *reason, const char *message)
{
    probe_set_text(report, "status", status);
    if (reason)
        probe_set_text(report, "reason", reason);
    probe_set_text(report, "message", message);
}

/* The last of these events is the verdict. */
static void note_verdict(void *report, const struct notice *notice)
{
    if (notice->kind == EVENT_ABI_ESTABLISHED)
        set_verdict(report, "usable", NULL, notice->message);
    else if (notice->kind == EVENT_NATIVE_LIBRARY_REJECTED)
        set_verdict(report, "rejected", notice->reason, notice->message);
    else if (notice->kind == EVENT_NATIVE_LIBRARY_UNAVAILABLE)
        set_verdict(report, "unavailable", notice->reason, notice->message);
}

static json_t *list_names(const char *const *names)
{
    json_t *list = json_array();

    for (; *names; names++)
        json_array_append_new(list, jsonx_text(*names));
    return list;
}

static void describe_plugin(const struct library *library, json_t *report)
{
    const struct tenon_plugin *plugin = library->plugin;

    probe_set_text(report, "kind", library_kind_name(plugin->kind));
    probe_set_text(report, "version", plugin->version);
    json_object_set_new(report, "abi", json_integer(plugin->abi));
    json_object_set_new(report, "features", list_names(plugin->features));
    if (plugin->kind != TENON_KIND_BACKEND)
        json_object_set_new(report, "fields", list_names(verify_fields(library)));
}

static void try_library(const void *found, json_t *report)
{
    struct notice_sink sink = {note_verdict, report};
    struct tenon_error err = ERROR_INIT;
    struct library *library;
    struct backend backend;

    if (library_open(found, NULL, &sink, &library, &err) != TENON_OK)
        return;
    describe_plugin(library, report);

    if (library->plugin->kind != TENON_KIND_BACKEND) {
        library_free(library);
    } else if (backend_take(library, &sink, &backend, &err) == TENON_OK) {
        probe_set_text(report, "device", backend.info->description);
        backend_clear(&backend);
    }
}

static json_t *judge(const struct found_library *found)
{
    struct tenon_error err = ERROR_INIT;
    json_t *entry = json_object();
    json_t *report;

    probe_set_text(entry, "name", found->name);
    probe_set_text(entry, "path", found->path);

    if (found->hidden_by) {
        error_set(&err, TENON_EINVAL, "%s comes first", found->hidden_by);
        set_verdict(entry, "hidden", "same_name", err.message);
    } else if (probe_run(try_library, found, &report, &err) == TENON_OK) {
        json_object_update(entry, report);
        json_decref(report);
    } else {
        set_verdict(entry, "rejected", "crashed", err.message);
    }
    return entry;
}

static void append_fields(struct buf *out, const json_t *fields)
{
    size_t line_start = 0;

    for (size_t i = 0; i < json_array_size(fields); i++) {
        const json_t *name = json_array_get(fields, i);

        if (i > 0)
            buf_append_char(out, ',');
        if (i == 0 || out->len - line_start + json_string_length(name) > MAX_COLUMNS) {
            line_start = out->len;
            buf_append_text(out, i == 0 ? "\n  takes" : "\n       ");
        }
        buf_append_char(out, ' ');
        log_append_escaped(out, json_string_value(name));
    }
}

static void append_entry(struct buf *out, const json_t *entry)
{
    static const struct {
        const char *key;
        const char *before;
    } parts[] = {
        {"name", ""},        {"status", ": "},      {"kind", " "}, {"path", "\n  "},
        {"message", "\n  "}, {"device", "\n  on "}, {NULL, NULL},
    };

    for (size_t i = 0; parts[i].key; i++) {
        const char *text = jsonx_get_text(entry, parts[i].key);

        if (text) {
            buf_append_text(out, parts[i].before);
            log_append_escaped(out, text);
        }
    }
    append_fields(out, json_object_get(entry, "fields"));
    buf_append_char(out, '\n');
}

static int list_plugins(const struct search *search, bool as_json, struct tenon_error *err)
{
    json_t *entries = json_array();
    struct buf out = {0};

    for (size_t i = 0; i < search->n_libraries; i++)
        json_array_append_new(entries, judge(&search->libraries[i]));

    if (as_json) {
        jsonx_append(&out, entries);
        buf_append_char(&out, '\n');
    }
    for (size_t i = 0; !as_json && i < json_array_size(entries); i++)
        append_entry(&out, json_array_get(entries, i));
    for (size_t i = 0; search->n_libraries == 0 && i < search->folders.len; i++)
        log_warning("there are no plugins in %s", search->folders.items[i]);

    bool failed = out.failed || json_array_size(entries) != search->n_libraries;
    if (!failed)
        fputs(buf_text(&out), stdout);
    buf_free(&out);
    json_decref(entries);
    return failed ? fail_memory(err) : TENON_OK;
}

static int on_option(void *as_json, int option, const char *value)
{
    (void)value;
    *(bool *)as_json = option == OPTION_JSON;
    return OPTIONS_GO_ON;
}

static int run(int argc, char **argv)
{
    static const struct option table[] = {
        {"json", no_argument, NULL, OPTION_JSON},
        OPTIONS_SHARED,
        {0},
    };
    bool as_json = false;
    struct options_spec spec = {
        .command = &cli_plugins,
        .table = table,
        .on_option = on_option,
        .context = &as_json,
    };
    struct tenon_error err = ERROR_INIT;
    struct config *config;
    struct search search;

    if (argc > 1 && strcmp(argv[1], "verify") == 0)
        return cli_verify.run(argc - 1, argv + 1);

    int status = options_load(&spec, argc, argv, &config);
    if (status != OPTIONS_GO_ON)
        return status;

    bool ok = search_run(&config->plugin_path, &search, &err) == TENON_OK &&
              list_plugins(&search, as_json, &err) == TENON_OK;
    search_clear(&search);
    config_free(config);
    return ok ? EXIT_SUCCESS : cli_fail(&err);
}

const struct cli_command cli_plugins = {
    .name = "plugins",
    .arguments = "[--json] [-c FILE] [--set KEY=VALUE]...",
    .summary = "List every library found, and why it was taken or refused.",
    .options = "  --json              print a JSON array\n" OPTIONS_SHARED_HELP
               "\n`tenon plugins verify FILE.so` checks that a plugin keeps the ABI's rules.\n",
    .run = run,
};
