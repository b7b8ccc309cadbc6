/* conformance.h: the checks that any backend must pass. They see only the public headers and libc,
 * so they also build outside Tenon. One run at a time in a process. */
#ifndef VERIFY_BACKEND_CONFORMANCE_H
#define VERIFY_BACKEND_CONFORMANCE_H

#include <tenon/plugin.h>

#include <stdbool.h>

enum conformance_verdict {
    CONFORMANCE_PASSED,
    CONFORMANCE_FAILED,
    CONFORMANCE_SKIPPED, /* the backend lacks a feature, or refused with TENON_EUNSUPPORTED */
};

struct conformance {
    const struct tenon_plugin *plugin; /* of kind TENON_KIND_BACKEND */
    const struct tenon_host *host;     /* that it was entered with */

    /* Called after each check. The reason is empty for one that passed. */
    void (*report)(void *context, const char *check, enum conformance_verdict verdict,
                   const char *reason);
    void *context;

    /* The rest may be zero. */
    const char *only; /* runs the checks whose names hold this text */
    bool is_thorough; /* adds the sizes of real models, which an emulator is too slow for */

    /* The relative error that products may have, unless their type needs more. 0 means 0.02,
     * which is enough for activations of 8 bits. */
    double rounding;

    /* The reference then rounds the input of a product with quantized weights as Q8_0 rounds, but
     * with a float for each scale. */
    bool rounds_activations;

    /* Called before a device is opened, to change settings that must not change a bit. */
    void (*choose_variant)(uint32_t variant);
};

/* Returns how many checks failed. If the device cannot be opened, that is the one failure. */
uint32_t conformance_run(const struct conformance *options);

#endif
