/* trial.h: the check that is being run. It owns all memory, the device and the instances, so that a
 * failure anywhere can end it at once. */
#ifndef VERIFY_BACKEND_TRIAL_H
#define VERIFY_BACKEND_TRIAL_H

#include "conformance.h"

#include <tenon/backend.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

struct sketch_type;

/* It has one of the two functions. The second is run once for each weight type. */
struct trial_check {
    const char *name;
    void (*run)(void);
    void (*run_with)(const struct sketch_type *type);
};

/* Each list ends with a check that has no name. */
extern const struct trial_check trial_op_checks[];
extern const struct trial_check trial_attention_checks[];
extern const struct trial_check trial_exact_checks[];
extern const struct trial_check trial_expert_checks[];
extern const struct trial_check trial_state_checks[];
extern const struct trial_check trial_contract_checks[];
extern const struct trial_check trial_pick_checks[];
extern const struct trial_check trial_adapter_checks[];

struct trial {
    const struct conformance *options;
    const struct tenon_backend *backend;
    struct tenon_device *device;
    const struct tenon_device_info *info;
    struct tenon_error err; /* for every call */
};

extern struct trial trial;

/* conformance_run() does this. It is for others who would use a rig, and whom a failure aborts. */
void trial_begin(const struct conformance *options);

/* Unloads, closes and frees everything. */
void trial_release(void);

__attribute__((noreturn, format(printf, 1, 2))) void trial_fail(const char *format, ...);

/* A call that must succeed, though TENON_EUNSUPPORTED only skips the check. */
#define trial_ok(call) trial_succeeded((call), #call)
void trial_succeeded(int status, const char *call);

/* A call that must fail, with this status and a message. */
#define trial_refused(call, expected)                                                              \
    (trial.err.message[0] = 0, trial_failed((call), expected, #call))
void trial_failed(int status, int expected, const char *call);

/* Sets a field, expects the call to fail, and puts the field back. */
#define trial_spoils(call, field, value, status)                                                   \
    do {                                                                                           \
        __typeof__(field) good = (field);                                                          \
        (field) = (value);                                                                         \
        trial.err.message[0] = '\0';                                                               \
        trial_failed((call), (status), "with " #field " = " #value ", " #call);                    \
        (field) = good;                                                                            \
    } while (0)

#define trial_expect(condition) ((condition) ? (void)0 : trial_fail("expected %s", #condition))

/* Zeroed. */
__attribute__((returns_nonnull)) void *trial_alloc(size_t count, size_t size);

/* Skips the check if the backend does not have it. */
const void *trial_feature(const char *id);

/* Closes the device that was open, with its instances. */
void trial_open(uint32_t variant);
struct tenon_instance *trial_load(const struct tenon_program *program,
                                  const struct tenon_limits *limits);

/* Widens what float32 arithmetic would allow: for results of products, and for all others. */
double trial_product_tolerance(double tight);
double trial_tolerance(double tight);

#endif
