#include "loader/library.h"

#include "base/array.h"
#include "loader/call.h"
#include "loader/inspect.h"

#include <tenon/backend.h>
#include <tenon/drafter.h>
#include <tenon/grammar.h>
#include <tenon/planner.h>
#include <tenon/processor.h>

#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define ENTRY_SYMBOL "tenon_plugin_entry"

static bool is_whole_backend(const void *table)
{
    const struct tenon_backend *backend = table;

    return TENON_HAS(backend, struct tenon_backend, import_page) && backend->open &&
           backend->close && backend->describe && backend->measure && backend->load &&
           backend->unload && backend->submit && backend->wait && backend->copy_page &&
           backend->export_page && backend->import_page;
}

static bool is_whole_drafter(const void *table)
{
    const struct tenon_drafter *drafter = table;

    return TENON_HAS(drafter, struct tenon_drafter, propose) && drafter->open && drafter->close &&
           drafter->begin && drafter->end && drafter->propose &&
           (!TENON_HAS(drafter, struct tenon_drafter, observe) ||
            !drafter->taps == !drafter->observe);
}

static bool is_whole_processor(const void *table)
{
    const struct tenon_processor *processor = table;

    return TENON_HAS(processor, struct tenon_processor, clone) && processor->open &&
           processor->close && processor->begin && processor->end && processor->adjust &&
           processor->accept && processor->wind_back && processor->clone;
}

static bool is_whole_grammar(const void *table)
{
    const struct tenon_grammar *grammar = table;

    return TENON_HAS(grammar, struct tenon_grammar, can_stop) && grammar->fields && grammar->open &&
           grammar->close && grammar->compile && grammar->free_rules && grammar->begin &&
           grammar->end && grammar->fill_mask && grammar->consume && grammar->wind_back &&
           grammar->clone && grammar->can_stop;
}

static bool is_whole_planner(const void *table)
{
    const struct tenon_planner *planner = table;

    return TENON_HAS(planner, struct tenon_planner, on_tick) && planner->open && planner->close &&
           planner->initial_tick_ms && planner->on_tick;
}

/* The host requires one feature of each kind. A kind with none is one that it cannot run. */
static const struct kind {
    const char *name;
    const char *feature;
    bool (*is_whole)(const void *table);
} kinds[] = {
    [0] = {.name = "unknown"},
    [TENON_KIND_BACKEND] = {"backend", TENON_BACKEND_ID, is_whole_backend},
    [TENON_KIND_DRAFTER] = {"drafter", TENON_DRAFTER_ID, is_whole_drafter},
    [TENON_KIND_LOGIT_PROCESSOR] = {"logit processor", TENON_PROCESSOR_ID, is_whole_processor},
    [TENON_KIND_GRAMMAR] = {"grammar", TENON_GRAMMAR_ID, is_whole_grammar},
    [TENON_KIND_PLANNER] = {"planner", TENON_PLANNER_ID, is_whole_planner},
};

static const struct kind *find_kind(uint32_t kind)
{
    return &kinds[kind < COUNT(kinds) ? kind : 0];
}

const char *library_kind_name(uint32_t kind)
{
    return find_kind(kind)->name;
}

static void tell(const struct notice_sink *sink, enum event_kind kind, const char *path,
                 const char *reason, const char *message)
{
    struct notice notice = {.kind = kind, .library = path, .reason = reason, .message = message};

    sink->emit(sink->context, &notice);
}

/* Like inspect_library(), returns NULL or a reason code. */
static const char *enter(struct library *library, struct tenon_error *err)
{
    const struct tenon_plugin *(*entry)(const struct tenon_host *, struct tenon_error *);

    errno = 0;
    library->handle = dlopen(library->path, RTLD_NOW | RTLD_LOCAL);
    if (!library->handle && errno == ENOMEM) {
        error_set(err, TENON_EUNAVAILABLE, "cannot open it: out of memory");
        return "missing_file";
    }
    if (!library->handle) {
        const char *cause = dlerror();
        bool missing = strstr(cause, "cannot open shared object") != NULL;

        error_set(err, missing ? TENON_EUNAVAILABLE : TENON_EINVAL, "%s", cause);
        return missing ? "missing_dependency" : "incompatible";
    }

    *(void **)&entry = dlsym(library->handle, ENTRY_SYMBOL);
    if (!entry) {
        error_set(err, TENON_EINVAL, "it is not a Tenon plugin: it does not export " ENTRY_SYMBOL);
        return "not_a_plugin";
    }

    library->plugin = entry(&library->host.abi, err);
    err->message[sizeof err->message - 1] = '\0';
    return NULL;
}

static int agree_on_version(const struct library *library, struct tenon_error *err)
{
    const struct tenon_plugin *plugin = library->plugin;
    const struct tenon_host *host = &library->host.abi;

    if (!plugin)
        return fail(err, TENON_EUNSUPPORTED, "it refused this Tenon, which speaks ABI %u to %u: %s",
                    host->abi_min, host->abi_max,
                    err->message[0] ? err->message : "no reason given");

    if (TENON_HAS(plugin, struct tenon_plugin, abi) &&
        (plugin->abi < host->abi_min || plugin->abi > host->abi_max))
        return fail(err, TENON_EUNSUPPORTED, "it needs ABI %u, and this Tenon speaks %u to %u",
                    plugin->abi, host->abi_min, host->abi_max);

    if (!TENON_HAS(plugin, struct tenon_plugin, extension) || !plugin->name || !plugin->version ||
        !plugin->features || !plugin->extension)
        return fail(err, TENON_EINVAL, "its struct tenon_plugin is incomplete");
    return TENON_OK;
}

static int agree_on_features(struct library *library, struct tenon_error *err)
{
    const struct tenon_plugin *plugin = library->plugin;
    const struct tenon_host *host = &library->host.abi;
    const struct kind *kind = find_kind(plugin->kind);

    for (const char *const *id = plugin->required_host_features; id && *id; id++) {
        if (!host->extension(host, *id))
            return fail(err, TENON_EUNSUPPORTED,
                        "it requires the feature %s, which this Tenon lacks", *id);
    }

    if (!kind->feature)
        return fail(err, TENON_EUNSUPPORTED, "this Tenon runs no plugins of kind %u (%s)",
                    plugin->kind, kind->name);

    library->interface = plugin->extension(kind->feature);
    if (!library->interface)
        return fail(err, TENON_EUNSUPPORTED,
                    "Tenon requires the feature %s of a %s, and it lacks that", kind->feature,
                    kind->name);
    if (!kind->is_whole(library->interface))
        return fail(err, TENON_EINVAL, "its table for %s is incomplete", kind->feature);
    return TENON_OK;
}

static const char *negotiate(struct library *library, const struct notice_sink *sink,
                             struct tenon_error *err)
{
    const char *reason = "abi_version";
    struct buf terms = {0};

    if (agree_on_version(library, err) == TENON_OK) {
        tell(sink, EVENT_NATIVE_LIBRARY_LOADED, library->path, NULL, NULL);
        reason = agree_on_features(library, err) == TENON_OK ? NULL : "missing_feature";
    }
    if (reason) {
        tell(sink, EVENT_ABI_FAILED, library->path, reason, err->message);
        return "incompatible";
    }

    buf_printf(&terms, "%s %s, ABI %u", library->plugin->name, library->plugin->version,
               library->plugin->abi);
    for (const char *const *id = library->plugin->features; *id; id++)
        buf_printf(&terms, ", %s", *id);
    tell(sink, EVENT_ABI_ESTABLISHED, library->path, NULL, buf_text(&terms));
    buf_free(&terms);
    return NULL;
}

static struct library *library_new(const struct found_library *found,
                                   const struct setting *settings)
{
    struct library *library = calloc(1, sizeof *library);

    if (!library)
        return NULL;

    library->path = arena_printf(&library->arena, "%s", found->path);
    library->name = arena_printf(&library->arena, "%s", found->name);
    if (!library->path || !library->name) {
        library_free(library);
        return NULL;
    }

    host_init(&library->host, library->name, settings);
    return library;
}

static bool is_other_kind(const struct library *library, uint32_t kind)
{
    const struct tenon_plugin *plugin = library->plugin;

    return kind != 0 && plugin && TENON_HAS(plugin, struct tenon_plugin, kind) &&
           plugin->abi == TENON_ABI_MAJOR && plugin->kind != kind;
}

int library_open(const struct found_library *found, const struct setting *settings,
                 const struct notice_sink *sink, struct library **out, struct tenon_error *err)
{
    return library_open_kind(found, 0, settings, sink, out, err);
}

int library_open_kind(const struct found_library *found, uint32_t kind,
                      const struct setting *settings, const struct notice_sink *sink,
                      struct library **out, struct tenon_error *err)
{
    struct library *library = library_new(found, settings);
    const char *reason =
        library ? inspect_library(found->path, err) : events_reason(fail_memory(err));

    if (library && !reason) {
        call_begin(library->path, err);
        reason = enter(library, err);
        if (!reason && !is_other_kind(library, kind))
            reason = negotiate(library, sink, err);
        call_leave();
    }

    if (library && !reason) {
        *out = is_other_kind(library, kind) ? NULL : library;
        if (!*out)
            library_free(library);
        return TENON_OK;
    }

    bool missing = err->status == TENON_EUNAVAILABLE;
    tell(sink, missing ? EVENT_NATIVE_LIBRARY_UNAVAILABLE : EVENT_NATIVE_LIBRARY_REJECTED,
         found->path, reason, err->message);
    library_free(library);
    return error_status(err);
}

int library_open_named(const struct text_list *plugin_path, const char *name, uint32_t kind,
                       const struct setting *settings, struct library **out,
                       struct tenon_error *err)
{
    const struct notice_sink sink = {events_ignore, NULL};
    struct search search;
    int status = search_run(plugin_path, &search, err);

    *out = NULL;
    if (status == TENON_OK) {
        const struct found_library *found = search_find(&search, name);

        status = found ? library_open_kind(found, kind, settings, &sink, out, err)
                       : search_report_missing(&search, name, &sink, err);
    }
    search_clear(&search);

    if (status == TENON_OK && !*out)
        return fail(err, TENON_EINVAL, "that plugin is of another kind");
    return status;
}

void library_free(struct library *library)
{
    if (!library)
        return;

    if (library->handle) {
        call_enter(library->path);
        dlclose(library->handle);
        call_leave();
    }
    arena_free(&library->arena);
    free(library);
}
