/* resolve.h: choosing a backend among the libraries that are found. Main thread only. */
#ifndef LOADER_RESOLVE_H
#define LOADER_RESOLVE_H

#include "loader/backend.h"

struct backend_query {
    /* Or "auto": the first GPU backend that has a device, else the first CPU one. */
    const char *name;
    struct text_list plugin_path;
    struct text_list left_out;      /* paths that "auto" passes over */
    const struct setting *settings; /* must outlive the backend */
};

/* Tells the sink of each candidate. A failure's message gives every candidate's reason. */
int resolve_backend(const struct backend_query *query, const struct notice_sink *sink,
                    struct backend *backend, struct tenon_error *err);

#endif
