/* host.h: the least that a backend needs of a host. It uses nothing of the core. */
#ifndef TESTS_BACKEND_HOST_H
#define TESTS_BACKEND_HOST_H

#include "verify/backend/conformance.h"

#define HOST_CPU "tenon-plugins/cpu.so"
#define HOST_EMULATED "test-plugins/gpu/emulated.so"

/* The GPU kernels round both sides of a product to F16, which has steps of 2^-10. */
#define HOST_GPU_ROUNDING 2e-3

extern struct tenon_host test_host;

/* It holds one setting at a time. A NULL value leaves that one out too. */
void host_set(const char *key, const char *value);

/* The path of a file in the build tree, for a program in its tests/unit. Valid until the next. */
const char *host_built(const char *name);

/* NULL if the plugin refuses. It aborts if the library does not load. */
const struct tenon_plugin *host_enter(const char *path, uint32_t abi_min, uint32_t abi_max,
                                      struct tenon_error *err);

/* Runs the suite on this host and prints each verdict. Returns how many checks did not pass, but
 * for those skipped for want of the feature that `lacks` names. */
uint32_t host_run_suite(struct conformance options, const char *lacks);

#endif
