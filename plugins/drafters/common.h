/* common.h: what the drafters share: the entry point, errors and settings. */
#ifndef DRAFTERS_COMMON_H
#define DRAFTERS_COMMON_H

#include <tenon/drafter.h>

/* Each drafter defines these. */
extern const char DRAFTER_NAME[];
extern const char *const DRAFTER_NEEDS[]; /* features of the host, ending in NULL */
extern const struct tenon_drafter DRAFTER_TABLE;

void drafter_set_error(struct tenon_error *err, int32_t status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

#define fail(err, status, ...) (drafter_set_error((err), (status), __VA_ARGS__), (int32_t)(status))
#define fail_memory(err) fail((err), TENON_ENOMEM, "out of memory")

/* NULL if it is not set. */
const char *setting_text(const struct tenon_host *host, const char *key);

/* Each leaves *value alone if the key is not set. */
int32_t setting_count(const struct tenon_host *host, const char *key, uint32_t least, uint32_t most,
                      uint32_t *value, struct tenon_error *err);
int32_t setting_share(const struct tenon_host *host, const char *key, float *value,
                      struct tenon_error *err);

#endif
