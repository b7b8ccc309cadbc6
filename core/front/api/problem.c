#include "front/api/problem.h"

#include <stdarg.h>
#include <stdio.h>

void problem_set(struct problem *problem, enum problem_kind kind, const char *field,
                 const char *format, ...)
{
    va_list args;

    if (problem->kind != PROBLEM_NONE)
        return;

    problem->kind = kind;
    snprintf(problem->field, sizeof problem->field, "%s", field ? field : "");

    va_start(args, format);
    vsnprintf(problem->message, sizeof problem->message, format, args);
    va_end(args);
}

void problem_set_memory(struct problem *problem)
{
    problem_set(problem, PROBLEM_UNAVAILABLE, NULL, "the server is out of memory");
}

void problem_set_no_model(struct problem *problem, const char *name)
{
    problem_set(problem, PROBLEM_NO_MODEL, "model",
                "The model `%.200s` does not exist: /v1/models lists the names", name);
}

void problem_set_error(struct problem *problem, const char *field, const struct tenon_error *err)
{
    switch (err->status) {
    case TENON_EINVAL:
    case TENON_EUNSUPPORTED:
    case TENON_ELIMIT:
        problem_set(problem, PROBLEM_INVALID, field, "%s", err->message);
        break;
    case TENON_EBUSY:
        problem_set(problem, PROBLEM_BUSY, NULL, "%s", err->message);
        break;
    case TENON_ENOMEM:
    case TENON_EUNAVAILABLE:
        problem_set(problem, PROBLEM_UNAVAILABLE, NULL, "%s", err->message);
        break;
    default:
        problem_set(problem, PROBLEM_INTERNAL, NULL, "%s", err->message);
    }
}

int problem_http_status(const struct problem *problem)
{
    static const int statuses[] = {
        [PROBLEM_NONE] = 200,      [PROBLEM_INVALID] = 400,     [PROBLEM_UNSUPPORTED] = 400,
        [PROBLEM_OVERFLOW] = 400,  [PROBLEM_BAD_KEY] = 401,     [PROBLEM_NO_ROUTE] = 404,
        [PROBLEM_NO_MODEL] = 404,  [PROBLEM_BAD_METHOD] = 405,  [PROBLEM_BUSY] = 429,
        [PROBLEM_INTERNAL] = 500,  [PROBLEM_UNAVAILABLE] = 503, [PROBLEM_TIMEOUT] = 504,
        [PROBLEM_FORBIDDEN] = 403,
    };

    return statuses[problem->kind];
}
