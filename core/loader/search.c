#include "loader/search.h"

#include "base/array.h"
#include "base/file.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SUFFIX ".so"

/* One that cannot be looked at is taken, so that reading it tells why. */
static bool may_be_folder(const char *path)
{
    struct tenon_error ignored = ERROR_INIT;
    enum file_kind kind;

    return file_classify(path, &kind, &ignored) != TENON_OK || kind == FILE_FOLDER;
}

/* `make install prefix=...`, DESTDIR and a move all put tenon where configure did not expect. */
static const char *installed_folder(struct arena *arena, const char *bin, size_t bin_len)
{
    const char *slash = memrchr(bin, '/', bin_len);
    size_t prefix_len = slash ? (size_t)(slash - bin) + 1 : 0;

    if (strncmp(PLUGIN_DIR, bin, prefix_len) == 0)
        return PLUGIN_DIR;

    const char *moved = arena_printf(arena, "%.*slib/tenon", (int)prefix_len, bin);
    return !moved || may_be_folder(moved) ? moved : PLUGIN_DIR;
}

/* A tenon that is not installed yet has its plugins beside it. NULL means that memory ran out. */
static const char *own_folder(struct arena *arena)
{
    char program[PATH_MAX];
    ssize_t len = readlink("/proc/self/exe", program, sizeof program);
    const char *slash = len > 0 ? memrchr(program, '/', (size_t)len) : NULL;

    if (!slash)
        return PLUGIN_DIR;

    size_t folder_len = (size_t)(slash - program);
    const char *beside = arena_printf(arena, "%.*s/tenon-plugins", (int)folder_len, program);

    if (!beside || may_be_folder(beside))
        return beside;
    return installed_folder(arena, program, folder_len);
}

static int is_library(const struct dirent *entry)
{
    const char *dot = strrchr(entry->d_name, '.');

    return entry->d_name[0] != '.' && dot && strcmp(dot, SUFFIX) == 0;
}

static bool add_library(struct search *search, const char *folder, const char *file)
{
    struct found_library found = {
        .path = arena_printf(&search->arena, "%s/%s", folder, file),
        .name = arena_copy(&search->arena, file, strlen(file) - strlen(SUFFIX)),
    };

    if (!found.path || !found.name ||
        !array_reserve(search->libraries, search->capacity, search->n_libraries + 1))
        return false;

    for (size_t i = 0; i < search->n_libraries && !found.hidden_by; i++) {
        if (strcmp(search->libraries[i].name, found.name) == 0)
            found.hidden_by = search->libraries[i].path;
    }
    search->libraries[search->n_libraries++] = found;
    return true;
}

static int add_folder(struct search *search, const char *folder, bool configured,
                      struct tenon_error *err)
{
    struct dirent **entries;
    bool ok = true;

    ASSERT(folder[0] == '/');
    search->folders.items[search->folders.len++] = folder;

    int n = scandir(folder, &entries, is_library, alphasort);
    if (n < 0 && !configured && errno == ENOENT)
        return TENON_OK;
    if (n < 0)
        return fail(err, configured ? ERROR_BAD_SETTING : TENON_EIO,
                    "%scannot read the folder %s: %m", configured ? "plugin_path: " : "", folder);

    for (int i = 0; i < n; i++) {
        ok = ok && add_library(search, folder, entries[i]->d_name);
        free(entries[i]);
    }
    free(entries);
    return ok ? TENON_OK : fail_memory(err);
}

int search_run(const struct text_list *plugin_path, struct search *search, struct tenon_error *err)
{
    *search = (struct search){0};
    search->folders.items = arena_alloc(&search->arena, plugin_path->len + 1, sizeof(char *));

    const char *own = own_folder(&search->arena);
    if (!search->folders.items || !own)
        return fail_memory(err);

    for (size_t i = 0; i < plugin_path->len; i++) {
        int status = add_folder(search, plugin_path->items[i], true, err);

        if (status != TENON_OK)
            return status;
    }
    return add_folder(search, own, false, err);
}

void search_clear(struct search *search)
{
    free(search->libraries);
    arena_free(&search->arena);
    *search = (struct search){0};
}

const struct found_library *search_find(const struct search *search, const char *name)
{
    for (size_t i = 0; i < search->n_libraries; i++) {
        if (strcmp(search->libraries[i].name, name) == 0)
            return &search->libraries[i];
    }
    return NULL;
}

int search_report_missing(const struct search *search, const char *name,
                          const struct notice_sink *sink, struct tenon_error *err)
{
    struct buf folders = {0};
    struct notice notice = {
        .kind = EVENT_NATIVE_LIBRARY_UNAVAILABLE,
        .library = name,
        .reason = "missing_file",
        .message = err->message,
    };

    for (size_t i = 0; i < search->folders.len; i++)
        buf_printf(&folders, "%s%s", i > 0 ? " or " : "", search->folders.items[i]);
    error_set(err, TENON_EUNAVAILABLE, "there is no %s.so in %s", name, buf_text(&folders));
    buf_free(&folders);

    sink->emit(sink->context, &notice);
    return TENON_EUNAVAILABLE;
}
