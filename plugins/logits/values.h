/* values.h: request fields and settings, which both come as JSON text.
 *
 * A reader keeps its first failure, so read everything and check `status` once. What is absent,
 * null or wrong leaves its output as it was.
 */
#ifndef LOGITS_VALUES_H
#define LOGITS_VALUES_H

#include "common.h"

#include <jansson.h>

struct reader {
    struct tenon_error *err;
    int32_t status;
};

struct value {
    struct reader *reader;
    const char *name;
    const char *text; /* or NULL */
};

struct value value_of_setting(struct reader *reader, const struct tenon_host *host,
                              const char *key);

/* The message is the value's name, a space, and this. */
void value_fail(struct value value, const char *format, ...) __attribute__((format(printf, 2, 3)));
void value_fail_memory(struct value value);

/* The caller owns the result. NULL if there is none to read. */
json_t *value_parse(struct value value);

void value_number(struct value value, double min, double max, float *out);
void value_count(struct value value, uint32_t min, uint32_t max, uint32_t *out);
void value_flag(struct value value, bool *out);

/* A count, or -1 for no limit, which is read as UINT32_MAX. */
void value_limit(struct value value, uint32_t *out);

/* Whether it is a whole number in the range, also if it is written as 2.0. */
bool is_whole_number(const json_t *json, double min, double max);

#endif
