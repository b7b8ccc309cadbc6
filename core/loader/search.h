/* search.h: where plugins are. It opens none of them. */
#ifndef LOADER_SEARCH_H
#define LOADER_SEARCH_H

#include "config/config.h"
#include "events/events.h"

struct found_library {
    const char *path;
    const char *name;      /* the file's, without .so */
    const char *hidden_by; /* the path of an earlier library of that name, or NULL */
};

struct search {
    struct text_list folders;        /* the configured ones, then Tenon's own */
    struct found_library *libraries; /* by folder, then by name */
    size_t n_libraries;
    size_t capacity;
    struct arena arena;
};

/* A configured folder that cannot be read is an error. Clear the search either way. */
int search_run(const struct text_list *plugin_path, struct search *search, struct tenon_error *err);
void search_clear(struct search *search);

/* The library that counts for that name, or NULL. */
const struct found_library *search_find(const struct search *search, const char *name);

/* Tells the sink that there is none, and fails with the same message. */
int search_report_missing(const struct search *search, const char *name,
                          const struct notice_sink *sink, struct tenon_error *err);

#endif
