#include "loader/resolve.h"

#include <stdlib.h>
#include <string.h>

struct resolution {
    const struct backend_query *query;
    const struct notice_sink *sink;
    struct search search;
    struct library **candidates; /* [search.n_libraries]; NULL where it is not one, or was tried */
    struct buf reasons;
};

static void pass_over(struct resolution *resolution, const char *what, const char *why)
{
    buf_printf(&resolution->reasons, "%s%s: %s", resolution->reasons.len > 0 ? "; " : "", what,
               why);
}

/* Returns false, having said nothing, for a plugin of another kind. */
static bool open_candidate(struct resolution *resolution, size_t index)
{
    const struct found_library *found = &resolution->search.libraries[index];
    struct tenon_error err = ERROR_INIT;
    struct library **library = &resolution->candidates[index];

    if (library_open_kind(found, TENON_KIND_BACKEND, resolution->query->settings, resolution->sink,
                          library, &err) == TENON_OK)
        return *library != NULL;

    pass_over(resolution, found->path, err.message);
    return true;
}

static bool try_candidate(struct resolution *resolution, size_t index, struct backend *backend)
{
    struct library *library = resolution->candidates[index];
    struct tenon_error err = ERROR_INIT;

    if (!library)
        return false;

    resolution->candidates[index] = NULL;
    if (backend_take(library, resolution->sink, backend, &err) == TENON_OK)
        return true;

    pass_over(resolution, resolution->search.libraries[index].path, err.message);
    return false;
}

static bool try_kind(struct resolution *resolution, uint32_t device_kind, struct backend *backend)
{
    for (size_t i = 0; i < resolution->search.n_libraries; i++) {
        const struct library *library = resolution->candidates[i];
        const struct tenon_backend *table = library ? library->interface : NULL;

        if (table && table->device_kind == device_kind && try_candidate(resolution, i, backend))
            return true;
    }
    return false;
}

static void report_missing(struct resolution *resolution, const char *name)
{
    struct tenon_error err = ERROR_INIT;

    search_report_missing(&resolution->search, name, resolution->sink, &err);
    pass_over(resolution, name, err.message);
}

static void leave_out(struct resolution *resolution, const struct found_library *found)
{
    struct notice notice = {
        .kind = EVENT_NATIVE_LIBRARY_REJECTED,
        .library = found->path,
        .reason = "crashed",
        .message = "it is left out, because it keeps failing",
    };

    resolution->sink->emit(resolution->sink->context, &notice);
    pass_over(resolution, found->path, notice.message);
}

static bool choose_automatically(struct resolution *resolution, struct backend *backend)
{
    for (size_t i = 0; i < resolution->search.n_libraries; i++) {
        const struct found_library *found = &resolution->search.libraries[i];

        if (text_list_has(&resolution->query->left_out, found->path))
            leave_out(resolution, found);
        else if (!found->hidden_by)
            open_candidate(resolution, i);
    }

    if (try_kind(resolution, TENON_DEVICE_GPU, backend) ||
        try_kind(resolution, TENON_DEVICE_CPU, backend))
        return true;

    for (size_t i = 0; i < resolution->search.n_libraries; i++) {
        if (resolution->candidates[i])
            pass_over(resolution, resolution->candidates[i]->path, "it is used only by name");
    }
    if (!search_find(&resolution->search, "cpu"))
        report_missing(resolution, "cpu");
    return false;
}

/* Only the first library of that name counts: a named backend never falls back. */
static bool choose_by_name(struct resolution *resolution, struct backend *backend)
{
    const struct found_library *found = search_find(&resolution->search, resolution->query->name);

    if (!found) {
        report_missing(resolution, resolution->query->name);
        return false;
    }

    size_t index = (size_t)(found - resolution->search.libraries);
    if (!open_candidate(resolution, index))
        pass_over(resolution, found->path, "it is not a backend");
    return try_candidate(resolution, index, backend);
}

int resolve_backend(const struct backend_query *query, const struct notice_sink *sink,
                    struct backend *backend, struct tenon_error *err)
{
    struct resolution resolution = {.query = query, .sink = sink};
    bool automatic = strcmp(query->name, "auto") == 0;
    int status = search_run(&query->plugin_path, &resolution.search, err);

    if (status != TENON_OK)
        goto done;

    resolution.candidates = calloc(resolution.search.n_libraries + 1, sizeof(struct library *));
    if (!resolution.candidates) {
        status = fail_memory(err);
        goto done;
    }

    if (!(automatic ? choose_automatically : choose_by_name)(&resolution, backend))
        status = fail(err, TENON_EUNAVAILABLE, "no usable backend for `backend: %s`: %s",
                      query->name, buf_text(&resolution.reasons));

    for (size_t i = 0; i < resolution.search.n_libraries; i++)
        library_free(resolution.candidates[i]);

done:
    free(resolution.candidates);
    buf_free(&resolution.reasons);
    search_clear(&resolution.search);
    return status;
}
