/* problem.h: why a request is not served, in terms that each wire format can put in its own. */
#ifndef FRONT_API_PROBLEM_H
#define FRONT_API_PROBLEM_H

#include "base/error.h"

#include <stdbool.h>

enum problem_kind {
    PROBLEM_NONE,
    PROBLEM_INVALID,
    PROBLEM_UNSUPPORTED,
    PROBLEM_OVERFLOW, /* the prompt does not fit the context */
    PROBLEM_BAD_KEY,
    PROBLEM_FORBIDDEN,
    PROBLEM_NO_ROUTE,
    PROBLEM_NO_MODEL,
    PROBLEM_BAD_METHOD,
    PROBLEM_BUSY,
    PROBLEM_INTERNAL,
    PROBLEM_UNAVAILABLE,
    PROBLEM_TIMEOUT,
};

enum { MAX_FIELD_NAME_BYTES = 128 };

/* Zeroed, it is none. The first problem stays, so read all the fields and check once. */
struct problem {
    enum problem_kind kind;
    char field[MAX_FIELD_NAME_BYTES]; /* such as "messages[2].role", or empty */
    char message[1280];               /* need not be UTF-8 */
};

/* field may be NULL. */
void problem_set(struct problem *problem, enum problem_kind kind, const char *field,
                 const char *format, ...) PRINTF_LIKE(4);
void problem_set_memory(struct problem *problem);
void problem_set_no_model(struct problem *problem, const char *name);

/* From the failure of a call that was given `field`. */
void problem_set_error(struct problem *problem, const char *field, const struct tenon_error *err);

int problem_http_status(const struct problem *problem);

#endif
