/* library.h: loading one plugin, and agreeing with it on a version and features. Main thread only.
 */
#ifndef LOADER_LIBRARY_H
#define LOADER_LIBRARY_H

#include "events/events.h"
#include "loader/host.h"
#include "loader/search.h"

struct library {
    const char *path;
    const char *name;
    const struct tenon_plugin *plugin;
    const void *interface; /* the table of its kind, such as struct tenon_backend, checked */

    struct host host;
    void *handle;
    struct arena arena;
};

/* Tells the sink how it went. A failure's last event is native_library_rejected or
 * native_library_unavailable, with the same message as err. Borrows the settings. */
int library_open(const struct found_library *found, const struct setting *settings,
                 const struct notice_sink *sink, struct library **out, struct tenon_error *err);

/* The same, but a plugin that says it is of another kind gives no event, and a NULL. */
int library_open_kind(const struct found_library *found, uint32_t kind,
                      const struct setting *settings, const struct notice_sink *sink,
                      struct library **out, struct tenon_error *err);

/* Finds it too, and gives no events. A plugin of another kind is a failure. */
int library_open_named(const struct text_list *plugin_path, const char *name, uint32_t kind,
                       const struct setting *settings, struct library **out,
                       struct tenon_error *err);

void library_free(struct library *library);

const char *library_kind_name(uint32_t kind);

#endif
