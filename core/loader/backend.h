/* backend.h: an open backend, and the calls into it. Main thread only. */
#ifndef LOADER_BACKEND_H
#define LOADER_BACKEND_H

#include "loader/library.h"

#include <tenon/backend.h>

/* A backend's library with its device open. */
struct backend {
    struct library *library;
    const struct tenon_backend *table;
    struct tenon_device *device;
    const struct tenon_device_info *info;
};

/* Opens the device of a library of the backend kind. It takes the library, also when it fails. */
int backend_take(struct library *library, const struct notice_sink *sink, struct backend *backend,
                 struct tenon_error *err);
void backend_clear(struct backend *backend);

/* Its table for a feature id, or NULL. */
const void *backend_feature(const struct backend *backend, const char *id);

/* The ABI's calls, with their errors made safe to use. */
int backend_measure(const struct backend *backend, const struct tenon_program *program,
                    const struct tenon_limits *limits, struct tenon_memory *memory,
                    struct tenon_error *err);
int backend_load(const struct backend *backend, const struct tenon_program *program,
                 const struct tenon_limits *limits, struct tenon_instance **instance,
                 struct tenon_error *err);
void backend_unload(const struct backend *backend, struct tenon_instance *instance);
int backend_submit(const struct backend *backend, struct tenon_instance *instance,
                   const struct tenon_batch *batch, struct tenon_error *err);
int backend_wait(const struct backend *backend, struct tenon_instance *instance,
                 const struct tenon_result **result, struct tenon_error *err);

/* Whether a result has all that its batch asked for. */
int backend_check_result(const struct tenon_batch *batch, uint32_t n_outputs,
                         const struct tenon_result *result, struct tenon_error *err);

int backend_export_page(const struct backend *backend, struct tenon_instance *instance,
                        uint32_t group, uint32_t page, void *out, struct tenon_error *err);
int backend_import_page(const struct backend *backend, struct tenon_instance *instance,
                        uint32_t group, uint32_t page, const void *bytes, struct tenon_error *err);

#endif
